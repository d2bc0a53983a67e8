"""The libraries that are built on register tiles, once for a machine."""

from __future__ import annotations

from ...shape.dtypes import DType
from .functions import KERNEL_BYTES, Function
from .toolchain import Toolchain

TILE_ROWS = 6
WIDEST_PANEL_BYTES = 256
MOST_STREAMS = 8  # of an epilogue's arrays, that are fetched ahead


def _tile_vectors(toolchain: Toolchain) -> int:
    return toolchain.vector_registers // 8


def panel_bytes(toolchain: Toolchain) -> int:
    return toolchain.vector_bytes * _tile_vectors(toolchain)


def with_tiles(header: str, dtype: DType, toolchain: Toolchain, **more: int) -> str:
    """The source of a library that builds on gemm_tile.h. Integers are unsigned there, so they wrap."""
    floats = {4: "float", 8: "double"}
    integers = {1: "char", 2: "short", 4: "int", 8: "long long"}
    macros = {
        "T": floats[dtype.size] if dtype.is_floating else f"unsigned {integers[dtype.size]}",
        "IS_FLOAT": int(dtype.is_floating),
        "IS_DOUBLE": int(dtype.size == 8),
        "TILE_ROWS": TILE_ROWS,
        "TILE_VECTORS": _tile_vectors(toolchain),
        **more,
    }
    lines = [f"#define {name} {value}\n" for name, value in macros.items()]
    return "".join(lines) + f'#include "{header}"\n'


def core(dtype: DType, toolchain: Toolchain, is_paired: bool = False) -> Function:
    limits = {"SCRATCH_BYTES": KERNEL_BYTES, "MOST_STREAMS": MOST_STREAMS}
    limits |= {"IS_PAIRED": 1} if is_paired else {}
    return Function("kernel", with_tiles("gemm.h", dtype, toolchain, **limits), is_library=True)
