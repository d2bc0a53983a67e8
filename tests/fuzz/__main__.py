"""`python -m tests.fuzz native|cuda COUNT`: random programs, with kernels under ASan and UBSan."""

import argparse
import contextlib
import ctypes
import gc
import os
import subprocess
import sys
import tempfile
from unittest import mock

import numpy as np

BATCH = 40


def restart_under_sanitizers():
    """ASan's runtime must be the first library that a process loads."""
    runtime = subprocess.check_output(["gcc", "-print-file-name=libasan.so"], text=True).strip()
    settings = {
        "LD_PRELOAD": runtime,
        "ASAN_OPTIONS": "detect_leaks=0:malloc_context_size=0:quarantine_size_mb=16:handle_sigill=1",
        "GPUSIM_SANITIZE": "1",
    }
    os.execve(
        sys.executable, [sys.executable, "-m", "tests.fuzz", *sys.argv[1:]], os.environ | settings
    )


@contextlib.contextmanager
def guarded_arrays():
    """Within an arena, one array's end is another's start. So give each its own, between red zones.

    Unoptimised code keeps every access that the source has, and compiles twice as fast.
    """
    from headrace._src.engine.cuda.layout import Layout
    from headrace._src.engine.native import executable

    libc, blocks = ctypes.CDLL(None), []
    place, lay_out = executable.NativeExecutable._place, Layout.__init__

    def own_block(nbytes):
        blocks.append(ctypes.c_void_p())
        libc.posix_memalign(ctypes.byref(blocks[-1]), 64, ctypes.c_size_t(nbytes))
        return blocks[-1].value

    def place_apart(self, inputs):
        schedule = self.schedule
        return place(self, inputs) | {x: own_block(schedule.nbytes(x)) for x in schedule.offsets}

    def lay_out_apart(self, schedule, inputs, folded, device):
        lay_out(self, schedule, inputs, folded, device)
        sizes = {x: max(schedule.nbytes(x), 1) for x in schedule.offsets}
        self.apart = {x: device.xp.empty(nbytes, np.uint8) for x, nbytes in sizes.items()}
        self.addresses |= {x: array.data.ptr for x, array in self.apart.items()}

    with (
        mock.patch.dict(os.environ, HEADRACE_CFLAGS=os.environ["HEADRACE_CFLAGS"] + " -O0"),
        mock.patch.object(executable, "_SMALL_BYTES", -1),
        mock.patch.object(executable.NativeExecutable, "_place", place_apart),
        mock.patch.object(Layout, "__init__", lay_out_apart),
    ):
        yield
    for block in blocks:
        libc.free(block)


def main():
    parser = argparse.ArgumentParser("python -m tests.fuzz", description=__doc__)
    parser.add_argument("backend", choices=["native", "cuda"])
    parser.add_argument("count", type=int)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--sizes", action="store_true", help="run each program at several sizes")
    parser.add_argument("--chains", action="store_true", help="train random layers, in chains")
    options = parser.parse_args()
    if "GPUSIM_SANITIZE" not in os.environ:
        restart_under_sanitizers()
    del os.environ["LD_PRELOAD"]  # the compiler has no need of it

    from tests import gpusim
    from tests.fuzz import chains, failures, sizes

    os.environ["HEADRACE_CFLAGS"] = " ".join(gpusim.modules.SANITIZERS)
    find = sizes.failures if options.sizes else chains.failures if options.chains else failures
    gc.set_threshold(50_000)
    seeds, count = range(options.first, options.first + options.count), 0
    with tempfile.TemporaryDirectory() as os.environ["HEADRACE_CACHE_DIR"], gpusim.installed():
        for start in range(0, len(seeds), BATCH):
            batch = seeds[start : start + BATCH]
            print(f"seeds {batch.start} to {batch.stop - 1}", file=sys.stderr, flush=True)
            # Every fourth batch keeps the arena and the optimiser, which are under test too.
            with guarded_arrays() if start // BATCH % 4 else contextlib.nullcontext():
                reports = find(batch, options.backend)
            count += len(reports)
            print(*[report + "\n" for report in reports], sep="", end="", flush=True)
    print(f"{options.backend}: {len(seeds)} programs, {count} failures")
    return int(count > 0)


sys.exit(main())
