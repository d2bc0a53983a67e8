"""headrace: a static-graph training engine with the API of TensorFlow's graph mode."""

import typing as _typing

from . import (
    distribute,
    distributions,
    errors,
    graph_util,
    layers,
    lite,
    losses,
    nn,
    sparse,
    summary,
    train,
)
from ._deferring import defer as _defer
from ._models.formats import load
from ._models.model import Model
from ._models.saving import save
from ._src.engine.session.config import (
    ConfigProto,
    GPUOptions,
    OptimizerOptions,
    RunMetadata,
    RunOptions,
)
from ._src.engine.session.session import InteractiveSession, Session
from ._src.function.branch import cond
from ._src.function.choosing import case, switch_case
from ._src.function.conversion import graph_to_function
from ._src.function.decorator import function
from ._src.function.function import Function
from ._src.function.loop import while_loop
from ._src.function.scanning import foldl, foldr, map_fn, scan
from ._src.function.tensor_array import TensorArray
from ._src.graph.clipping import clip_by_global_norm, clip_by_norm, clip_by_value, global_norm
from ._src.graph.defaults import get_default_session
from ._src.graph.gradients import gradients
from ._src.graph.graph import Graph, GraphKeys, get_default_graph, reset_default_graph
from ._src.graph.initializers import (
    constant_initializer,
    glorot_normal_initializer,
    glorot_uniform_initializer,
    ones_initializer,
    orthogonal_initializer,
    random_normal_initializer,
    random_uniform_initializer,
    truncated_normal_initializer,
    variance_scaling_initializer,
    zeros_initializer,
)
from ._src.graph.operation import Operation
from ._src.graph.ops.images import depth_to_space
from ._src.graph.ops.public import *
from ._src.graph.scopes import (
    add_to_collection,
    add_to_collections,
    control_dependencies,
    device,
    get_collection,
    get_collection_ref,
    name_scope,
)
from ._src.graph.slices import IndexedSlices
from ._src.graph.tensor import Tensor
from ._src.graph.variable_scopes import (
    AUTO_REUSE,
    VariableScope,
    get_variable,
    get_variable_scope,
    make_template,
    variable_scope,
)
from ._src.graph.variables import (
    Variable,
    assign,
    assign_add,
    assign_sub,
    global_variables,
    global_variables_initializer,
    local_variables,
    local_variables_initializer,
    scatter_add,
    scatter_sub,
    scatter_update,
    trainable_variables,
    variables_initializer,
)
from ._src.shape.dtypes import (
    DType,
    as_dtype,
    bfloat16,
    complex64,
    complex128,
    float16,
    float32,
    float64,
    int8,
    int16,
    int32,
    int64,
    string,
    uint8,
    uint16,
    uint32,
    uint64,
)
from ._src.shape.dtypes import bool_ as bool
from ._src.shape.tensor_shape import Dimension, TensorShape
from ._src.shape.version import VERSION as __version__
from .graph_util import GraphDef, MetaGraphDef, NodeDef, import_graph_def
from .sparse import SparseTensor, SparseTensorValue
from .sparse import placeholder as sparse_placeholder
from .sparse import retain as sparse_retain
from .sparse import sparse_dense_matmul as sparse_tensor_dense_matmul
from .sparse import to_dense as sparse_tensor_to_dense
from .summary import Summary

if _typing.TYPE_CHECKING:
    from ._ops.public import *

# Most scripts use none of them, and some need an extra.
_LAZY_MODULES = (
    "data", "image", "io", "linalg", "lookup", "onnx", "saved_model", "signal", "strings", "torch",
)  # fmt: skip

divide = truediv
mod = floormod
newaxis = None
arg_max, arg_min = argmax, argmin


def to_float(x: object, name: str | None = "ToFloat") -> Tensor:
    """`cast(x, float32)`."""
    return cast(x, float32, name)


_deferred, __dir__ = _defer(globals(), "headrace._ops.public")


def __getattr__(name: str) -> object:
    if name in _LAZY_MODULES:
        return getattr(__import__(f"headrace.{name}"), name)
    return _deferred(name)
