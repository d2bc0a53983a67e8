"""`headrace run`, and the `contrib` names, which are held against their formulas."""

import gzip
import re
import subprocess
import sys

import numpy as np
import pytest

import headrace as hr
import headrace.compat.v1 as tf
from headrace.compat.v1.contrib import layers, slim
from headrace.compat.v1.examples.tutorials.mnist import input_data
from tests.support import ROOT, floats, open_session, python

SCRIPT = """
import tensorflow as tf
import tensorflow.compat.v1 as same
from tensorflow.contrib import rnn
from tensorflow.contrib.training import HParams
from tensorflow.python.framework import ops
import neighbour

tf.flags.DEFINE_integer("steps", 1, "how many")
tf.app.flags.DEFINE_string(flag_name="name", default_value="", docstring="whose")
tf.flags.DEFINE_list("sizes", [], "of layers")
print(tf.flags.FLAGS.steps)

def main(rest):
    tf.logging.set_verbosity(tf.logging.INFO)
    tf.logging.info("hello %s", tf.flags.FLAGS.name)
    config = tf.ConfigProto(allow_soft_placement=True, device_count={"GPU": 0})
    config.gpu_options.allow_growth = True
    session = tf.InteractiveSession(config=config)
    with tf.name_scope("inner"), ops.name_scope("most"):
        x = tf.Print(tf.to_float(tf.placeholder_with_default([1], [None])), [[1, 2, 3, 4]], "x is ")
    print(same is tf, rest[1:], x.eval(), x.shape[0].value, session.device, neighbour.VALUE)
    with tf.summary.FileWriter(rest[1]) as writer:
        writer.add_summary(tf.summary.scalar("x", x[0]).eval())

tf.app.run()
"""


