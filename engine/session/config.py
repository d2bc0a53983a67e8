"""TensorFlow's session options. Those that cannot change a result are accepted as hints."""

from __future__ import annotations

from dataclasses import dataclass, field


@dataclass(slots=True)
class GPUOptions:
    """`visible_device_list` picks the GPU. Memory is always taken as it is needed."""

    allow_growth: bool = False
    per_process_gpu_memory_fraction: float = 0.0
    allocator_type: str = ""
    visible_device_list: str = ""


@dataclass(slots=True)
class OptimizerOptions:
    global_jit_level: int = 0
    opt_level: int = 0

    DEFAULT, OFF, ON_1, ON_2, L1, L0 = 0, -1, 1, 2, 0, -1


@dataclass(slots=True)
class GraphOptions:
    optimizer_options: OptimizerOptions = field(default_factory=OptimizerOptions)


@dataclass(slots=True, kw_only=True)
class ConfigProto:
    """`device_count={"GPU": 0}` chooses the CPU, and `intra_op_parallelism_threads` limits its threads."""

    allow_soft_placement: bool = False
    log_device_placement: bool = False
    device_count: dict[str, int] = field(default_factory=dict)
    intra_op_parallelism_threads: int = 0
    inter_op_parallelism_threads: int = 0
    gpu_options: GPUOptions = field(default_factory=GPUOptions)
    graph_options: GraphOptions = field(default_factory=GraphOptions)


@dataclass(slots=True)
class RunOptions:
    """Accepted and unused. `Session.profile` times a step."""

    trace_level: int = 0
    report_tensor_allocations_upon_oom: bool = False

    NO_TRACE, SOFTWARE_TRACE, HARDWARE_TRACE, FULL_TRACE = range(4)


class RunMetadata:
    """Accepted, and left empty."""


@dataclass(frozen=True, slots=True)
class DeviceAttributes:
    """A device, by TensorFlow's name for it."""

    name: str
    device_type: str
