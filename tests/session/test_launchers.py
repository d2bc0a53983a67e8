"""A rank never trains alone or hangs, whatever starts it and however it forks or leaves."""

import re
import sys
from unittest import mock

import pytest

from headrace._src.engine.runtime import mpi
from tests.support import quickly
from tests.support.launching import OPEN_MPI, launch

slow = pytest.mark.slow
START = "import os, sys, headrace as hr; from headrace import distribute; distribute.init()\n"
SEVERAL = [
    "PMI_SIZE=2",
    "PMI_SIZE=1 OMPI_COMM_WORLD_SIZE=4",
    "PMI_SIZE=1 PMI_FD=9 OMPI_COMM_WORLD_SIZE=4",
    "PMI_PORT=x PMI_ID=0 MPI_LOCALNRANKS=2",
    "SLURM_STEP_NUM_TASKS=2",
    "SLURM_STEP_NUM_TASKS=1 PMIX_RANK=1",
    "WORLD_SIZE=2 RANK=0",
    "PMI_SIZE=1 PMI_FD=9 WORLD_SIZE=2 LOCAL_RANK=0",
]
ALONE = [
    "",
    "PMI_SIZE=1 PMI_FD=9",
    "PMI_SIZE=1 PMI_FD=9 SLURM_STEP_NUM_TASKS=4",
    "OMPI_COMM_WORLD_SIZE=1 PMIX_RANK=0",
    "SLURM_STEP_NUM_TASKS=1 PMIX_RANK=0",
    "SLURM_NTASKS=8 SLURM_PROCID=0",
    "WORLD_SIZE=1 RANK=0",
    "WORLD_SIZE=100",
    "RANK=8",
]


@pytest.fixture
def joined(monkeypatch):
    """Joins under some variables, with an MPI that sees so many ranks, or with none."""

    def join(variables, ranks):
        for setting in variables.split():
            monkeypatch.setenv(*setting.split("="))
        library = mock.Mock(**{"COMM_WORLD.size": ranks}) if ranks else None
        monkeypatch.setitem(sys.modules, "mpi4py", library)
        monkeypatch.setattr(mpi, "_wait_for_every_rank_to_call_init", lambda purpose: library)
        world = mpi.World()
        world._connect = mock.Mock()
        world.join()
        return world._connect.called

    return join


@pytest.mark.parametrize("variables", SEVERAL)
def test_a_sign_of_other_ranks_that_mpi_cannot_reach_is_an_error(joined, variables):
    pytest.raises(ImportError, joined, variables, None).match(r"=\d says.*headrace\[mpi\]")
    pytest.raises(RuntimeError, joined, variables, 1).match(r"=\d says.*mpi4py sees 1")
    assert joined(variables, 3)


@pytest.mark.parametrize("ranks", [None, 1])
@pytest.mark.parametrize("variables", ALONE)
def test_a_lone_process_needs_no_mpi(joined, variables, ranks):
    assert not joined(variables, ranks)


@pytest.mark.parametrize("contact", ["PMI_PORT=x", "PMIX_RANK=0"])
def test_mpi_is_asked_whatever_an_outer_launcher_says(joined, contact):
    pytest.raises(ImportError, joined, contact, None)
    assert joined(f"{contact} PMI_SIZE=1 SLURM_STEP_NUM_TASKS=1", 2)


@slow
@pytest.mark.parametrize("flags", [[], ["-pmi-port"]])
@pytest.mark.parametrize(
    "stale", ["PMI_SIZE=1", "OMPI_COMM_WORLD_SIZE=5", "SLURM_STEP_NUM_TASKS=1"]
)
def test_real_ranks_find_each_other(flags, stale):
    if flags and OPEN_MPI:
        pytest.skip("the flag is MPICH's")
    script = START + "assert distribute.size() == 2"
    status, printed = launch(2, "-c", script, flags=flags, **dict([stale.split("=")]))
    assert status == 0, printed


@slow
def test_the_launcher_of_another_mpi_is_an_error():
    status, printed = launch(1, "-c", START, OMPI_COMM_WORLD_SIZE="3")
    assert status and "OMPI_COMM_WORLD_SIZE=3 says" in printed


FORKS = """
total, session = distribute.all_reduce(1.0), hr.Session(compile="never")
endings = {"sys.exit(3)": 3, "1 / 0": 1, "distribute.barrier()": 1, "session.run(total)": 1}
for ending, status in endings.items() if distribute.rank() else ():
    if not (child := os.fork()):
        exec(ending)
    found = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert found == status or sys.argv[1:], ending
assert session.run(total) == 2
"""


def test_a_ranks_forked_child_may_exit_raise_or_try_a_collective():
    status, printed = launch(2, "-c", START + FORKS, seconds=60)
    assert status == 0, printed
    assert printed.count("RuntimeError: a process that was forked from a rank cannot") == 2


@slow
def test_a_forked_child_ends_though_the_script_started_mpi():
    status, printed = launch(2, "-c", "from mpi4py import MPI\n" + START + FORKS, "-", seconds=60)
    assert status == 0 and "before importing mpi4py.MPI" in printed, printed


LEAVINGS = {
    "sys.exit(0)": "rank 1 has the end of the script",
    "from mpi4py import MPI; MPI.Finalize()": "rank 1 has the end of the script",
    "os._exit(0)": "rank 1 has the end of the script",
    "os.fork() or __import__('time').sleep(5); os._exit(0)": "rank 1 has the end of the script",
}


@pytest.mark.parametrize("flags", [[], pytest.param(["-pmi-port"], marks=slow)])
@pytest.mark.parametrize("leaving", quickly(LEAVINGS, "os._exit(0)"))
def test_a_rank_that_leaves_with_status_0_fails_the_job(leaving, flags):
    if flags and OPEN_MPI:
        pytest.skip("the flag is MPICH's")
    script = f"{START}if distribute.rank(): {leaving}\ndistribute.barrier()"
    status, printed = launch(2, "-c", script, flags=flags, seconds=20)
    assert status and re.search(LEAVINGS[leaving], printed), (status, printed)


@slow
@pytest.mark.parametrize("when", ["MPI.Finalize()", "atexit.register(MPI.Finalize)", "os._exit(0)"])
def test_all_ranks_may_end_in_their_own_way(when):
    status, printed = launch(2, "-c", f"{START}import atexit; from mpi4py import MPI; {when}")
    assert (status, printed) == (0, "")