def test_a_script_runs_with_its_flags_its_neighbours_and_its_logging(tmp_path):
    (tmp_path / "my script.py").write_text(SCRIPT)
    (tmp_path / "neighbour.py").write_text("VALUE = 7")
    done = python(
        "-m", "headrace", "run", tmp_path / "my script.py", "--steps=3", "--name", "you", tmp_path
    )
    assert done.stdout.splitlines() == ["3", f"True ['{tmp_path}'] [1.] None cpu 7"]
    assert "INFO:tensorflow:hello you" in done.stderr and "x is [1 2 3...]" in done.stderr


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (
            "import tensorflow as tf; tf.nn.sofmax",
            "does not have tf.nn.sofmax; the nearest that it has is tf.nn.softmax",
        ),
        (
            "import tensorflow as tf; tf.relu",
            "does not have tf.relu; the nearest that it has is tf.nn.relu",
        ),
        ("from tensorflow.contrib import gan; gan.gan_model", "does not have tf.contrib.gan"),
        ("import tensorflow as tf; tf.layers.batch_normalization([[1.0]], renorm=True)", "renorm"),
        ("raise SystemExit('its own')", "its own"),
    ],
)
def test_what_headrace_lacks_is_an_error_that_says_so(tmp_path, line, message):
    (tmp_path / "script.py").write_text(line)
    command = [sys.executable, "-m", "headrace", "run", tmp_path / "script.py"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    assert done.returncode == 1 and message in done.stderr.splitlines()[-1]


def test_it_has_all_of_headrace_and_the_core_never_loads_it():
    assert all(hasattr(tf, name) for name in dir(hr) if name[0] != "_")
    python(
        "-c",
        "import sys, headrace; assert not {'headrace.compat', 'absl', 'ml_dtypes'} & {*sys.modules}",
    )


def evaluated(fetches):
    session = open_session("numpy")
    session.run([hr.global_variables_initializer(), hr.local_variables_initializer()])
    return session.run(fetches)


def test_contrib_layers_have_their_own_names_and_defaults():
    x = np.random.default_rng(0).normal(size=(3, 4, 4, 2)).astype("f")
    with slim.arg_scope([slim.conv2d], normalizer_fn=slim.batch_norm, stride=2):
        features = slim.flatten(slim.max_pool2d(slim.conv2d(x, 5, 3), 2))
    y = layers.fully_connected(features, 6, weights_regularizer=layers.l2_regularizer(0.5))
    again = layers.fully_connected(features, 6, None, scope="fully_connected", reuse=True)
    assert layers.conv2d_transpose(x, 1, 3, 2, biases_initializer=None).shape == [3, 8, 8, 1]
    assert [v.op.name for v in hr.global_variables()] == [
        "Conv/weights",
        *[f"Conv/BatchNorm/{name}" for name in ("beta", "moving_mean", "moving_variance")],
        "fully_connected/weights",
        "fully_connected/biases",
        "Conv2d_transpose/weights",
    ]
    assert len(hr.get_collection(hr.GraphKeys.UPDATE_OPS)) == 2
    y, again, weights, penalty = evaluated(
        [y, again, hr.global_variables()[4], hr.losses.get_regularization_loss()]
    )
    np.testing.assert_array_equal(y, np.maximum(again, 0))
    np.testing.assert_allclose(penalty, 0.25 * np.square(weights).sum(), 1e-6)


def test_contrib_norms():
    x = np.random.default_rng(0).normal(size=(5, 3, 4)).astype("f")
    batch, layer = layers.batch_norm(x, decay=0.9, updates_collections=None), layers.layer_norm(x)
    with hr.control_dependencies([batch]):
        moving_mean = hr.identity(hr.global_variables()[1])
    batch, layer, moving_mean = evaluated([batch, layer, moving_mean])
    np.testing.assert_allclose(
        batch, (x - x.mean((0, 1))) / np.sqrt(x.var((0, 1)) + 1e-3), atol=1e-5
    )
    np.testing.assert_allclose(
        layer, (x - x.mean((1, 2), keepdims=True)) / x.std((1, 2), keepdims=True), atol=1e-5
    )
    np.testing.assert_allclose(moving_mean, 0.1 * x.mean((0, 1)), atol=1e-6)


@pytest.mark.parametrize(
    ("initializer", "variance"),
    [
        (layers.xavier_initializer(), 2 / 500),
        (layers.xavier_initializer(uniform=False), 1.3 * 0.7737 * 2 / 500),
        (layers.variance_scaling_initializer(), 1.3 * 0.7737 * 2 / 200),
        (tf.uniform_unit_scaling_initializer(2), 4 / 200),
        (tf.initializers.he_uniform(), 2 / 200),
        (tf.orthogonal_initializer(), 1 / 300),
    ],
)
def test_initializers_have_their_variances(initializer, variance):
    hr.set_random_seed(0)
    np.testing.assert_allclose(evaluated(initializer([200, 300])).var(), variance, 0.02)


def test_sequence_losses():
    random = np.random.default_rng(0)
    logits, targets = random.normal(size=(2, 3, 4)), random.integers(4, size=(2, 3))
    weights = np.array([[1, 1, 0], [1, 0.5, 1]])
    step_losses = (
        np.logaddexp.reduce(logits, 2) - np.take_along_axis(logits, targets[..., None], 2)[..., 0]
    ) * weights
    loss, by_steps = (
        tf.contrib.seq2seq.sequence_loss,
        [list(x.swapaxes(0, 1)) for x in (logits, targets, weights)],
    )
    found = [
        loss(logits, targets, weights),
        loss(logits, targets, weights, False),
        tf.contrib.legacy_seq2seq.sequence_loss_by_example(*by_steps),
    ]
    for value, axis in zip(evaluated(found), (None, 0, 1), strict=True):
        np.testing.assert_allclose(value, step_losses.sum(axis) / weights.sum(axis))


def test_hparams_keep_their_types():
    settings = tf.contrib.training.HParams(rate=0.1, sizes=[1], name="a", loud=False)
    settings.parse("rate=1, sizes=[2,3],loud=True").parse_json('{"name": "b"}')
    assert settings.values() == {"rate": 1.0, "sizes": [2, 3], "name": "b", "loud": True}
    for bad in ("size=1", "sizes=[0.5]", "sizes=1", "loud=maybe", "rate"):
        pytest.raises(ValueError, settings.parse, bad)
    pytest.raises(ValueError, settings.override_from_dict, {"sizes": [1.5]})


def test_scipy_minimises_within_bounds(session):
    a, b, target = hr.Variable([-1.0, 1.0]), hr.Variable(0.0), floats([])
    loss = 100 * (a[1] - a[0] ** 2) ** 2 + (1 - a[0]) ** 2 + (b - target) ** 2
    optimizer = tf.contrib.opt.ScipyOptimizerInterface(
        loss, var_to_bounds={b: (0, 2)}, options={"ftol": 1e-12}
    )
    session.run(hr.global_variables_initializer())
    seen = []
    optimizer.minimize(session, {target: 2.5}, [loss], loss_callback=seen.append)
    np.testing.assert_allclose([*session.run(a), session.run(b)], [1, 1, 2], atol=5e-3)
    assert seen[0] == 10.25


def test_metrics_and_resizing():
    value, update = tf.metrics.accuracy([1, 2, 3, 4], [1, 2, 0, 4])
    assert evaluated([value, update]) == [0, 0.75]
    image = tf.image.resize_nearest_neighbor(np.arange(2.0).reshape(1, 1, 2, 1), [2, 4])
    assert evaluated(image)[0, :, :, 0].tolist() == [[0, 0, 1, 1]] * 2


def test_draws_follow_their_distributions(session):
    hr.set_random_seed(0)
    probs = np.float32([0.1, 0, 0.6, 0.3])
    with np.errstate(divide="ignore"):
        draws = tf.multinomial(np.log(probs)[None] + 50, 4000, output_dtype=tf.int32)[0]
    classes = tf.distributions.Categorical(probs=probs).sample(4000)
    for found in session.run([draws, classes]):
        np.testing.assert_allclose(np.bincount(found) / 4000, probs, atol=0.025)
    shuffled = session.run(tf.random_shuffle(tf.range(50)))
    assert sorted(shuffled) == list(range(50)) != shuffled.tolist()


def test_a_coordinator_raises_what_a_thread_met():
    coordinator = tf.train.Coordinator()
    with coordinator.stop_on_exception():
        raise KeyError("mine")
    assert coordinator.should_stop()
    pytest.raises(KeyError, coordinator.join, [])


def write_idx_files(folder, count):
    for stem in ("train", "t10k"):
        labels = np.arange(count, dtype=np.uint8) % 10
        images = np.zeros((count, 28, 28), np.uint8)
        images[np.arange(count), labels * 2] = 255
        for name, array in (
            (f"{stem}-images-idx3-ubyte.gz", images),
            (f"{stem}-labels-idx1-ubyte", labels),
        ):
            data = (
                bytes([0, 0, 8, array.ndim])
                + np.array(array.shape, ">u4").tobytes()
                + array.tobytes()
            )
            (folder / name).write_bytes(gzip.compress(data) if name.endswith("gz") else data)


def test_the_mnist_reader(tmp_path):
    pytest.raises(FileNotFoundError, input_data.read_data_sets, tmp_path).match("downloads nothing")
    write_idx_files(tmp_path, 12)
    data = input_data.read_data_sets(tmp_path, one_hot=True, validation_size=2)
    assert (data.train.images.shape, data.train.images.max(), data.test.num_examples) == (
        (10, 784),
        1,
        12,
    )
    images, labels = map(
        np.concatenate, zip(*[data.train.next_batch(4) for _ in range(5)], strict=True)
    )
    assert (images.argmax(1) == labels.argmax(1) * 56).all() and (labels.sum(0) == 2).all()
    damaged = tmp_path / "t10k-images-idx3-ubyte.gz"
    damaged.write_bytes(damaged.read_bytes()[:-20])
    pytest.raises(ValueError, input_data.read_data_sets, tmp_path).match(
        "t10k-images.*not a whole IDX"
    )


def last_figure(example, *arguments):
    done = python(ROOT / "examples" / example, *arguments)
    assert "100%" in done.stderr and "Warning" not in done.stderr
    return float(re.search(r"[\d.]+$", done.stdout)[0])


@pytest.mark.slow
def test_the_cnn_example_learns(tmp_path):
    write_idx_files(tmp_path, 200)
    assert (
        last_figure("fashion_cnn.py", tmp_path, "--steps", 60, "--plot", tmp_path / "loss.png") == 1
    )
    assert (tmp_path / "loss.png").stat().st_size


@pytest.mark.slow
def test_the_gpt_example_learns(tmp_path):
    (tmp_path / "text.txt").write_text("Ça va très bien.\n" * 20, encoding="utf-8")
    assert last_figure("char_gpt.py", tmp_path / "text.txt", "--steps", 40, "--length", 5) < 0.5


@pytest.mark.slow
def test_the_pinn_example_learns(tmp_path):
    assert last_figure("burgers_pinn.py", "--steps", 3000, "--plot", tmp_path / "u.png") < 0.2


@pytest.mark.slow
def test_the_gaussian_process_example_finds_the_curve(tmp_path):
    assert last_figure("gaussian_process.py", "--plot", tmp_path / "posterior.png") < 0.1
    assert (tmp_path / "posterior.png").stat().st_size


SPAWNS = """
import multiprocessing
import tensorflow as tf

def work(x):
    w = tf.Variable(0.0)
    return float(tf.Session().run(w * 2, {w: x}))

if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(pool.map(work, [1, 2]), work(3))
"""


def test_spawned_workers_get_headrace_and_can_feed_their_variables(tmp_path):
    (tmp_path / "script.py").write_text(SPAWNS)
    assert python("-m", "headrace", "run", tmp_path / "script.py").stdout == "[2.0, 4.0] 6.0\n"


def train_and_clip(session, use_resource):
    w = tf.get_variable("w", initializer=[0.0, 0.75], use_resource=use_resource)
    train = tf.train.GradientDescentOptimizer(0.5).minimize(-tf.reduce_sum(w))
    clip = w.assign(tf.clip_by_value(w, -1, 1))
    session.run(w.initializer)
    session.run([train, clip])
    return session.run(w).tolist()


def test_clipping_beside_training_keeps_the_update_of_an_old_variable(session):
    assert train_and_clip(session, False) == [0.5, 1]


def test_clipping_beside_training_warns_that_a_resource_loses_its_update(session):
    with pytest.warns(RuntimeWarning, match="discards what .* writes to 'w'"):
        assert train_and_clip(session, True) == [0, 0.75]


def test_a_frozen_batch_normalization_leaves_no_updates():
    tf.layers.batch_normalization(floats([4, 3]), training=True, trainable=False, renorm=False)
    assert tf.get_collection(tf.GraphKeys.UPDATE_OPS) == []


def test_fused_batch_norm_reports_the_corrected_variance():
    x = np.random.default_rng(0).normal(size=(2, 3, 2, 2))
    y, mean, variance = open_session("numpy").run(
        tf.nn.fused_batch_norm(x, np.full(3, 2.0), np.ones(3), data_format="NCHW")
    )
    axes = {"axis": (0, 2, 3), "keepdims": True}
    np.testing.assert_allclose(y, 2 * (x - x.mean(**axes)) / np.sqrt(x.var(**axes) + 1e-3) + 1)
    np.testing.assert_allclose([mean, variance], [x.mean((0, 2, 3)), x.var((0, 2, 3), ddof=1)])


def test_rnn_decoder_feeds_its_outputs_back():
    outputs, state = tf.contrib.legacy_seq2seq.rnn_decoder(
        [tf.constant(1.0)] * 3, 0.0, lambda x, s: (x + s, s + 1), lambda y, step: y * 10
    )
    assert (open_session("numpy").run(outputs), state) == ([1, 11, 112], 3)


def test_sizes_keep_their_value_through_arithmetic():
    batch, width = floats([None, 6]).shape
    assert [(width * width).value, (2 + width // 2).value, (batch * width).value] == [36, 5, None]


def test_accuracy_drops_a_last_axis_of_one():
    _, update = tf.metrics.accuracy([[1], [2]], [1, 0])
    session = open_session("numpy")
    session.run(tf.local_variables_initializer())
    assert session.run(update) == 0.5


def test_a_checkpoint_that_is_named_by_a_folder_is_found_and_read(tmp_path):
    session, w = open_session("numpy"), tf.Variable([1.0, 2.0], name="w")
    session.run(w.initializer)
    tf.train.Saver().save(session, f"{tmp_path}/")
    reader = tf.train.NewCheckpointReader(tf.train.latest_checkpoint(tmp_path))
    assert reader.get_variable_to_shape_map() == {"w": [2]}
    assert reader.get_tensor("w").tolist() == [1, 2]


@pytest.mark.parametrize("values", [[1e20, 1e20], [-3e38, 3e38], [1, 1 + 2e-7]])
def test_a_histogram_takes_any_range(values):
    found = open_session("numpy").run(tf.summary.histogram("h", values))
    assert sum(tf.summary.Summary.FromString(found).value[0].histo.bucket) == 2


def test_gfile_takes_pythons_arguments_and_raises_its_errors_too(tmp_path):
    with tf.gfile.GFile(tmp_path / "text", "w", encoding="latin-1") as file:
        file.write("\xe9")
    assert tf.gfile.Open(tmp_path / "text", "rb").read() == b"\xe9"
    for kind in (FileNotFoundError, tf.errors.NotFoundError):
        with pytest.raises(kind, match="absent"):
            tf.gfile.Remove(tmp_path / "absent")
