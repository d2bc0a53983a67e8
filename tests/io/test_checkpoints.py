import json
import os
import shutil

import numpy as np
import pytest
import safetensors.numpy

import headrace as hr
from tests.support import ROOT, open_session, python, quickly

TRAINING = """
import json, sys
import numpy as np
import headrace as hr

folder, steps = sys.argv[1], int(sys.argv[2])
hr.set_random_seed(3)
x = hr.random_normal([8, 4])
hidden = hr.layers.batch_normalization(hr.layers.dense(x, 6), training=True)
noisy = hr.while_loop(lambda n, h: n < 2, lambda n, h: (n + 1, hr.nn.dropout(h, 0.8)), (0, hidden))[1]
loss = hr.reduce_mean(hr.square(hr.layers.dense(noisy, 4) - x))
step = hr.train.get_or_create_global_step()
with hr.control_dependencies(hr.get_collection(hr.GraphKeys.UPDATE_OPS)):
    train = hr.train.AdamOptimizer(hr.train.exponential_decay(0.1, step, 3, 0.5)).minimize(loss, step)
saver, start = hr.train.Saver(), hr.global_variables_initializer()
hr.get_default_graph().finalize()
with hr.Session() as session:
    latest = hr.train.latest_checkpoint(folder)
    saver.restore(session, latest) if latest else session.run(start)
    print(json.dumps([float(session.run([loss, train])[0]) for _ in range(steps)]))
    saver.save(session, folder + "/model", step)
"""


@pytest.mark.parametrize("mode", quickly(["never", "always", "auto"], "always"))
def test_training_resumes_in_a_new_process_as_if_unbroken(tmp_path, mode):
    def train(folder, steps):
        done = python("-c", TRAINING, tmp_path / folder, steps, HEADRACE_COMPILE=mode)
        return json.loads(done.stdout)

    whole, parts = train("whole", 9), train("née parts", 4) + train("née parts", 5)
    np.testing.assert_allclose(parts, whole, 1e-4 if mode == "auto" else 0)
    assert hr.train.load_variable(tmp_path / "née parts", "global_step") == 9
    assert ("dense/kernel/Adam_1", [4, 6]) in hr.train.list_variables(tmp_path / "whole")


def test_every_dtype_and_shape_comes_back_into_a_compiled_step(session, tmp_path):
    dtypes = [hr.bfloat16, hr.float16, hr.float64, hr.int8, hr.uint64, hr.bool]
    variables = [hr.Variable(np.arange(6).reshape(2, 3).astype(x.numpy)) for x in dtypes]
    variables += [
        hr.Variable(np.zeros((0, 2))),
        hr.Variable([1.0], validate_shape=False),
        count := hr.Variable(0),
    ]
    saver, grow = hr.train.Saver(), [count.assign_add(1), variables[-2].assign([1.0, 2.0])]
    session.run(hr.global_variables_initializer())
    before, prefix = session.run(variables), saver.save(session, tmp_path / "model")
    session.run_steps(grow, steps=4)
    saver.restore(session, prefix)
    for found, wanted in zip(session.run(variables), before, strict=True):
        assert (found.dtype, found.tolist()) == (wanted.dtype, wanted.tolist())
    assert session.run(grow)[0] == 1


@pytest.fixture
def saved(tmp_path):
    """A session, its variables, and the prefix of a checkpoint in which they are all ones."""
    variables = [hr.Variable(hr.ones([2, 3]), name=name) for name in ("first", "second")]
    session = open_session("numpy")
    session.run(hr.global_variables_initializer())
    prefix = hr.train.Saver().save(session, tmp_path / "model")
    session.run([x.assign(x * 0) for x in variables])
    return session, variables, prefix


def test_a_name_map_restores_into_other_variables(saved):
    session, (first, _), prefix = saved
    other = hr.Variable(hr.zeros([6]))
    hr.train.Saver({"second": other}, reshape=True).restore(session, prefix)
    assert (session.run(other).sum(), session.run(first).sum()) == (6, 0)


@pytest.mark.parametrize(
    ("name", "value", "error", "message"),
    [
        (
            "secnd",
            np.zeros((2, 3), "f"),
            hr.errors.NotFoundError,
            "lacks 'secnd'; it does have 'second'",
        ),
        (
            "second",
            np.zeros((3, 2), "f"),
            hr.errors.InvalidArgumentError,
            r"'second' is float32\[2, 3\].*\[3, 2\]",
        ),
        ("second", np.zeros((2, 3)), hr.errors.InvalidArgumentError, "float32.*float64"),
    ],
)
def test_a_restore_that_does_not_fit_changes_nothing(saved, name, value, error, message):
    session, (first, _), prefix = saved
    with pytest.raises(error, match=message):
        hr.train.Saver({"first": first, name: hr.Variable(value)}).restore(session, prefix)
    assert not session.run(first).any()


