"""The parts of `contrib` for training: hyperparameters and SciPy's optimizers."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import numpy as np

import headrace as hr

from ..._src.engine.session.snapshot import write_state
from ..._src.shape.extras import require

_ASSIGNMENT = re.compile(r"\s*(\w+)\s*=\s*(?:\[([^\]]*)\]|([^,\[]*))\s*(?:,|$)")
_TRUTHS = {"true": True, "1": True, "false": False, "0": False}


class HParams:
    """Named settings, each of which keeps the type of its first value."""

    def __init__(self, **values: Any) -> None:
        vars(self).update(values)

    def values(self) -> dict[str, Any]:
        return dict(vars(self))

    def get(self, key: str, default: Any = None) -> Any:
        return vars(self).get(key, default)

    def __contains__(self, key: str) -> bool:
        return key in vars(self)

    def __repr__(self) -> str:
        return f"HParams({sorted(vars(self).items())})"

    def add_hparam(self, name: str, value: Any) -> None:
        if hasattr(self, name):
            raise ValueError(f"the hyperparameter name {name!r} is taken")
        setattr(self, name, value)

    def del_hparam(self, name: str) -> None:
        vars(self).pop(name, None)

    def _kind(self, name: str) -> Any:
        if name not in self:
            raise ValueError(
                f"there is no hyperparameter {name!r}; there are {', '.join(vars(self))}"
            )
        old = getattr(self, name)
        return type(old[0] if isinstance(old, list | tuple) and old else old)

    def set_hparam(self, name: str, value: Any) -> None:
        kind, is_list = self._kind(name), isinstance(value, list | tuple)
        items = list(value) if is_list else [value]
        if kind in (bool, int, float, str):
            fits = all(
                type(x) is kind or (kind is float and type(x) is int) or isinstance(x, np.number)
                for x in items
            )
            if not fits or is_list != isinstance(getattr(self, name), list | tuple):
                raise ValueError(
                    f"{name} is {getattr(self, name)!r}, so it cannot become {value!r}"
                )
            items = list(map(kind, items))
        setattr(self, name, items if is_list else items[0])

    def override_from_dict(self, values_dict: Mapping[str, Any]) -> Self:
        for name, value in values_dict.items():
            self.set_hparam(name, value)
        return self

    def parse(self, values: str) -> Self:
        """Override from text such as "rate=0.3,sizes=[1,2]"."""
        position = 0
        while values[position:].strip():
            match = _ASSIGNMENT.match(values, position)
            if not match:
                raise ValueError(f"expected name=value, but got {values[position:]!r}")
            kind, position = self._kind(match[1]), match.end()
            texts = [
                text.strip() for text in (match[3] if match[2] is None else match[2]).split(",")
            ]
            try:
                items = [_TRUTHS[text.lower()] if kind is bool else kind(text) for text in texts]
            except (KeyError, TypeError, ValueError):
                raise ValueError(f"{match[1]} needs a {kind.__name__}, but got {texts}") from None
            self.set_hparam(match[1], items[0] if match[2] is None else items)
        return self

    def parse_json(self, values_json: str) -> Self:
        return self.override_from_dict(json.loads(values_json))

    def to_json(self, **options: Any) -> str:
        return json.dumps(vars(self), **options)


class ScipyOptimizerInterface:
    """Minimises a loss with `scipy.optimize.minimize`, by default L-BFGS-B, which gets the other options."""

    def __init__(
        self,
        loss: Any,
        var_list: Any = None,
        *,
        var_to_bounds: Mapping[Any, Any] | None = None,
        **optimizer_kwargs: Any,
    ) -> None:
        self._loss, self.optimizer_kwargs = loss, optimizer_kwargs
        self._variables: list[Any] = list(
            hr.trainable_variables() if var_list is None else var_list
        )
        slopes = hr.gradients(loss, self._variables, unconnected_gradients="zero")
        self._gradient = hr.concat([hr.reshape(slope, [-1]) for slope in slopes], 0)
        self._bounds = var_to_bounds and [
            pair
            for x in self._variables
            for pair in zip(
                *[
                    np.broadcast_to(limit, x.shape).flat
                    for limit in var_to_bounds.get(x, (-np.inf, np.inf))
                ],
                strict=True,
            )
        ]

    def minimize(
        self,
        session: Any = None,
        feed_dict: Any = None,
        fetches: Sequence[Any] | None = None,
        step_callback: Callable[..., Any] | None = None,
        loss_callback: Callable[..., Any] | None = None,
    ) -> None:
        """Leaves the best values in the variables. `loss_callback` gets `fetches` at each evaluation."""
        optimize = require("scipy.optimize", "tf1", "ScipyOptimizerInterface")
        session = session or hr.get_default_session()
        values = session.run(self._variables)
        ends = np.cumsum([np.size(value) for value in values])[:-1]

        def load(packed: Any) -> None:
            parts = zip(self._variables, np.split(packed, ends), strict=True)
            write_state(
                session, [(x, part.reshape(x.dims).astype(x.dtype.numpy)) for x, part in parts], {}
            )

        def evaluate(packed: Any) -> tuple[float, Any]:
            load(packed)
            loss, gradient, *fetched = session.run(
                [self._loss, self._gradient, *(fetches or ())], feed_dict
            )
            if loss_callback:
                loss_callback(*fetched)
            return float(np.sum(loss)), gradient.astype(np.float64)

        start = np.concatenate([np.ravel(value) for value in values]).astype(np.float64)
        options = {"method": "L-BFGS-B", **self.optimizer_kwargs}
        load(
            optimize.minimize(
                evaluate,
                start,
                jac=True,
                bounds=self._bounds or None,
                callback=step_callback,
                **options,
            ).x
        )
