"""Functions that only old scripts call."""

from __future__ import annotations

import logging
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, NoReturn

import headrace as hr

from ..._src.engine.cuda.gpu import count_gpus
from ..._src.graph import nest
from ..._src.shape.tensor_shape import UnknownDimension

_wants_v1_shapes = False


def disable_v2_behavior() -> None:
    """An unknown size of a shape has a `.value`. All else is as in TensorFlow 1 already."""
    global _wants_v1_shapes
    _wants_v1_shapes, hr.TensorShape.unknown_size = True, UnknownDimension()


def enable_v2_tensorshape() -> None:
    """An unknown size of a shape is None itself."""
    hr.TensorShape.unknown_size = None


def disable_eager_execution() -> None:
    """A script that calls only this was written for TensorFlow 2's shapes and variables."""
    if not _wants_v1_shapes:
        enable_v2_tensorshape()
        enable_resource_variables()


def enable_resource_variables() -> None:
    hr.Variable._uses_resource_by_default = True


def disable_resource_variables() -> None:
    """New variables are TensorFlow 1's older kind, as under `headrace run`."""
    hr.Variable._uses_resource_by_default = False


def enable_eager_execution(*args: Any, **kwargs: Any) -> NoReturn:
    raise NotImplementedError("headrace runs graphs only, and has no eager execution")


def executing_eagerly() -> bool:
    return False


def changes_nothing(*args: Any, **kwargs: Any) -> None:
    """A switch between two of TensorFlow's implementations, of which headrace has one."""


def caster(dtype: hr.DType) -> Callable[..., hr.Tensor]:
    return lambda x, name=None: hr.cast(x, dtype, name)


def is_gpu_available(cuda_only: bool = False, min_cuda_compute_capability: Any = None) -> bool:
    return count_gpus(required=False) > 0


def list_local_devices() -> list[SimpleNamespace]:
    kinds = [("CPU", 0), *[("GPU", n) for n in range(count_gpus(required=False))]]
    return [SimpleNamespace(name=f"/device:{kind}:{n}", device_type=kind) for kind, n in kinds]


def fused_batch_norm(
    x: Any,
    scale: Any,
    offset: Any,
    mean: Any = None,
    variance: Any = None,
    epsilon: float = 0.001,
    data_format: str = "NHWC",
    is_training: bool = True,
    name: str | None = None,
) -> tuple[hr.Tensor, hr.Tensor, hr.Tensor]:
    """The result, the mean and the variance, which in training has Bessel's correction."""
    with hr.name_scope(name, "FusedBatchNorm"):
        axis = {"NHWC": 3, "NCHW": 1}[data_format]
        x = hr.convert_to_tensor(x)
        dtype, reported = x.dtype, variance
        if dtype.size == 2 and getattr(scale, "dtype", None) != dtype:  # with float32 parameters
            x = hr.cast(x, hr.float32)
        if is_training:
            mean, variance = hr.nn.moments(x, [n for n in range(4) if n != axis])
            count = hr.cast(hr.size(x) // hr.size(mean), mean.dtype)
            reported = variance * count / hr.maximum(count - 1, 1)
        spread = [-1 if n == axis else 1 for n in range(4)]
        m, v, beta, gamma = (
            hr.reshape(vector, spread) for vector in (mean, variance, offset, scale)
        )
        y = hr.nn.batch_normalization(x, m, v, beta, gamma, max(epsilon, 1.001e-5))
        return hr.cast(y, dtype), hr.identity(mean), hr.identity(reported)


def uniform_unit_scaling_initializer(
    factor: float = 1.0, seed: int | None = None, dtype: Any = hr.float32
) -> Any:
    """Uniform, with variance factor**2 / fan_in."""
    return hr.variance_scaling_initializer(factor**2, "fan_in", "uniform", seed, dtype)


def flatten(structure: Any) -> list[Any]:
    """The leaves, with those of a dict in the order of its sorted keys."""
    if isinstance(structure, dict):
        structure = [structure[key] for key in sorted(structure)]
    if not isinstance(structure, list | tuple):
        return [structure]
    return [leaf for item in structure for leaf in flatten(item)]


def map_structure(func: Callable[..., Any], *structure: Any) -> Any:
    leaves = [nest.flatten_like(structure[0], tree) for tree in structure]
    return nest.rebuild(structure[0], map(func, *leaves))


def get_logger() -> logging.Logger:
    return logging.getLogger("tensorflow")


def logging_members() -> dict[str, Any]:
    logger = get_logger()
    if not logger.handlers:
        logger.addHandler(handler := logging.StreamHandler())
        handler.setFormatter(logging.Formatter(logging.BASIC_FORMAT))
        logger.propagate = False
    return {
        **{name: getattr(logging, name) for name in ("DEBUG", "INFO", "WARN", "ERROR", "FATAL")},
        **{name: getattr(logger, name) for name in ("debug", "info", "warning", "error", "log")},
        "warn": logger.warning,
        "fatal": logger.critical,
        "set_verbosity": logger.setLevel,
        "get_verbosity": logger.getEffectiveLevel,
    }
