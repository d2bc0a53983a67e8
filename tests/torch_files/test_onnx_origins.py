"""What PyTorch's two ONNX exporters make of equal layers and of a batch norm."""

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
