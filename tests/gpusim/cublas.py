"""A stand-in for cuBLASLt: a real shared library whose functions hand their arguments to Python.

It reads the descriptors as the real one does, in column-major order and with their leading dimensions
and strides, so a wrong layout gives a wrong product.
"""

import ctypes
import functools
import itertools
from types import SimpleNamespace

import numpy as np

from headrace._src.engine import cache

from . import modules
from .machine import READ, WRITE, Fault, machine
from .streams import check_may_allocate, stream_of

OK, INVALID, NOT_SUPPORTED = 0, 7, 15
WORKSPACE_BYTES = 4096  # every algorithm scribbles on this much
_TYPES = {0: np.float32, 1: np.float64, 2: np.float16, 14: "bfloat16"}
# The width of each attribute, and its default.
_ATTRIBUTES = {
    "MatmulDesc": {3: (4, 0), 4: (4, 0), 7: (4, 1), 8: (8, 0)},
    "MatrixLayout": {5: (4, 1), 6: (8, 0)},
    "MatmulPreference": {1: (8, 0), 3: (4, 7), **dict.fromkeys((5, 6, 7, 8), (4, 256))},
}
_objects, _numbers, _warm = {}, itertools.count(1 << 40), set()
settings = SimpleNamespace(has_bias_epilogue=True, has_algorithms=True)


def tf32(x):
    """What a tensor core keeps of a float32."""
    return (np.array(x).view(np.uint32) & 0xFFFFE000).view(np.float32)


def _new(out, **fields):
    number = ctypes.c_uint64.from_address(out).value = next(_numbers)
    _objects[number] = SimpleNamespace(**fields)
    return OK


def _create(kind, out, *args):
    defaults = {number: default for number, (_, default) in _ATTRIBUTES[kind].items()}
    return _new(out, kind=kind, args=args, attributes=defaults)


def _set(kind, target, attribute, value, nbytes):
    if _objects[target].kind != kind or _ATTRIBUTES[kind][attribute][0] != nbytes:
        return INVALID
    _objects[target].attributes[attribute] = int.from_bytes(
        ctypes.string_at(value, nbytes), "little"
    )
    return OK


def _destroy(kind, target):
    return OK if _objects.pop(target).kind == kind else INVALID


def _fits(product, layouts):
    def shape(layout, flips):
        _, rows, columns, leading = layout.args
        if leading < rows:
            return None, None
        return (columns, rows) if flips else (rows, columns)

    flags = product.attributes[3], product.attributes[4], 0, 0
    (m, k), (depth, n), c, d = map(shape, layouts, flags)
    (dtype,), batches = {x.args[0] for x in layouts}, {x.attributes[5] for x in layouts}
    computes = {0: [(68, 0), (77, 0)], 1: [(70, 1)]}.get(dtype, [(68, 0)])
    return (
        k
        and (k, c, d) == (depth, (m, n), (m, n))
        and len(batches) == 1
        and product.args in computes
    )


def _heuristic(handle, product, a, b, c, d, preference, wanted, result, found):
    product, *layouts, preference = (_objects[x] for x in (product, a, b, c, d, preference))
    has_bias = product.attributes[7] == 4
    if not _fits(product, layouts) or has_bias != bool(product.attributes[8]):
        return INVALID
    if not settings.has_algorithms or (has_bias and not settings.has_bias_epilogue):
        return NOT_SUPPORTED
    # The algorithm relies on all the alignment that it was promised.
    algorithm = [preference.attributes[number] for number in (5, 6, 7, 8)]
    workspace = min(WORKSPACE_BYTES, preference.attributes[1])
    (ctypes.c_uint64 * 12).from_address(result)[:] = [
        *algorithm,
        next(_numbers),
        0,
        0,
        0,
        workspace,
        0,
        0,
        0,
    ]
    ctypes.c_int.from_address(found).value = 1
    return OK


