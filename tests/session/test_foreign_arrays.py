"""Other libraries' arrays on the CPU, as feeds and as constants."""

import numpy as np
import pytest

import headrace as hr
from tests.support import floats, open_session

VALUES = np.float32([1, 2])


class OnlyDLPack:
    def __init__(self):
        self.__dlpack__, self.__dlpack_device__ = VALUES.__dlpack__, VALUES.__dlpack_device__


class Sharded:
    """As a JAX array on several devices."""

    def __dlpack__(self, **options):
        raise BufferError("only supported for unsharded arrays")

    __dlpack_device__ = __dlpack__

    def __array__(self, dtype=None, copy=None):
        return VALUES


def from_pytorch(dtype, **options):
    torch = pytest.importorskip("torch")
    return torch.tensor(VALUES, dtype=getattr(torch, dtype), **options)


@pytest.mark.parametrize(
    ("make", "dtype"),
    [
        (OnlyDLPack, hr.float32),
        (Sharded, hr.float32),
        (lambda: from_pytorch("bfloat16"), hr.bfloat16),
        (lambda: from_pytorch("float64", requires_grad=True), hr.float64),
    ],
)
def test_one_is_taken_alone_or_in_a_list(make, dtype):
    x, value, session = floats(), make(), open_session("numpy")
    for given, wanted in [(value, [1, 2]), ([value, value], [[1, 2]] * 2)]:
        assert session.run(x + 0, {x: given}).tolist() == wanted
        for y in (hr.constant(given), hr.convert_to_tensor(given)):
            assert y.dtype is dtype and session.run(y).tolist() == wanted
    yielded = hr.data.Dataset.from_generator(lambda: [value], dtype).make_one_shot_iterator()
    for y in (yielded.get_next(), hr.py_func(lambda: value, [], dtype)):
        assert session.run(y).tolist() == [1, 2]
