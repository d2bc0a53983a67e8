"""Building and running the cases that each primitive lists."""

import numpy as np
import pytest

import headrace as hr
from headrace._src.graph.ops import deferred  # noqa: F401 (its cases count too)
from headrace._src.graph.primitive import EXAMPLES, as_tuple


def is_costly(primitive):
    """Whether its kernels take long to build. Only `make test-full` builds them for each case."""
    return type(primitive).__module__.rpartition(".")[2] in (
        "real",
        "scans",
        "combining",
        "fourier",
    )


def examples(wanted=lambda primitive, case: True):
    chosen = [
        pytest.param(p, c, id=f"{p.type}-{n}") for n, (p, c) in enumerate(EXAMPLES) if wanted(p, c)
    ]
    return pytest.mark.parametrize(("primitive", "case"), chosen)


def operand_values(case, dtype, seed=0):
    random = np.random.default_rng(seed)
    low, high = case.domain
    values = []
    for operand in case.operands:
        if not isinstance(operand, tuple):
            values.append(np.asarray(operand))
        elif dtype.is_bool:
            values.append(np.asarray(random.random(operand) < 0.7))
        elif dtype.is_floating:
            values.append(np.asarray(random.uniform(low, high, operand), dtype.numpy))
        else:
            least = max(int(low), 0) if dtype.is_unsigned else int(low)
            values.append(random.integers(least, int(high) + 1, operand, dtype.numpy))
    return values


def dtypes_of(case):
    return case.dtypes if any(isinstance(x, tuple) for x in case.operands) else case.dtypes[:1]


def build(primitive, values, blur=lambda shape: shape):
    """The op's outputs and its feeds. Operands that decide shapes are constants."""
    static = range(len(values))[primitive.static_operands]
    inputs = [
        hr.constant(value) if n in static else hr.placeholder(value.dtype, blur(value.shape))
        for n, value in enumerate(values)
    ]
    feeds = {
        x: value for n, (x, value) in enumerate(zip(inputs, values, strict=True)) if n not in static
    }
    return hr.get_default_graph().add_op(primitive, inputs).outputs, feeds


def reference(primitive, values):
    with np.errstate(all="ignore"):
        return [np.asarray(result) for result in as_tuple(primitive.reference(np, *values))]
