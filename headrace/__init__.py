"""headrace: a static-graph training engine with the API of TensorFlow's graph mode."""

from . import errors, layers, nn, train
from ._src.engine.session import Session
from ._src.graph.defaults import get_default_session
from ._src.graph.gradients import gradients
from ._src.graph.graph import Graph, GraphKeys, get_default_graph, reset_default_graph
from ._src.graph.initializers import constant_initializer, glorot_normal_initializer, glorot_uniform_initializer, ones_initializer, random_normal_initializer, random_uniform_initializer, truncated_normal_initializer, variance_scaling_initializer, zeros_initializer
from ._src.graph.operation import Operation
from ._src.graph.ops import abs, add, add_n, argmax, argmin, broadcast_to, cast, ceil, clip_by_value, concat, constant, convert_to_tensor, cos, ensure_shape, equal, erf, exp, expand_dims, expm1, fill, floor, floordiv, floormod, gather, get_static_value, greater, greater_equal, group, identity, is_finite, is_inf, is_nan, less, less_equal, log, log1p, logical_and, logical_not, logical_or, logical_xor, matmul, maximum, minimum, multiply, negative, no_op, not_equal, one_hot, ones, ones_like, pad, placeholder, placeholder_with_default, pow, random_normal, random_uniform, range, rank, reciprocal, reduce_all, reduce_any, reduce_logsumexp, reduce_max, reduce_mean, reduce_min, reduce_prod, reduce_sum, reshape, round, rsqrt, set_random_seed, shape, sigmoid, sign, sin, size, slice, split, sqrt, square, squared_difference, squeeze, stack, stop_gradient, subtract, tanh, tile, transpose, truediv, truncated_normal, tuple, unstack, where, where_v2, zeros, zeros_like
from ._src.graph.scopes import add_to_collection, control_dependencies, device, get_collection, get_collection_ref, name_scope
from ._src.graph.tensor import Tensor
from ._src.graph.variable_scopes import AUTO_REUSE, get_variable, get_variable_scope, variable_scope
from ._src.graph.variables import Variable, assign, assign_add, assign_sub, global_variables, global_variables_initializer, trainable_variables, variables_initializer
from ._src.shape.dtypes import DType, as_dtype, float16, float32, float64, int8, int16, int32, int64, uint8, uint16, uint32, uint64
from ._src.shape.dtypes import bool_ as bool
from ._src.shape.tensor_shape import TensorShape
from ._src.shape.version import VERSION as __version__

divide = truediv
mod = floormod
newaxis = None
