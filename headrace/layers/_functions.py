"""Making the function form of a layer."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from inspect import Parameter
from typing import Any

from .._src.graph.layer import Layer
from .._src.graph.tensor import Tensor


def as_function(kind: type[Layer], name: str) -> Callable[..., Tensor]:
    """It takes `inputs`, the class's arguments, `training` if the layer does, and `reuse`."""

    def parameter(name: str, default: Any = Parameter.empty) -> Parameter:
        return Parameter(name, Parameter.POSITIONAL_OR_KEYWORD, default=default)

    own = [x for x in inspect.signature(kind).parameters.values() if not x.name.startswith("_")]
    if "training" in inspect.signature(kind.call).parameters:
        names = [x.name for x in own]
        own.insert(
            names.index("trainable" if "trainable" in names else "name"),
            parameter("training", False),
        )
    at = [x.name for x in own].index("name") + 1
    signature = inspect.Signature(
        [parameter("inputs"), *own[:at], parameter("reuse", None), *own[at:]]
    )

    def function(*args: Any, **kwargs: Any) -> Tensor:
        try:
            options = signature.bind(*args, **kwargs).arguments
        except TypeError as error:
            raise TypeError(f"layers.{name}() {error}") from None
        inputs, reuse = options.pop("inputs"), options.pop("reuse", None)
        mode = {"training": options.pop("training")} if "training" in options else {}
        layer = kind(**options)
        layer._reuse, layer._scope = reuse, options.get("name")
        result: Tensor = layer(inputs, **mode)
        return result

    function.__name__ = function.__qualname__ = name
    function.__doc__, function.__signature__ = kind.__doc__, signature  # type: ignore[attr-defined]
    return function