def _matmul(
    handle, product, alpha, a, la, b, lb, beta, c, lc, d, ld, algorithm, workspace, nbytes, stream
):
    product, *layouts = (_objects[x] for x in (product, la, lb, lc, ld))
    *alignments, identity, _, _, _, needed = (ctypes.c_uint64 * 9).from_address(algorithm)
    if not _fits(product, layouts) or nbytes < needed or workspace % 256:
        return INVALID
    if identity not in _warm:
        check_may_allocate()  # the first call loads the kernel
        _warm.add(identity)
    scalar = ctypes.c_double if product.args[1] else ctypes.c_float
    alpha, beta = (scalar.from_address(x).value for x in (alpha, beta))
    attributes, addresses = dict(product.attributes), (a, b, c, d)

    def matrices(number, kind):
        (dtype, rows, columns, leading), more = layouts[number].args, layouts[number].attributes
        if addresses[number] % alignments[number]:
            raise Fault("a matrix is less aligned than cuBLASLt was told")
        shape, strides = (more[5], rows, columns), (more[6], 1, leading)
        return machine.view(addresses[number], _TYPES[dtype], shape, strides, kind)

    def run():
        touched = [matrices(0, READ), matrices(1, READ), matrices(3, WRITE)]
        (x, _), (y, _), (out, _) = touched
        x, y = (
            matrix.swapaxes(1, 2) if attributes[n] else matrix for matrix, n in ((x, 3), (y, 4))
        )
        x, y = (
            tf32(matrix) if product.args[0] == 77 else matrix.astype(scalar) for matrix in (x, y)
        )
        with np.errstate(all="ignore"):
            total = alpha * (x @ y) + (beta * matrices(2, READ)[0] if beta else 0)
            if attributes[7] == 4:
                touched.append(
                    machine.view(attributes[8], out.dtype, (out.shape[1], 1), (1, 0), READ)
                )
                total = total + touched[-1][0]
            out[...] = total
        touched.append(machine.view(workspace, np.uint8, (needed,), (1,), WRITE))
        touched[-1][0].fill(0xFF)
        return [access for _, access in touched]

    machine.counts["cuBLASLt calls"] += 1
    stream_of(stream).submit("cuBLASLt", run)
    return OK


# Each function's parameters: `i` is 32 bits wide, and `l` 64.
_FUNCTIONS = {
    "GetVersion": ("", lambda: 130100),
    "Create": ("l", _new),
    "MatmulAlgoGetHeuristic": ("lllllllill", _heuristic),
    "Matmul": ("l" * 16, _matmul),
}
for _kind, _created in (
    ("MatmulDesc", "lii"),
    ("MatrixLayout", "lilll"),
    ("MatmulPreference", "l"),
):
    _FUNCTIONS[f"{_kind}Create"] = _created, functools.partial(_create, _kind)
    _FUNCTIONS[f"{_kind}SetAttribute"] = "lill", functools.partial(_set, _kind)
    _FUNCTIONS[f"{_kind}Destroy"] = "l", functools.partial(_destroy, _kind)


@ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_char_p, ctypes.POINTER(ctypes.c_uint64))
def _dispatch(name, arguments):
    parameters, function = _FUNCTIONS[name.decode()]
    try:
        return function(*arguments[: len(parameters)])
    except Exception:  # it cannot cross the C frames
        return INVALID


@functools.cache
def _library():
    lines = ['extern "C" {', "int (*hook)(const char *, const long *);"]
    for name, (parameters, _) in _FUNCTIONS.items():
        declared = ", ".join(
            f"{'int' if x == 'i' else 'long'} a{n}" for n, x in enumerate(parameters)
        )
        passed = "".join(f"a{n}, " for n in range(len(parameters)))
        lines.append(
            f'int cublasLt{name}({declared}) {{ long a[] = {{{passed}0}}; return hook("{name}", a); }}'
        )
    build = functools.partial(modules.gxx, flags=[])
    path = str(
        cache.build("\n".join([*lines, "}"]), modules.getVersion()[1], (".cpp", ".so"), build)
    )
    ctypes.c_void_p.in_dll(ctypes.CDLL(path), "hook").value = ctypes.cast(
        _dispatch, ctypes.c_void_p
    ).value
    return path


def load_nvidia_dynamic_lib(libname):
    return SimpleNamespace(abs_path=_library() if libname == "cublasLt" else "")
