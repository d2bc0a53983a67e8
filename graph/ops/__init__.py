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
from .contraction import einsum, tensordot
from .control import group, no_op, tuple
from .custom import custom_op
from .dynamic import boolean_mask, unique
from .effects import Assert, py_func
from .elementwise import cast
from .formulas import (
    assert_equal,
    atanh,
    check_numerics,
    cosh,
    count_nonzero,
    div,
    divide_no_nan,
    log_sigmoid,
    reduce_std,
    reduce_variance,
    sinh,
    tan,
)
from .indexing import one_hot
from .joining import concat, split, stack, unstack
from .lookups import (
    gather,
    gather_nd,
    scatter_nd,
    segment_sum,
    tensor_scatter_nd_add,
    tensor_scatter_nd_update,
    unsorted_segment_mean,
    unsorted_segment_sum,
)
from .matrices import (
    diag,
    diag_part,
    eye,
    linspace,
    matrix_band_part,
    matrix_diag,
    matrix_diag_part,
    matrix_transpose,
    meshgrid,
    norm,
    trace,
)
from .products import matmul
from .random import (
    multinomial,
    random_normal,
    random_shuffle,
    random_uniform,
    set_random_seed,
    truncated_normal,
)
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
from .sequences import argsort, cumsum, reverse, reverse_sequence, sequence_mask, sort, top_k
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
