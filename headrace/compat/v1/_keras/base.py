"""Keras's kind of layer, which owns its variables and knows nothing of variable scopes."""

from __future__ import annotations

import inspect
from typing import Any

import headrace as hr

from ...._src.graph import nest
from . import backend, initializers, regularizers


def _unique(stem: str) -> str:
    taken = hr.get_default_graph().outermost.get_collection_ref(_unique)
    count = taken.count(stem)
    taken.append(stem)
    return f"{stem}_{count}" if count else stem


class Layer(hr.layers.Layer):
    """Its `losses` and `updates` join no collection, so a script must use them itself."""

    def __init__(
        self,
        trainable: bool = True,
        name: str | None = None,
        dtype: Any = None,
        *,
        activity_regularizer: Any = None,
        input_shape: Any = None,
        input_dim: Any = None,
    ) -> None:
        hr.layers.Layer.__init__(
            self,
            trainable,
            name,
            dtype and hr.as_dtype(dtype),
            activity_regularizer=regularizers.get(activity_regularizer),
        )
        self.name = name or _unique(self.name)

    def __call__(self, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        inputs = nest.map_leaves(hr.convert_to_tensor, inputs)
        parameters = list(inspect.signature(self.call).parameters)
        if "training" in parameters[1 + len(args) :] and kwargs.get("training") is None:
            kwargs["training"] = backend.learning_phase()
        with hr.name_scope(self.name, values=nest.flatten(inputs)):
            if not self.built:
                first = nest.flatten(inputs)[0].dtype
                self.dtype = self.dtype or (first if first.is_floating else hr.float32)
                self.build(nest.map_leaves(lambda x: x.shape, inputs))
                self.built = True
            outputs = self.call(inputs, *args, **kwargs)
            if self.activity_regularizer:
                self.add_loss(
                    self.activity_regularizer(outputs)
                    / hr.cast(hr.shape(outputs)[0], outputs.dtype)
                )
            return outputs

    apply = __call__

    def call(self, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        return inputs

    def add_weight(
        self,
        name: str = "Variable",
        shape: Any = (),
        dtype: Any = None,
        initializer: Any = None,
        regularizer: Any = None,
        trainable: bool = True,
        constraint: Any = None,
    ) -> Any:
        dtype = hr.as_dtype(dtype or self.dtype or hr.float32)
        start = initializers.get(
            initializer or ("glorot_uniform" if dtype.is_floating else "zeros")
        )
        variable = hr.Variable(
            lambda: start([int(size) for size in shape], dtype=dtype),
            bool(trainable and self.trainable),
            name=name,
            dtype=dtype,
            constraint=constraint,
            use_resource=True,
        )
        self._weights.append(variable)
        if regularizer:
            with variable.graph.as_default(), hr.control_dependencies(None):
                self.add_loss(regularizers.get(regularizer)(variable))
        return variable

    add_variable = add_weight

    def add_loss(self, losses: Any) -> None:
        self.losses += nest.flatten(losses)

    def add_update(self, update: Any) -> None:
        if self.trainable:
            self.updates += nest.flatten(update)
