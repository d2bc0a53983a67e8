"""Choosing a session's device and compile mode, from its arguments or the environment."""

import os
import re

from .cuda.device import CudaDevice, count_gpus
from .device import Device
from .native.device import CpuDevice


def open_device(name: str | None) -> Device:
    name = (name or os.environ.get("HEADRACE_DEVICE") or "auto").strip().lower()
    if name == "cpu" or (name == "auto" and not count_gpus(required=False)):
        return CpuDevice()
    match = re.fullmatch(r"auto|cuda(?::(\d+))?", name)
    if not match:
        raise ValueError(f"the device is 'auto', 'cpu', 'cuda' or 'cuda:N', not {name!r}")
    return CudaDevice(int(match[1] or 0))


def compile_mode(mode: str | None) -> str:
    if mode is None:
        mode = os.environ.get("HEADRACE_COMPILE") or "auto"
    chosen = str(mode).strip().lower()
    if chosen not in ("auto", "always", "never"):
        raise ValueError(f"the compile mode is 'auto', 'always' or 'never', not {mode!r}")
    return chosen
