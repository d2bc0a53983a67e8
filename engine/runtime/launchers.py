"""What the environment says of the launcher that started this process.

Variables may be stale, or an outer launcher's. So they decide only whether to ask MPI, and whether
its answer of one rank can be believed.
"""

import os

_SIZES = (
    "PMI_SIZE", "MPI_LOCALNRANKS",  # MPICH and Intel MPI
    "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE",
    "MV2_COMM_WORLD_SIZE",
    "PALS_LOCAL_SIZE",  # Cray
    "SLURM_STEP_NUM_TASKS",  # not SLURM_NTASKS, which a batch script's lone process has too
    "WORLD_SIZE",  # torchrun and its like
)  # fmt: skip
_RANKS = ("PMI_RANK", "PMI_ID", "PMIX_RANK", "OMPI_COMM_WORLD_RANK", "PALS_RANKID", "ALPS_APP_PE")
# By which MPI finds its launcher, each with the size that is set along with it.
_CONTACTS = {
    "PMI_FD": "PMI_SIZE",
    "PMI_PORT": None,
    "PMIX_RANK": "OMPI_COMM_WORLD_SIZE",
    "PALS_RANKID": None,
    "ALPS_APP_PE": None,
}


def _numbers(names: tuple[str, ...]) -> dict[str, int]:
    return {name: int(x) for name in names if (x := os.environ.get(name, "")).isdecimal()}


def _contacts() -> dict[str, bool]:
    """Those that are set, each with whether its launcher says that it started just one rank."""
    sizes = _numbers(_SIZES)
    return {x: sizes.get(size or "") == 1 for x, size in _CONTACTS.items() if x in os.environ}


def sign_of_others() -> str | None:
    """A variable that says that this process is one of several, with its value."""
    sizes = _numbers(_SIZES)
    if not _numbers(("RANK", "LOCAL_RANK")):
        sizes.pop("WORLD_SIZE", None)  # by itself, so plain a name may mean anything
    if any(_contacts().values()):
        sizes.pop("SLURM_STEP_NUM_TASKS", None)  # `mpiexec -n 1` within a step
    signs = [f"{name}={size}" for name, size in sizes.items() if size > 1]
    signs += [f"{name}={rank}" for name, rank in _numbers(_RANKS).items() if rank]
    return signs[0] if signs else None


def may_have_others() -> bool:
    """Whether MPI is worth asking. With no launcher it has nothing to tell, and may fail to start."""
    return bool(sign_of_others()) or not all(_contacts().values())


def says_alone() -> bool:
    """Whether a size is given, and nothing speaks of more than one rank."""
    return bool(_numbers(_SIZES)) and not sign_of_others()
