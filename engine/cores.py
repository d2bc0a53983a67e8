"""How many cores this process can keep busy: those of its affinity mask, within a container's quota."""

from __future__ import annotations

import functools
import math
import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import NamedTuple

PROCESS = Path("/proc/self")


class Quota(NamedTuple):
    cores: int
    group: int  # its inode, which is the same for all who share it, wherever they have mounted it


def allowed_cores() -> set[int]:
    if hasattr(os, "sched_getaffinity"):
        return os.sched_getaffinity(0)
    return set(range(os.cpu_count() or 1))


def usable_cores(core_sharers: int = 1, quota_sharers: int = 1) -> int:
    """This process's share, if so many divide its cores and its quota."""
    cores = len(allowed_cores()) // core_sharers
    if quota := cpu_quota():
        cores = min(cores, quota.cores // quota_sharers)
    return max(cores, 1)


@functools.cache
def cpu_quota() -> Quota | None:
    """The tightest among this process's cgroups and their ancestors, rounded up to whole cores."""
    return min(filter(None, map(_quota_of, _groups())), default=None)


def _read(path: Path) -> str:
    """A file that is absent sets no limit."""
    try:
        return os.fsdecode(path.read_bytes())
    except OSError:
        return ""


def _groups() -> Iterator[Path]:
    # Version 2 has one hierarchy, which names no controller.
    lines = re.findall(r"^\d+:([^:]*):(.*)$", _read(PROCESS / "cgroup"), re.MULTILINE)
    paths = {name: PurePosixPath(path) for names, path in lines for name in names.split(",")}
    mounts = r"^\S+ \S+ \S+ (\S+) (\S+) .* - (cgroup2?) \S+ (\S+)$"
    for root, point, kind, options in re.findall(
        mounts, _read(PROCESS / "mountinfo"), re.MULTILINE
    ):
        path = paths.get("" if kind == "cgroup2" else "cpu")
        if path and (kind == "cgroup2" or "cpu" in options.split(",")):
            root, point = _unescaped(root), _unescaped(point)
            # A container may have only its own group mounted, under a name that is not the host's.
            below = path.relative_to(root) if path.is_relative_to(root) else PurePosixPath()
            yield from (Path(point, x) for x in (below, *below.parents))


def _unescaped(field: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), field)


def _quota_of(group: Path) -> Quota | None:
    text = _read(group / "cpu.max") or " ".join(
        _read(group / f"cpu.cfs_{name}_us") for name in ("quota", "period")
    )
    if match := re.fullmatch(r"([1-9]\d*)\s+([1-9]\d*)\s*", text):  # "max" and -1 mean no limit
        return Quota(math.ceil(int(match[1]) / int(match[2])), group.stat().st_ino)
    return None
