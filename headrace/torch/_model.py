"""A model that came from PyTorch, and can hand its weights back."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from .._models.model import DEFAULT_SIGNATURE, Model, Signature
from .._src.engine.session.session import Session
from .._src.graph.graph import Graph
from .._src.graph.variables import Variable
from .._src.shape.extras import require
from .._src.shape.spec import Array


class TorchModel(Model):
    """What `load` returns. `named_variables` has its variables under all their names in PyTorch."""

    def __init__(
        self,
        graph: Graph,
        signature: Signature,
        named_variables: Mapping[str, Variable],
        state: Mapping[str, Array],
    ) -> None:
        variables = list(dict.fromkeys(named_variables.values()))
        super().__init__(graph, {DEFAULT_SIGNATURE: signature}, variables)
        self.named_variables, self._state = dict(named_variables), dict(state)

    def state_arrays(self, session: Session) -> dict[str, Array]:
        """The parameters and persistent buffers as they are in `session`, as NumPy arrays."""
        live = {name: x for name, x in self.named_variables.items() if name in self._state}
        values = self._state | (session.run(live) if live else {})
        return {name: np.array(value, order="C") for name, value in values.items()}

    def state_dict(self, session: Session) -> dict[str, Any]:
        """`state_arrays` as PyTorch's tensors, for `module.load_state_dict`."""
        torch = require("torch", "torch", "making a state_dict")

        def tensor(value: Array) -> Any:
            if value.dtype.name == "bfloat16":  # which PyTorch does not take from NumPy
                return torch.from_numpy(value.view(np.int16)).view(torch.bfloat16)
            return torch.from_numpy(value)

        return {name: tensor(value) for name, value in self.state_arrays(session).items()}
