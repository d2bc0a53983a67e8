"""Choosing a session's device, compile mode and precision, from its arguments or the environment."""

import os
import re
from collections.abc import Sequence

from ...shape import dtypes
from ..cuda.device import CudaDevice, count_gpus
from ..native.device import CpuDevice
from ..runtime.device import Device
from ..runtime.mpi import world
from .config import ConfigProto

MAX_STREAMS = 32
# Each precision, with the type that it narrows products to.
PRECISIONS = {
    "float32": None,
    "tf32": None,
    "mixed_bfloat16": dtypes.bfloat16,
    "mixed_float16": dtypes.float16,
}


def open_device(
    name: str | None, streams: int, captures: bool, allows_tf32: bool, config: ConfigProto
) -> Device:
    if type(streams) is not int or not 1 <= streams <= MAX_STREAMS:
        raise ValueError(f"streams is a whole number from 1 to {MAX_STREAMS}, not {streams!r}")
    name = (name or os.environ.get("HEADRACE_DEVICE") or "auto").strip().lower()
    if name == "cpu" or (
        name == "auto" and (config.device_count.get("GPU") == 0 or not count_gpus(required=False))
    ):
        device = CpuDevice()
        device.max_threads = config.intra_op_parallelism_threads or None
        return device
    match = re.fullmatch(r"auto|cuda(?::(\d+))?", name)
    if not match:
        raise ValueError(f"the device is 'auto', 'cpu', 'cuda' or 'cuda:N', not {name!r}")
    number = match[1] or config.gpu_options.visible_device_list.split(",")[0]
    number = number or (world.local_rank and world.local_rank % max(count_gpus(required=True), 1))
    return CudaDevice(int(number), streams, captures, allows_tf32)


def _choice(given: str | None, variable: str, what: str, choices: Sequence[str]) -> str:
    """The argument, or else the environment variable, or else the first of `choices`."""
    if given is None:
        given = os.environ.get(variable) or choices[0]
    chosen = str(given).strip().lower()
    if chosen not in choices:
        *others, last = map(repr, choices)
        raise ValueError(f"the {what} is {', '.join(others)} or {last}, not {given!r}")
    return chosen


def compile_mode(mode: str | None) -> str:
    return _choice(mode, "HEADRACE_COMPILE", "compile mode", ("auto", "always", "never"))


def precision(name: str | None) -> str:
    return _choice(name, "HEADRACE_PRECISION", "precision", list(PRECISIONS))


def check() -> str:
    return _choice(
        None, "HEADRACE_CHECK", "value of HEADRACE_CHECK", ("off", "numerics", "compiled")
    )
