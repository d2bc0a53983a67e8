"""Small names that scripts touch while they set up: constants, device settings and logging."""

from __future__ import annotations

import collections
import enum
import importlib.util
import json
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

import headrace as hr

from ._legacy import changes_nothing, get_logger, is_gpu_available, list_local_devices

__all__ = [
    "AggregationMethod",
    "UnconnectedGradients",
    "VariableAggregation",
    "VariableSynchronization",
    "dimension_value",
    "get_local_variable",
    "init_scope",
    "model_variables",
    "moving_average_variables",
    "no_regularizer",
    "op_scope",
    "report_uninitialized_variables",
]

AggregationMethod = enum.IntEnum(
    "AggregationMethod",
    {"ADD_N": 0, "DEFAULT": 0, "EXPERIMENTAL_TREE": 1, "EXPERIMENTAL_ACCUMULATE_N": 2},
)
UnconnectedGradients = enum.StrEnum("UnconnectedGradients", "NONE ZERO")
VariableAggregation = enum.Enum("VariableAggregation", "NONE SUM MEAN ONLY_FIRST_REPLICA", start=0)
VariableSynchronization = enum.Enum(
    "VariableSynchronization", "AUTO NONE ON_WRITE ON_READ", start=0
)


def dimension_value(dimension: Any) -> int | None:
    value: int | None = getattr(dimension, "value", dimension)
    return value


def model_variables(scope: str | None = None) -> list[Any]:
    return hr.get_collection(hr.GraphKeys.MODEL_VARIABLES, scope)


def moving_average_variables(scope: str | None = None) -> list[Any]:
    return hr.get_collection(hr.GraphKeys.MOVING_AVERAGE_VARIABLES, scope)


def no_regularizer(weights: Any) -> None:
    """Turns off the regularizer of a scope for one variable."""


def get_local_variable(
    name: str, *args: Any, collections: Sequence[Any] = (), **kwargs: Any
) -> hr.Variable:
    kwargs |= {
        "trainable": False,
        "collections": [*(collections or ()), hr.GraphKeys.LOCAL_VARIABLES],
    }
    return hr.get_variable(name, *args, **kwargs)


def op_scope(values: Any, name: str | None, default_name: str | None = None) -> Any:
    return hr.name_scope(name, default_name, values)


@contextmanager
def init_scope() -> Iterator[None]:
    """Build outside any branch, loop or function, and wait for nothing."""
    with hr.get_default_graph().outermost.as_default(), hr.control_dependencies(None):
        yield


def report_uninitialized_variables(
    var_list: Any = None, name: str = "report_uninitialized_variables"
) -> hr.Tensor:
    variables = hr.global_variables() + hr.local_variables() if var_list is None else list(var_list)
    names = np.array([x.op.name.encode() for x in variables], object)
    ready = [x.is_initialized() for x in variables]
    found: hr.Tensor = hr.py_func(
        lambda *flags: names[~np.array(flags, bool)], ready, hr.string, name=name
    )
    found.set_shape([None])
    return found


class PhysicalDevice(NamedTuple):
    name: str
    device_type: str


def list_physical_devices(device_type: str | None = None) -> list[PhysicalDevice]:
    return [
        PhysicalDevice(x.name.replace("/device", "/physical_device"), x.device_type)
        for x in list_local_devices()
        if device_type in (None, x.device_type)
    ]


class Timeline:
    """An empty trace, as `RunMetadata` stays empty. `Session.profile` times a step."""

    def __init__(self, step_stats: Any, graph: Any = None) -> None:
        warnings.warn("headrace's timeline is empty; Session.profile times a step", stacklevel=2)

    def generate_chrome_trace_format(
        self, show_dataflow: bool = True, show_memory: bool = False
    ) -> str:
        return json.dumps({"traceEvents": []})


def replica_device_setter(
    ps_tasks: int = 0,
    ps_device: str = "/job:ps",
    worker_device: str = "/job:worker",
    merge_devices: bool = True,
    cluster: Any = None,
    ps_ops: Any = None,
    ps_strategy: Any = None,
) -> None:
    """No device, as in TensorFlow when there is no parameter server."""
    if ps_tasks or cluster:
        raise NotImplementedError("headrace has no parameter servers; see headrace.distribute")


def set_visible_devices(devices: Any, device_type: str | None = None) -> None:
    listed = devices if isinstance(devices, list) else [devices]
    if device_type != "CPU" and [
        x for x in listed if x.device_type == "GPU"
    ] != list_physical_devices("GPU"):
        warnings.warn("headrace hides no GPU; HEADRACE_DEVICE chooses the device", stacklevel=2)


_calls: collections.Counter[tuple[str, int]] = collections.Counter()


def _earlier_calls() -> int:
    """How often the line that called the caller has done so before."""
    frame = sys._getframe(2)
    place = frame.f_code.co_filename, frame.f_lineno
    _calls[place] += 1
    return _calls[place] - 1


def log_if(level: int, msg: str, condition: Any, *args: Any) -> None:
    if condition:
        get_logger().log(level, msg, *args)


def log_every_n(level: int, msg: str, n: int, *args: Any) -> None:
    log_if(level, msg, _earlier_calls() % n == 0, *args)


def log_first_n(level: int, msg: str, n: int, *args: Any) -> None:
    log_if(level, msg, _earlier_calls() < n, *args)


def _ignored(names: str) -> dict[str, Any]:
    return dict.fromkeys(names.split(), changes_nothing)


# By the namespace that they go in.
GROUPS: dict[str, dict[str, Any]] = {
    "compat": {"dimension_value": dimension_value},
    "config": {
        "list_physical_devices": list_physical_devices,
        "set_visible_devices": set_visible_devices,
        **_ignored("set_soft_device_placement"),
    },
    "config.experimental": {
        "list_physical_devices": list_physical_devices,
        "set_visible_devices": set_visible_devices,
        **_ignored("set_memory_growth"),
    },
    "config.optimizer": _ignored("set_jit"),
    "config.threading": _ignored(
        "set_inter_op_parallelism_threads set_intra_op_parallelism_threads"
    ),
    # Scripts that use no Estimator still name their modes after these.
    "contrib.learn.ModeKeys": {"TRAIN": "train", "EVAL": "eval", "INFER": "infer"},
    "estimator.ModeKeys": {"TRAIN": "train", "EVAL": "eval", "PREDICT": "infer"},
    "logging": {
        "log_every_n": log_every_n,
        "log_first_n": log_first_n,
        "log_if": log_if,
        "vlog": get_logger().log,
    },
    "python.client.timeline": {"Timeline": Timeline},
    "random": {"set_seed": hr.set_random_seed},
    "test": {
        "gpu_device_name": lambda: "/device:GPU:0" if is_gpu_available() else "",
        "is_built_with_cuda": lambda: importlib.util.find_spec("cupy") is not None,
    },
    "train": {"replica_device_setter": replica_device_setter},
}
