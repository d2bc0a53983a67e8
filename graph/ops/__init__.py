"""Every function that adds ops. Gradient rules call one another through this namespace."""

from ..scopes import graph_of
from .arithmetic import clip_by_value
from .attention import scaled_dot_product_attention
from .constants import tensors
from .public import *
from .reductions import sum_like
from .sequences import top_k
from .slicing import subscript
