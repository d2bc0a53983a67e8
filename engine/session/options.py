"""Choosing a session's options and its device, from its arguments or else the environment."""

import os
import re
from collections.abc import Sequence

from ...shape.paths import local_path
from ..cuda.device import CudaDevice
from ..cuda.gpu import count_gpus
from ..native.device import CpuDevice
from ..options import PRECISIONS, Options
from ..runtime.device import Device
from ..runtime.mpi import world
from .config import ConfigProto

MAX_STREAMS = 32


def _choice(given: str | None, variable: str, what: str, choices: Sequence[str]) -> str:
    """The argument, or else the environment variable, or else the first of `choices`."""
    if given is None:
        given = os.environ.get(variable) or choices[0]
    chosen = str(given).strip().lower()
    if chosen not in choices:
        *others, last = map(repr, choices)
        raise ValueError(f"the {what} is {', '.join(others)} or {last}, not {given!r}")
    return chosen


def choose_options(
    compile: str | None, precision: str | None, streams: int, capture: bool, config: ConfigProto
) -> Options:
    if type(streams) is not int or not 1 <= streams <= MAX_STREAMS:
        raise ValueError(f"streams is a whole number from 1 to {MAX_STREAMS}, not {streams!r}")
    compile = _choice(compile, "HEADRACE_COMPILE", "compile mode", ("auto", "always", "never"))
    aids = "off", "numerics", "compiled"
    check = _choice(None, "HEADRACE_CHECK", "value of HEADRACE_CHECK", aids)
    dump = os.environ.get("HEADRACE_DUMP")
    return Options(
        compile="never" if check == "numerics" else compile,
        precision=_choice(precision, "HEADRACE_PRECISION", "precision", list(PRECISIONS)),
        check=check,
        dump=local_path(dump, "HEADRACE_DUMP").absolute() if dump else None,
        streams=streams,
        capture=capture,
        max_threads=config.intra_op_parallelism_threads or None,
    )


def open_device(name: str | None, options: Options, config: ConfigProto) -> Device:
    name = (name or os.environ.get("HEADRACE_DEVICE") or "auto").strip().lower()
    if name == "cpu" or (
        name == "auto" and (config.device_count.get("GPU") == 0 or not count_gpus(required=False))
    ):
        return CpuDevice()
    match = re.fullmatch(r"auto|cuda(?::(\d+))?", name)
    if not match:
        raise ValueError(f"the device is 'auto', 'cpu', 'cuda' or 'cuda:N', not {name!r}")
    number = match[1] or config.gpu_options.visible_device_list.split(",")[0]
    number = number or (world.local_rank and world.local_rank % max(count_gpus(required=True), 1))
    return CudaDevice(int(number), options)
