"""Ops that several formats have, and headrace has only as formulas."""

from __future__ import annotations

from typing import Any

from .. import nn
from .._src.graph import ops
from .._src.graph.tensor import Tensor


def grouped_conv2d(x: Any, filters: Any, strides: Any, padding: Any, **settings: Any) -> Tensor:
    """With fewer channels than the image, a filter serves several groups of them."""
    axis = settings.get("data_format", "NHWC").index("C")
    given, taken = (x.dims or (None,) * 4)[axis], (filters.dims or (None,) * 4)[2]
    groups = given // taken if given and taken and given % taken == 0 else 1
    if groups == 1:
        return nn.conv2d(x, filters, strides, padding, **settings)
    pairs = zip(ops.split(x, groups, axis), ops.split(filters, groups, 3), strict=True)
    return ops.concat([nn.conv2d(a, b, strides, padding, **settings) for a, b in pairs], axis)
