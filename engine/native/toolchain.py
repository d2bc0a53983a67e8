"""Finding the C compiler, and building and loading shared libraries with it."""

from __future__ import annotations

import _ctypes
import ctypes
import functools
import os
import shlex
import shutil
import tempfile
import weakref
from dataclasses import dataclass
from pathlib import Path

from ...cuda_kernels import header
from ...shape.errors import CompileError
from .. import building, cache

_HERE = Path(__file__).parent
# None of these changes a result: without contraction a value has the same bits wherever it is computed.
_FLAGS = (
    "-std=gnu11", "-ffp-contract=off", "-fno-math-errno",
    "-fno-trapping-math", "-fPIC", "-shared", "-pipe", "-pthread", "-w",
)  # fmt: skip
_CLANG_FLAGS = ("-O2",)
# At -O2, GCC turns selects back into branches, and then cannot vectorise the loop.
_GCC_FLAGS = (
    "-O1", "-ftree-vectorize", "-fvect-cost-model=dynamic", "-fno-thread-jumps", "-fno-tree-sink",
    "-fstrict-aliasing", "-fexpensive-optimizations", "-falign-loops=32",
)  # fmt: skip


@dataclass(frozen=True)
class Toolchain:
    command: tuple[str, ...]
    identity: str  # all but the source that decides what a library holds
    vector_bytes: int
    vector_registers: int
    multiplies_pairs: bool = False  # of bfloat16, faster than it multiplies floats

    @property
    def compiler(self) -> building.Compiler:
        head = '#include "prelude.h"\n'
        return building.Compiler(self.identity, (".c", ".so"), head, self._compile)

    def _compile(self, source: str) -> bytes:
        includes = ["-iquote", str(_HERE), "-iquote", str(_HERE.parents[1] / "cuda_kernels")]
        try:
            folder = Path(tempfile.mkdtemp(prefix="headrace-"))  # no forked child must remove it
            try:
                text, library = folder / "kernels.c", folder / "kernels.so"
                text.write_text(source, encoding="utf-8")
                _run([*self.command, *includes, str(text), "-o", str(library), "-lm"])
                return library.read_bytes()
            finally:
                shutil.rmtree(folder, ignore_errors=True)
        except OSError as error:
            raise CompileError(f"{self.command[0]} left no library: {error}") from None


def _run(command: list[str]) -> str:
    """Its output goes to a file, since a forked child would hold a pipe open."""
    try:
        with tempfile.TemporaryFile() as output:
            status = building.run(command, output)
            output.seek(0)
            said = output.read().decode(errors="replace")
    except OSError as error:
        raise CompileError(f"cannot run {command[0]}: {error}") from None
    if status:
        raise CompileError(f"{command[0]} exited with status {status}:\n{said[-2000:]}")
    return said


def _words(variable: str, text: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError as error:
        raise CompileError(f"{variable}={text!r} cannot be split into words: {error}") from None


@functools.cache
def _find_compiler(wanted: str, path: str) -> tuple[str, ...] | None:
    """The one that is wanted, or else the first of cc, gcc and clang on the path."""
    whole = [wanted] if shutil.which(wanted, path=path) else _words("CC", wanted)
    for program, *arguments in [whole] if whole else [["cc"], ["gcc"], ["clang"]]:
        if found := shutil.which(program, path=path):
            return (found, *arguments)
    return None


def get_toolchain() -> Toolchain:
    compiler = _find_compiler(os.environ.get("CC", ""), os.environ.get("PATH", ""))
    if compiler is None:
        raise CompileError("no C compiler was found (install gcc or clang, or set CC)")
    return _probe(compiler, os.environ.get("HEADRACE_CFLAGS", ""))


@functools.cache
def _probe(compiler: tuple[str, ...], extra: str) -> Toolchain:
    """Ask the compiler for its predefined macros, which give its version and this CPU's features."""
    given = [*compiler[1:], *_words("HEADRACE_CFLAGS", extra)]
    is_chosen = any(word.startswith(("-march=", "-mcpu=")) for word in given)
    choices = [[]] if is_chosen else [["-march=native"], ["-mcpu=native"], []]
    for cpu in choices:
        flags = [*cpu, *_words("HEADRACE_CFLAGS", extra)]
        try:
            macros = _run([*compiler, *flags, "-dM", "-E", "-x", "c", "-"])
            break
        except CompileError:
            if not cpu:
                raise
    defined = {line.split()[1] for line in macros.splitlines() if line.startswith("#define ")}
    width = 64 if "__AVX512F__" in defined else 32 if "__AVX__" in defined else 16
    registers = 32 if defined & {"__AVX512F__", "__aarch64__"} else 16
    flags[:0] = [
        *_FLAGS,
        *(_CLANG_FLAGS if "__clang__" in defined else _GCC_FLAGS),
        f"-DVECTOR_BYTES={width}",
    ]
    if width > 16:
        flags.append(f"-mprefer-vector-width={8 * width}")
    headers = [
        header("scalar.h"),
        *[path.read_text(encoding="utf-8") for path in sorted(_HERE.glob("*.h"))],
    ]
    identity = cache.digest(*sorted(macros.splitlines()), *compiler[1:], *flags, *headers)
    # Intel's cores have the instruction too, but get no more products out of it.
    pairs = "__AVX512BF16__" in defined and any(x.startswith("__znver") for x in defined)
    return Toolchain((*compiler, *flags), identity, width, registers, pairs)


class Library:
    """A loaded shared library, which is unloaded when the last reference to this goes."""

    def __init__(self, path: Path) -> None:
        try:
            self.dll = ctypes.CDLL(str(path))
            self.nbytes = path.stat().st_size
        except OSError as error:
            raise CompileError(f"cannot load {path}: {error}") from None
        weakref.finalize(self, _ctypes.dlclose, self.dll._handle).atexit = False

    def address(self, name: str) -> int:
        try:
            return ctypes.cast(self.dll[name], ctypes.c_void_p).value or 0
        except AttributeError as error:
            raise CompileError(f"the compiler hid a function: {error}") from None
