"""Stand-ins for CuPy's arrays and array functions. NumPy does the arithmetic."""

import contextlib
import contextvars
import functools
import inspect
import math

import numpy as np
from numpy.lib.array_utils import byte_bounds

from headrace._src.graph.ops import deferred  # noqa: F401 (its ufuncs are wanted too)
from headrace._src.graph.ops.elementwise import Pointwise
from headrace._src.graph.primitive import OPS

from .machine import READ, WRITE, Access, Allocation, machine
from .streams import check_may_allocate, current_stream, stream_of


class MemoryPointer:
    def __init__(self, mem, offset):
        self.mem = mem
        self.ptr = mem.start + offset
        machine.publish(mem)

    def __add__(self, offset):
        return MemoryPointer(self.mem, self.ptr - self.mem.start + offset)


def _wrap(view, allocation):
    array = ndarray.__new__(ndarray)
    array._view, array._allocation = view, allocation
    return array


def _adopt(result):
    """A new device array with a host result's contents, and like CuPy's, its order."""
    check_may_allocate()
    result = np.asarray(result)
    allocation, order = Allocation(result.nbytes), "F" if result.flags.fnc else "C"
    view = np.ndarray(result.shape, result.dtype, allocation.bytes, order=order)
    view[...] = result
    return _wrap(view, allocation)


def _unwrap(value, found):
    if isinstance(value, ndarray):
        found.append(value)
        return value._view
    if isinstance(value, np.ndarray):
        raise TypeError("Unsupported type <class 'numpy.ndarray'>")
    if type(value) in (list, tuple):
        return type(value)(_unwrap(item, found) for item in value)
    return value


def _on_device(name, function, operands, target=None):
    """Run `function` on the operands' contents, as the next work of the current stream."""
    stream, read, results = current_stream(), [], []
    if stream.capture:
        raise RuntimeError(
            f"{name} is not simulated during a capture, where CuPy's may allocate or copy"
        )
    views = _unwrap(operands, read)

    def run():
        with np.errstate(all="ignore"):
            results.append(function(*views))
        touched = [(array, READ) for array in read] + (
            [(target, WRITE)] if target is not None else []
        )
        return [
            Access.of(x._allocation, kind, *byte_bounds(x._view)) for x, kind in touched if x.size
        ]

    machine.counts["array operations"] += 1
    with machine.lock:
        stream.submit(name, run)
        machine.run_until(stream.queue.clock)
    return results[0]


def _computing(name, function, parameters=None):
    """It takes only `parameters`, which a test holds against CuPy's. NumPy often takes more."""
    names = (parameters or "").split()

    def call(*args, **kwargs):
        if names and not (len(args) <= len(names) and set(kwargs) <= set(names)):
            raise TypeError(f"{name} takes only {names}")
        result = _on_device(name, lambda *views: function(*views, **kwargs), args)
        return tuple(map(_adopt, result)) if isinstance(result, tuple) else _adopt(result)

    if names:
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        call.__signature__ = inspect.Signature([inspect.Parameter(x, kind) for x in names])
    return call


def _method(name, parameters=None):
    return _computing(name, getattr(np.ndarray, name), parameters)


def _function(name):
    function = getattr(np, name)
    if name in _PARAMETERS:
        return _computing(name, function, _PARAMETERS[name])
    return _computing(name, function, "x dtype" if function.nin == 1 else "x1 x2 dtype")


def _wrapped_key(key, shape):
    """CuPy wraps array indices that are out of range, where NumPy raises."""
    sizes = iter(shape)
    return tuple(
        item
        if item is None
        else item % size
        if (size := next(sizes, 0)) and _is_index(item)
        else item
        for item in key
    )


def _is_index(item):
    return isinstance(item, np.ndarray) and item.dtype.kind in "iu"


class ndarray:
    __array_ufunc__ = None
    __hash__ = None

    def __init__(self, shape, dtype=float, memptr=None):
        shape = (shape,) if isinstance(shape, int) else tuple(shape)
        nbytes = math.prod(shape) * np.dtype(dtype).itemsize
        if memptr is None:
            check_may_allocate()
        self._allocation = Allocation(nbytes) if memptr is None else memptr.mem
        start = 0 if memptr is None else memptr.ptr - memptr.mem.start
        self._view = self._allocation.bytes[start : start + nbytes].view(dtype).reshape(shape)

    shape = property(lambda self: self._view.shape)
    dtype = property(lambda self: self._view.dtype)
    size = property(lambda self: self._view.size)
    ndim = property(lambda self: self._view.ndim)
    nbytes = property(lambda self: self._view.nbytes)

    @property
    def data(self):
        return MemoryPointer(self._allocation, self._view.ctypes.data - self._allocation.start)

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Please use `.get()`")

    def get(self):
        result = _on_device("get", lambda view: view.copy(), (self,))
        current_stream().synchronize()
        return result

    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, *, stream=None, max_version=None, dl_device=None, copy=None):
        """The consumer's stream waits for the current one, and for no other."""
        if dl_device == (1, 0):
            return self.get().__dlpack__(max_version=max_version)
        stream_of(stream).wait_event(current_stream().record())
        return self

    def tolist(self):
        return self.get().tolist()

    def __bool__(self):
        return bool(self.get())

    def __int__(self):
        return int(self.get())

    def __getitem__(self, key):
        key = key if isinstance(key, tuple) else (key,)
        if not any(isinstance(item, ndarray | np.ndarray) for item in key):
            return _wrap(
                self._view[key if any(item is ... for item in key) else (*key, ...)],
                self._allocation,
            )
        return _adopt(_on_device("index", lambda x, at: x[_wrapped_key(at, x.shape)], (self, key)))

    def __setitem__(self, key, value):
        def assign(at, source):
            self._view[_wrapped_key(at, self.shape)] = source

        _on_device("assign", assign, (key if isinstance(key, tuple) else (key,), value), self)

    def __iadd__(self, other):
        self[...] = self + other
        return self

    def reshape(self, *shape):
        source = self if self._view.flags.c_contiguous else self.copy()
        return _wrap(source._view.reshape(*shape), source._allocation)

    def transpose(self, *axes):
        return _wrap(self._view.transpose(*axes), self._allocation)

    real = property(lambda self: _wrap(self._view.real, self._allocation))
    imag = property(lambda self: _wrap(self._view.imag, self._allocation))

    def diagonal(self, offset=0, axis1=0, axis2=1):
        return _wrap(self._view.diagonal(offset, axis1, axis2), self._allocation)

    def swapaxes(self, axis1, axis2):
        return _wrap(self._view.swapaxes(axis1, axis2), self._allocation)

    def view(self, dtype):
        return _wrap(self._view.view(dtype), self._allocation)

    def astype(self, dtype, order="K", casting=None, subok=None, copy=True):
        return self if self.dtype == dtype and not copy else _method("astype")(self, dtype)


