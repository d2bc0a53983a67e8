"""Every function that adds ops. Gradient rules call one another through this namespace."""

from ..scopes import graph_of
from .arithmetic import (
    abs,
    add,
    add_n,
    ceil,
    clip_by_value,
    cos,
    equal,
    erf,
    exp,
    expm1,
    floor,
    floordiv,
    floormod,
    greater,
    greater_equal,
    is_finite,
    is_inf,
    is_nan,
    less,
    less_equal,
    log,
    log1p,
    logical_and,
    logical_not,
    logical_or,
    logical_xor,
    maximum,
    minimum,
    multiply,
    negative,
    not_equal,
    pow,
    reciprocal,
    round,
    rsqrt,
    sigmoid,
    sign,
    sin,
    sqrt,
    square,
    squared_difference,
    subtract,
    tanh,
    truediv,
    where,
    where_v2,
)
from .attention import scaled_dot_product_attention
from .constants import (
    constant,
    convert_to_tensor,
    get_static_value,
    placeholder,
    placeholder_with_default,
    tensors,
)
from .control import group, no_op, tuple
from .custom import custom_op
from .dynamic import boolean_mask, unique
from .effects import Assert, py_func
from .elementwise import cast
from .indexing import gather, one_hot
from .joining import concat, split, stack, unstack
from .linalg import matmul
from .random import random_normal, random_uniform, set_random_seed, truncated_normal
from .reductions import (
    argmax,
    argmin,
    reduce_all,
    reduce_any,
    reduce_logsumexp,
    reduce_max,
    reduce_mean,
    reduce_min,
    reduce_prod,
    reduce_sum,
    sum_like,
)
from .shapes import fill, ones, ones_like, range, rank, shape, size, zeros, zeros_like
from .slicing import pad, slice, subscript
from .views import (
    broadcast_to,
    ensure_shape,
    expand_dims,
    identity,
    reshape,
    squeeze,
    stop_gradient,
    tile,
    transpose,
)