@pytest.mark.parametrize(
    ("damage", "error", "message"),
    [
        (lambda data: data[:-5], hr.errors.DataLossError, "damaged"),
        (lambda data: b"", hr.errors.DataLossError, "damaged"),
        (lambda data: data[:-1] + b"\0", hr.errors.DataLossError, "'second' fails its checksum"),
        (
            lambda data: data.replace(b'"version":"1"', b'"version":"9"'),
            hr.errors.UnimplementedError,
            "newer",
        ),
    ],
)
def test_a_damaged_or_newer_file_changes_nothing(saved, tmp_path, damage, error, message):
    session, variables, prefix = saved
    path = tmp_path / "model.safetensors"
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(error, match=message):
        hr.train.Saver().restore(session, prefix)
    assert not np.any(session.run(variables))


def test_any_safetensors_file_can_be_restored_and_ours_can_be_read(saved, tmp_path):
    session, (first, _), _ = saved
    assert set(safetensors.numpy.load_file(tmp_path / "model.safetensors")) == {"first", "second"}
    safetensors.numpy.save_file(
        {"h.0.weight": np.full((2, 3), 7, "f")}, tmp_path / "theirs.safetensors"
    )
    hr.train.Saver({"h.0.weight": first}).restore(session, tmp_path / "theirs.safetensors")
    assert (session.run(first) == 7).all()


def test_old_checkpoints_go_and_a_moved_folder_still_knows_its_latest(saved, tmp_path):
    session, saver = saved[0], hr.train.Saver(max_to_keep=2)
    for step in (1, 2, 3, 2, 4):
        saver.save(session, tmp_path / "run" / "model", step)
    moved = shutil.move(tmp_path / "run", tmp_path / "moved")
    assert sorted(x.name for x in moved.iterdir()) == [
        "checkpoint",
        *[f"model-{step}.{kind}" for step in (2, 4) for kind in ("meta", "safetensors")],
    ]
    assert hr.train.latest_checkpoint(moved) == str(moved / "model-4")
    (moved / "checkpoint").write_bytes(b'\xef\xbb\xbfmodel_checkpoint_path:  "model-2" \r\n')
    assert hr.train.latest_checkpoint(moved) == str(moved / "model-2")
    (moved / "checkpoint").write_text("model-2")
    pytest.raises(hr.errors.DataLossError, hr.train.latest_checkpoint, moved)


def test_what_is_missing_is_named(saved, tmp_path):
    session, saver = saved[0], hr.train.Saver()
    assert hr.train.latest_checkpoint(tmp_path / "nowhere") is None
    pytest.raises(ValueError, saver.restore, session, None).match("no checkpoint")
    (tmp_path / "old.index").touch()
    pytest.raises(hr.errors.DataLossError, saver.restore, session, tmp_path / "old").match(
        "old.index"
    )
    hr.Variable(1, name="late")
    pytest.raises(
        hr.errors.FailedPreconditionError, hr.train.Saver().save, session, tmp_path / "x"
    ).match("late")


def test_a_checkpoint_of_format_1_opens_with_its_random_stream():
    weights, noise = hr.Variable(hr.zeros([3]), name="weights"), hr.random_uniform([], name="noise")
    session = open_session("numpy")
    hr.train.Saver().restore(
        session, hr.train.latest_checkpoint(ROOT / "tests" / "formats" / "checkpoint-1")
    )
    assert session.run(weights).tolist() == [1, 2, 3]
    assert session.run(noise) == np.float32(0.225258)


def test_a_file_has_the_usual_permissions_or_keeps_its_own_and_old_scraps_go(tmp_path):
    hr.Variable(1.0)
    saver, session = hr.train.Saver(), open_session("numpy")
    session.run(hr.global_variables_initializer())
    (scraps := tmp_path / ".a.safetensors.0.part").mkdir()
    (scraps / "half").touch()
    usual, path = (scraps / "half").stat().st_mode, tmp_path / "a.safetensors"
    os.utime(scraps, (0, 0))
    saver.save(session, tmp_path / "a")
    assert path.stat().st_mode == usual and sorted(os.listdir(tmp_path)) == [
        "a.meta",
        path.name,
        "checkpoint",
    ]
    path.chmod(0o640)
    saver.save(session, tmp_path / "a")
    assert path.stat().st_mode & 0o777 == 0o640
