"""Starting scripts, stand-in compilers, and jobs of ranks: with MPICH, or the Open MPI under OPEN_MPI."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from bench.launcher import LAUNCHER
from tests import gpusim
from tests.support import ROOT

OPEN_MPI = os.environ.get("OPEN_MPI")
_OPEN_MPI_OPTIONS = (
    "--allow-run-as-root --oversubscribe --bind-to none -H localhost "
    "--mca pml ob1 --mca btl self,sm"
)


def _launcher():
    """Its command, and the variables that have mpi4py load its library."""
    command, settings = LAUNCHER, {}
    if OPEN_MPI:
        command = [Path(OPEN_MPI, "bin", "mpiexec"), *_OPEN_MPI_OPTIONS.split()]
        settings = {"MPI4PY_LIBMPI": str(Path(OPEN_MPI, "lib"))}
    if not command[0].exists():
        pytest.skip(f"there is no {command[0]}")
    return command, settings


def launch(ranks, *arguments, device="cpu", flags=(), seconds=150, **variables):
    """The job's status, and all that it printed. With 1 rank there is no launcher."""
    launcher, settings = _launcher()
    command = [
        *([*launcher, *flags, "-n", str(ranks)] if ranks > 1 else []),
        sys.executable,
        *(gpusim.launcher() if device == "cuda" else ()),
        *map(str, arguments),
    ]
    settings |= {"PYTHONPATH": str(ROOT), "HEADRACE_DEVICE": device, "HEADRACE_COMPILE": "auto"}
    return run_in_own_group(command, seconds, **settings | variables)


def run_in_own_group(command, seconds, **variables):
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(
        command, cwd=ROOT, env=os.environ | variables, text=True, start_new_session=True, **pipes
    ) as job:
        try:
            printed = job.communicate(timeout=seconds)[0]
        finally:
            if job.returncode is None:
                os.killpg(job.pid, signal.SIGTERM)
    return job.returncode, printed


def run_script(text, *arguments, **variables):
    """What a script prints. It must succeed, and may signal its whole group as a terminal does."""
    status, printed = launch_script(text, *arguments, **variables)
    assert status == 0, printed
    return printed


def launch_script(text, *arguments, **variables):
    command = [sys.executable, "-c", text, *map(str, arguments)]
    settings = {"PYTHONPATH": str(ROOT), "HEADRACE_DEVICE": "cpu", "HEADRACE_COMPILE": "auto"}
    return run_in_own_group(command, 60, **settings | variables)


def compiler_that(folder, action, when="-shared"):
    """A C compiler that does `action` first. It leaves its process's number in `started`."""
    script = folder / "cc"
    script.write_text(
        f'#!/bin/sh\ncase "$*" in *{when}*) echo $$ >> {folder}/started; {action};; esac\n'
        'exec cc "$@"\n'
    )
    script.chmod(0o755)
    return {"CC": str(script), "HEADRACE_CACHE_DIR": str(folder / "cache")}