_METHODS = {
    "copy": "self order",
    **dict.fromkeys(("sum", "prod"), "self axis dtype keepdims"),
    **dict.fromkeys(("max", "min", "all", "any", "argmax", "argmin"), "self axis keepdims"),
}
_BINARY = "add sub mul truediv floordiv and or xor lshift rshift"
_OTHER_OPERATORS = "neg invert eq ne lt le gt ge"
for _name, _parameters in _METHODS.items():
    setattr(ndarray, _name, _method(_name, _parameters))
for _name in [
    *_BINARY.split(),
    *[f"r{name}" for name in _BINARY.split()],
    *_OTHER_OPERATORS.split(),
]:
    setattr(ndarray, f"__{_name}__", _method(f"__{_name}__"))


def asarray(a, dtype=None, order=None, *, blocking=False):
    if isinstance(a, ndarray):
        return a
    return _adopt(_on_device("asarray", lambda: np.array(a, dtype), ()))


def from_dlpack(array):
    return array.__dlpack__(stream=current_stream().ptr)


def ascontiguousarray(a):
    return a if a._view.flags.c_contiguous else a.copy()


def empty(shape, dtype=float):
    return ndarray(shape, dtype)


def broadcast_to(array, shape):
    return _wrap(np.broadcast_to(array._view, shape), array._allocation)


def take(a, indices, axis=None):
    return _computing("take", np.take)(a, indices, axis=axis, mode="wrap")


def _plain_power(x, y):
    return np.power(np.resize(x, x.size + 2), np.resize(y, y.size + 2))[:-2].reshape(x.shape)


_PARAMETERS = {
    "arange": "start stop step dtype",
    "argsort": "a axis kind",
    "concatenate": "tup axis",
    "cumsum": "a axis dtype",
    "flatnonzero": "a",
    "full": "shape fill_value dtype",
    "matmul": "x1 x2",
    "ones": "shape dtype",
    "searchsorted": "a v side",
    "tril": "m k",
    "triu": "m k",
    "where": "condition x y",
    "zeros": "shape dtype",
}
_OTHER_UFUNCS = "copysign floor_divide fmod isfinite isnan maximum minimum remainder sign"
_UFUNCS = [
    op.numpy for op in OPS.values() if isinstance(op, Pointwise) and isinstance(op.numpy, str)
]
FUNCTIONS = {name: _function(name) for name in [*_PARAMETERS, *_UFUNCS, *_OTHER_UFUNCS.split()]}
# For a scalar exponent of 0.5, NumPy would take a square root, which differs at -inf and -0.
FUNCTIONS["power"] = _computing(
    "power", lambda x, y: _plain_power(*np.broadcast_arrays(x, y)), "x1 x2"
)
FUNCTIONS |= {
    function.__name__: function
    for function in (asarray, ascontiguousarray, from_dlpack, empty, broadcast_to, take)
}


_raises = contextvars.ContextVar("whether failures of cuSOLVER are raised", default=False)


@contextlib.contextmanager
def errstate(*, linalg=None):
    token = _raises.set(linalg == "raise")
    try:
        yield
    finally:
        _raises.reset(token)


def _factoring(name, parameters):
    """Unless it is asked to raise, CuPy returns whatever a failure has left."""
    failures = []

    def attempt(*arrays):
        try:
            return getattr(np.linalg, name)(*arrays)
        except np.linalg.LinAlgError as error:
            failures.append(error)
            return np.ones_like(arrays[-1])

    @functools.wraps(compute := _computing(name, attempt, parameters))
    def call(*arrays):
        failures.clear()
        result = compute(*arrays)
        if failures and _raises.get():
            raise failures[0]
        return result

    return call


LINALG = {
    "cholesky": _factoring("cholesky", "a"),
    "eigh": _computing("eigh", np.linalg.eigh, "a UPLO"),
    "qr": _computing("qr", np.linalg.qr, "a mode"),
    "slogdet": _computing("slogdet", np.linalg.slogdet, "a"),
    "solve": _factoring("solve", "a b"),
    "svd": _computing("svd", np.linalg.svd, "a full_matrices"),
}
FFT = {x: _computing(x, getattr(np.fft, x), "a n axis norm") for x in ("fft", "ifft", "rfft")}
