"""What PyTorch's two ONNX exporters make of equal layers and of a batch norm."""

import numpy as np
import onnx
import pytest

import headrace as hr

from .answers import STORED

pytestmark = pytest.mark.filterwarnings("ignore:.*headrace.torch.load")


@pytest.mark.parametrize(
    ("exporter", "warning"),
    [("default", "4 of the module's 10 parameters"), ("older", "copies of others.*folded into")],
)
def test_merged_and_folded_weights_are_pointed_out(exporter, warning, recwarn):
    hr.onnx.load(STORED / f"{exporter}.onnx")
    assert not recwarn
    with pytest.warns(UserWarning, match=warning):
        hr.onnx.load(STORED / f"{exporter}.onnx", trainable=True)


@pytest.mark.parametrize("exporter", ["default", "older"])
def test_matrices_are_named_after_their_module_and_picked_by_either_name(exporter):
    model = onnx.load(STORED / f"{exporter}.onnx")
    old = [x for x in model.graph.node if x.op_type == "MatMul"][-1].input[1]

    def trained(trainable):
        with hr.Graph().as_default():
            return {x.op.name for x in hr.onnx.load(model, trainable).variables}

    every = trained(True)
    assert every == {f"{x}.{y}" for x in ("body.0", "body.2", "head") for y in ("weight", "bias")}
    for choice in ([old], ["head.weight"], lambda x: x == old, lambda x: x == "head.weight"):
        assert trained(choice) == {"head.weight"}
    assert trained(lambda x: x != old) == every - {"head.weight"}
    assert trained({x.name: x.name == old for x in model.graph.initializer}.__getitem__) == {
        "head.weight"
    }


def test_a_checkpoint_under_the_exporters_names_is_restored(tmp_path, monkeypatch):
    def trainer():
        model = hr.onnx.load(STORED / "older.onnx", True)
        hr.train.AdamOptimizer().minimize(hr.add_n(list(map(hr.reduce_sum, model.variables))))
        return hr.Session(), hr.train.Saver(), hr.global_variables()

    with hr.Graph().as_default(), monkeypatch.context() as patch:
        patch.setattr("headrace.onnx._origins.module_names", lambda graph: {})
        session, saver, variables = trainer()
        for number, x in enumerate(variables):
            x.load(np.full(x.shape, number), session)
        assert any("MatMul" in x.name for x in variables)
        prefix = saver.save(session, tmp_path / "model")
    session, saver, variables = trainer()
    saver.restore(session, prefix)
    assert [x.flat[0] for x in session.run(variables)] == list(range(len(variables)))
