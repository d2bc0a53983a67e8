"""The wrappers of `nn.rnn_cell`, with the arguments that only old scripts pass."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import Any

import headrace as hr

from ...._src.graph import nest
from ...._src.graph.ops.random import mix
from ....nn import rnn_cell
from .._legacy import map_structure
from .wrappers import DeviceWrapper

__all__ = ["DeviceWrapper", "DropoutWrapper", "ResidualWrapper"]


class ResidualWrapper(rnn_cell.ResidualWrapper):
    def __init__(self, cell: Any, residual_fn: Any = None) -> None:
        super().__init__(cell)
        self._residual_fn = residual_fn or functools.partial(map_structure, hr.add)

    def __call__(self, inputs: Any, state: Any, scope: Any = None) -> Any:  # type: ignore[override]
        output, state = self.wrapped_cell(inputs, state, scope)
        return self._residual_fn(inputs, output), state


class DropoutWrapper(rnn_cell.DropoutWrapper):
    """With `variational_recurrent`, one mask serves every step and row of a run."""

    def __init__(
        self,
        cell: Any,
        input_keep_prob: Any = 1.0,
        output_keep_prob: Any = 1.0,
        state_keep_prob: Any = 1.0,
        variational_recurrent: bool = False,
        input_size: Any = None,
        dtype: Any = None,
        seed: int | None = None,
    ) -> None:
        super().__init__(cell, input_keep_prob, output_keep_prob, state_keep_prob, seed=seed)
        self._noise: dict[str, Any] = {}
        if not variational_recurrent:
            return
        if dtype is None or (input_size is None and not self._keeps_all("input")):
            raise ValueError("variational_recurrent needs dtype, and input_size if it drops inputs")

        def noise(size: Any) -> hr.Tensor:
            self._uses += 1
            shape = [1, *(size if isinstance(size, Iterable) else [size])]
            return hr.random_uniform(
                shape, dtype=dtype, seed=None if seed is None else mix(seed, self._uses)
            )

        sizes = {"input": input_size, "output": cell.output_size, "state": cell.state_size}
        self._noise = {
            where: nest.map_leaves(noise, size)
            for where, size in sizes.items()
            if not self._keeps_all(where)
        }

    def _keeps_all(self, where: str) -> bool:
        return isinstance(self._keep[where], int | float) and self._keep[where] == 1

    def _dropped(self, where: str, value: Any) -> Any:
        def masked(x: Any, noise: Any) -> Any:
            if isinstance(x, rnn_cell.LSTMStateTuple):
                return x._replace(h=masked(x.h, noise.h))
            if isinstance(x, list | tuple):
                return type(x)(map(masked, x, noise))
            return x / self._keep[where] * hr.floor(self._keep[where] + noise)

        return (
            masked(value, self._noise[where])
            if where in self._noise
            else super()._dropped(where, value)
        )
