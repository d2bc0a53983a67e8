"""Session options, with the fields that only TensorFlow acts on."""

from __future__ import annotations

import dataclasses
from types import SimpleNamespace
from typing import Any

from ..._src.engine.session import config

__all__ = ["ConfigProto", "GPUOptions", "GraphOptions", "OptimizerOptions"]


class _Hints(SimpleNamespace):
    """A message of options, none of which changes a result."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return vars(self).setdefault(name, _Hints())


def _with_hints(base: type, hints: str, **messages: Any) -> Any:
    """`base` with more fields. A name that TensorFlow lacks too is still an error."""
    fields = [(name, Any, dataclasses.field(default=0)) for name in hints.split()]
    fields += [
        (name, Any, dataclasses.field(default_factory=kind)) for name, kind in messages.items()
    ]
    kind = dataclasses.make_dataclass(
        base.__name__, fields, bases=(base,), slots=True, kw_only=True
    )
    kind.__module__ = __name__  # for pickle
    return kind


GPUOptions = _with_hints(
    config.GPUOptions,
    "deferred_deletion_bytes force_gpu_compatible polling_active_delay_usecs polling_inactive_delay_msecs",
    experimental=_Hints,
)
OptimizerOptions = _with_hints(
    config.OptimizerOptions,
    """do_common_subexpression_elimination do_constant_folding do_function_inlining
    max_folded_constant_in_bytes""",
)
GraphOptions = _with_hints(
    config.GraphOptions,
    """build_cost_model build_cost_model_after enable_recv_scheduling infer_shapes place_pruned_graph
    timeline_step""",
    optimizer_options=OptimizerOptions,
    rewrite_options=_Hints,
)
ConfigProto = _with_hints(
    config.ConfigProto,
    "isolate_session_state operation_timeout_in_ms placement_period use_per_session_threads",
    device_filters=list,
    experimental=_Hints,
    gpu_options=GPUOptions,
    graph_options=GraphOptions,
)
