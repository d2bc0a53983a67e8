"""Stored programs against PyTorch's answers, and what `load` promises beside them."""

import json

import numpy as np
import pytest

import headrace as hr
from headrace.__main__ import main

from .answers import STORED, check, group, unpack


def load(name, /, *arguments, **options):
    return hr.torch.load(STORED / f"{name}.pt2", *arguments, **options)


def feeds_of(model, name):
    inputs = group(unpack(STORED / f"{name}.npz"), "input")
    return dict(zip(model.inputs.values(), inputs.values(), strict=True))


@pytest.mark.parametrize("name", sorted(path.stem for path in STORED.glob("*.npz")))
def test_outputs_gradients_and_five_steps_are_pytorchs(name):
    check(STORED / f"{name}.pt2", device="cpu", compile="never")


@pytest.mark.parametrize(
    ("name", "compile"),
    [
        pytest.param("resnet", "always", marks=pytest.mark.slow),
        ("resnet", "never"),
        ("resnet-core", "never"),
    ],
)
def test_a_step_alone_updates_the_running_statistics_once(name, compile):
    model = load(name, trainable=True)
    train = hr.train.GradientDescentOptimizer(0.1).minimize(model.outputs["output"])
    session = model.session(device="cpu", compile=compile)
    for _ in range(2):
        session.run(train, feeds_of(model, name))
    state = model.state_arrays(session)
    assert {x.item() for key, x in state.items() if key.endswith("num_batches_tracked")} == {2}
    assert all(x.all() for key, x in state.items() if key.endswith("running_mean"))


def test_images_are_turned_only_on_the_way_in_and_out():
    model = load("resnet", trainable=True)
    needed, pending = set(), [model.outputs["output"].op]
    while pending:
        needed.add(op := pending.pop())
        pending += {x.op for x in op.inputs} - needed
    turned = [op.inputs[0].shape.as_list() for op in needed if op.type == "Transpose"]
    assert sorted(dims for dims in turned if dims[0] is None) == [[None, 1, 1, 6], [None, 3, 8, 8]]


def test_parameters_keep_their_names_their_ties_and_their_freezing():
    model = load("tied", trainable=True, name="net")
    assert [x.op.name for x in hr.trainable_variables()] == ["net/words.weight"]
    assert model.named_variables["head.weight"] is model.named_variables["words.weight"]
    assert list(load("tied", ["head.bias"]).named_variables) == ["head.bias"]
    assert len(load("tied", lambda name: name.startswith("head")).variables) == 2
    assert load("tied").variables == []
    with pytest.raises(ValueError, match="no parameter 'tail'"):
        load("tied", ["tail"])


def test_inputs_and_outputs_keep_their_order_and_inputs_can_be_given():
    assert list(load("bert").inputs) == ["tokens", "mask", "labels"]
    model = load("branches", inputs={"x": np.ones((5, 2))})
    assert list(model.outputs) == ["picked", "x"]
    assert model.run({})["x"].tolist() == [[2, 2]] * 5
    with pytest.raises(ValueError, match="no 'z'"):
        load("branches", inputs={"z": 1})


def test_dropout_draws_afresh_and_its_gradient_has_the_same_mask():
    hr.set_random_seed(0)
    model = load("dropout", trainable=True)
    (x,), (plain, maps, attended) = model.inputs.values(), model.outputs.values()
    session, ones = model.session(device="cpu", compile="never"), np.ones((2000, 8))
    fetches = [plain, maps, attended, hr.gradients(plain, x)[0]]
    (plain, maps, attended, slope), again = (session.run(fetches, {x: ones}) for _ in range(2))
    assert np.mean(plain == 0) == pytest.approx(0.25, abs=0.02) and (plain != again[0]).any()
    np.testing.assert_allclose(plain, (plain != 0) * model.state_arrays(session)["w"] / 0.75, 1e-6)
    np.testing.assert_allclose(slope, plain, 1e-6)
    assert set(maps.sum((2, 3)).ravel()) == {0, 4}
    assert (attended.mean(), attended.var()) == pytest.approx((1, 1 / 8), abs=0.02)


def test_a_size_outside_the_exported_range_is_an_error():
    model = load("bounded")
    assert model.run({"x": np.ones((9, 8))})["output"].shape == (9, 8)
    for rows in (3, 10):
        with pytest.raises(hr.errors.InvalidArgumentError, match="exported for sizes 4 to 9"):
            model.run({"x": np.ones((rows, 8))})


def test_one_error_names_every_unsupported_op_and_nothing_is_added(graph):
    with pytest.raises(hr.errors.UnimplementedError, match=r"linalg_det.*special_i1.*cummax"):
        load("refused")
    assert graph.get_operations() == []


def test_the_commands_take_a_program(tmp_path, capsys):
    path = STORED / "tied.pt2"
    for line in (
        ["inspect", path],
        ["draw", path, "-o", tmp_path / "a.svg"],
        ["bench", path, "--shape", "2x2", "--runs", 1],
        ["convert", path, tmp_path / "a.onnx"],
        ["convert", path, tmp_path / "saved", "--trainable"],
    ):
        with hr.Graph().as_default():
            main(list(map(str, line)))
    assert "median" in capsys.readouterr().out and "<svg" in (tmp_path / "a.svg").read_text()
    models = [hr.load(x) for x in (path, tmp_path / "a.onnx", tmp_path / "saved")]
    assert [len(model.variables) for model in models] == [0, 0, 1]
    first, *others = (model.run({"x": [[1, 2]]})["output"] for model in models)
    np.testing.assert_allclose(others, [first] * 2, 1e-5)


SCHEDULES = {
    "linear": lambda n: hr.train.linear_warmup(
        lambda n: hr.train.polynomial_decay(0.1, n, 8, 0), n, 4
    ),
    "cosine": lambda n: hr.train.cosine_decay(0.0, n, 8, warmup_target=0.1, warmup_steps=4),
    "constant": lambda n: hr.train.linear_warmup(0.1, n, 4),
    "sequential": lambda n: hr.train.linear_warmup(
        lambda n: hr.train.cosine_decay(0.1, n, 8, 0.1), n, 4, 0.25
    ),
}


@pytest.mark.parametrize("name", SCHEDULES)
def test_warm_ups_are_pytorchs_step_for_step(name):
    step = hr.placeholder(hr.int64, [None])
    rates = hr.Session().run(SCHEDULES[name](step), {step: np.arange(13)})
    expected = json.loads((STORED / "schedules.json").read_text())[name]
    np.testing.assert_allclose(rates, expected, 1e-6, 1e-8)


def test_a_warm_up_may_be_empty_and_needs_its_target():
    rates = [hr.train.linear_warmup(0.5, 0, 0), hr.train.cosine_decay(0.0, 0, 8, warmup_target=0.5)]
    assert hr.Session().run(rates) == [0.5, 0.5]
    with pytest.raises(ValueError, match="needs a warmup_target"):
        hr.train.cosine_decay(0.1, 0, 8, warmup_steps=4)


def test_adamw_decays_every_row_of_only_the_chosen_variables():
    table, other = hr.Variable([1.0, 1.0]), hr.Variable(1.0)
    optimizer = hr.train.TorchAdamWOptimizer(0.1, weight_decay=0.5)
    train = optimizer.minimize(hr.gather(table, 0) + other, decay_var_list=[table])
    session = hr.Session()
    session.run(hr.global_variables_initializer())
    session.run(train)
    np.testing.assert_allclose(np.hstack(session.run([table, other])), [0.85, 0.95, 0.9], 1e-6)
