"""`Layer`: an object that makes its variables when it is first called, and then shares them."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

from . import nest, ops
from .graph import GraphKeys
from .tensor import Symbolic, Tensor
from .variable_scopes import VariableScope, get_variable, variable_scope
from .variables import Variable


class Layer:
    """A subclass writes `call`, and `build` if it has variables. These get TensorFlow's names."""

    def __init__(
        self,
        trainable: bool = True,
        name: str | None = None,
        dtype: Any = None,
        *,
        activity_regularizer: Callable[[Tensor], Tensor] | None = None,
        _reuse: Any = None,
        _scope: str | VariableScope | None = None,
    ) -> None:
        words = re.sub(r"(?<=.)(?=[A-Z][a-z0-9])|(?<=[a-z])(?=[A-Z])", "_", type(self).__name__)
        self.name = name or words.lower()
        self.trainable, self.dtype, self.built = trainable, dtype, False
        self.activity_regularizer = activity_regularizer
        self.updates: list[Any] = []
        self.losses: list[Tensor] = []
        self._weights: list[Variable] = []
        self._reuse, self._scope = _reuse, _scope

    def build(self, input_shape: Any) -> None:
        """Make the variables, with `add_weight`."""

    def call(self, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError

    def __call__(self, inputs: Any, *args: Any, scope: Any = None, **kwargs: Any) -> Any:
        if not any(isinstance(leaf, Symbolic) for leaf in nest.flatten(inputs)):
            inputs = ops.convert_to_tensor(inputs)
        inputs = nest.map_leaves(ops.convert_to_tensor, inputs)
        wanted = self._scope or scope or (self.name if self._reuse else None)
        with variable_scope(
            wanted, self.name, [inputs], reuse=self._reuse or self.built
        ) as self._scope:
            if not self.built:
                self.dtype = self.dtype or nest.flatten(inputs)[0].dtype
                self.build(nest.map_leaves(lambda x: x.shape, inputs))
            outputs = self.call(inputs, *args, **kwargs)
            self.built = True
            if self.activity_regularizer:
                batch = ops.cast(ops.shape(outputs)[0], outputs.dtype)
                self.losses.append(self.activity_regularizer(outputs) / batch)
                outputs.graph.add_to_collection(GraphKeys.REGULARIZATION_LOSSES, self.losses[-1])
                outputs.graph._track(self.losses)
            return outputs

    apply = __call__

    def add_weight(
        self,
        name: str,
        shape: Any,
        dtype: Any = None,
        initializer: Any = None,
        regularizer: Any = None,
        trainable: bool = True,
        constraint: Any = None,
    ) -> Any:
        """`get_variable` in this layer's scope."""
        penalties = ops.graph_of([]).get_collection_ref(GraphKeys.REGULARIZATION_LOSSES)
        count, is_trained = len(penalties), bool(trainable and self.trainable)
        self._weights.append(
            get_variable(
                name,
                shape,
                dtype or self.dtype,
                initializer,
                regularizer,
                is_trained,
                constraint=constraint,
            )
        )
        self.losses += penalties[count:]
        return self._weights[-1]

    add_variable = add_weight

    def add_update(self, update: Any) -> None:
        """Leave an op in `GraphKeys.UPDATE_OPS`, for the training step to wait for, if the layer trains."""
        if self.trainable:
            self.updates.append(update)
            update.graph.add_to_collection(GraphKeys.UPDATE_OPS, update)
            update.graph._track(self.updates)

    @property
    def scope_name(self) -> str:
        if not isinstance(self._scope, VariableScope):
            raise ValueError(f"the layer '{self.name}' has no scope until it is called")
        return self._scope.name

    @property
    def weights(self) -> list[Variable]:
        inner = [x for x in nest.flatten(list(vars(self).values())) if isinstance(x, Layer)]
        return list(dict.fromkeys([*self._weights, *[w for layer in inner for w in layer.weights]]))

    @property
    def trainable_weights(self) -> list[Variable]:
        return [weight for weight in self.weights if weight.trainable]

    @property
    def non_trainable_weights(self) -> list[Variable]:
        return [weight for weight in self.weights if not weight.trainable]

    variables, trainable_variables, non_trainable_variables = (
        weights,
        trainable_weights,
        non_trainable_weights,
    )
