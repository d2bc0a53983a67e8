"""headrace as an `onnx.backend.base.Backend`. The module itself serves as one too."""

from __future__ import annotations

import functools
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.backend import base

from .._importing.refusals import NotStatic
from .._models.model import Model
from .._src.engine.cuda.gpu import count_gpus
from .._src.engine.session.session import Session
from .._src.graph.graph import Graph
from .._src.graph.ops.constants import Placeholder
from .._src.shape.dtypes import as_dtype
from .._src.shape.errors import UnimplementedError
from .._src.shape.spec import Array, Spec
from ._files import CODES, Source, read_model
from ._import import Importer, fed_inputs, spec_of

__all__ = [
    "Backend",
    "BackendRep",
    "is_compatible",
    "prepare",
    "run_model",
    "run_node",
    "supports_device",
]


class BackendRep(base.BackendRep):  # type: ignore[misc]
    """A prepared model. Where an input decides a rank or an axis, it is imported anew for each value."""

    def __init__(self, model: Source, **options: Any) -> None:
        self._model, self._path = read_model(model)
        self._options = options
        self._inputs = {x.name: x for x in fed_inputs(self._model.graph)}
        self._names = [y.name for y in self._model.graph.output]
        self._outputs = base.namedtupledict("Outputs", self._names)
        self._fixed: list[str] | None = None  # None: even the inputs' shapes are left open
        self._imported = functools.lru_cache(16)(self._import)
        try:
            self._imported(())
        except NotStatic:
            self._fixed = []

    def _import(self, known: Sequence[tuple[str, Any, Hashable]]) -> tuple[Model, Session]:
        given: dict[str, Any] = {}
        with Graph().as_default() as graph:
            for name, shape, data in known:
                spec = spec_of(self._inputs[name]).with_shape(shape)
                given[name] = spec if data is None else _thawed(data, spec).reshape(shape)
            try:
                model = Importer(self._model, self._path, False).convert(given)
            except NotStatic as error:
                # The placeholders come first in the graph, in the order of the inputs.
                fed = [name for name in self._inputs if isinstance(given.get(name), Spec | None)]
                holders = [
                    op for op in graph.get_operations() if isinstance(op.primitive, Placeholder)
                ]
                sources = {name for x in error.tensors for name in _sources(x)}
                error.inputs = [
                    name for name, op in zip(fed, holders, strict=False) if op.name in sources
                ]
                raise
        return model, model.session(**self._options)

    def _specialised(self, values: Mapping[str, Array]) -> tuple[Model, Session]:
        while self._fixed is not None:
            known = [
                (name, x.shape, _frozen(x) if name in self._fixed else None)
                for name, x in values.items()
            ]
            try:
                return self._imported(tuple(known))
            except NotStatic as error:
                if not error.inputs:
                    raise
                self._fixed += error.inputs
        return self._imported(())

    def run(self, inputs: Any, **kwargs: Any) -> Any:
        """`inputs` is a list in the model's order, a dict, or one array."""
        if not isinstance(inputs, Mapping):
            inputs = [inputs] if isinstance(inputs, np.ndarray) else list(inputs)
            inputs = dict(zip(self._inputs, inputs, strict=False)) | dict(
                enumerate(inputs[len(self._inputs) :])
            )
        if inputs.keys() != self._inputs.keys():
            raise ValueError(f"the model takes the {len(self._inputs)} inputs {list(self._inputs)}")
        values = {name: _array(inputs[name], x) for name, x in self._inputs.items()}
        model, session = self._specialised(values)
        found = model.run(
            {name: x for name, x in values.items() if name not in (self._fixed or ())}, session
        )
        return self._outputs(*[_result(found[name]) for name in self._names])


def _array(value: Any, declared: onnx.ValueInfoProto) -> Array:
    value = onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value
    return np.asarray(value, spec_of(declared).dtype.numpy)


def _frozen(x: Array) -> Hashable:
    return tuple(x.flat) if x.dtype == object else bytes(x.tobytes())


def _thawed(data: Any, spec: Spec) -> Array:
    read: Any = np.array if isinstance(data, tuple) else np.frombuffer
    return read(data, spec.dtype.numpy)


def _result(value: Any) -> Array:
    """ONNX's strings are `str`, where headrace's are `bytes`."""
    if not isinstance(value, bytes) and np.asarray(value).dtype != object:
        return np.asarray(value)
    strings = np.asarray(value, object)
    return np.array([x.decode() for x in strings.flat], object).reshape(strings.shape)


def _sources(tensor: Any) -> set[str]:
    """The ops of the outermost graph that a tensor comes from, other than by way of a known value."""
    found: set[str] = set()
    pending, seen = [tensor], {tensor}
    for x in pending:
        if x.spec.constant is None:
            found.update([] if x.graph.outer else [x.op.name])
            outside = getattr(x.graph, "_origins", {}).get(x)
            pending += (fresh := {*x.op.inputs, outside or x} - seen)
            seen |= fresh
    return found


class Backend(base.Backend):  # type: ignore[misc]
    """Further keywords of `prepare` are those of `Session`."""

    @classmethod
    def supports_device(cls, device: str) -> bool:
        """Whether this machine has `device`: "CPU", "CUDA" or "CUDA:N"."""
        kind, _, number = device.upper().partition(":")
        return kind == "CPU" or (kind == "CUDA" and int(number or 0) < count_gpus(required=False))

    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        """Whether the device is there and every op of the model is supported."""
        try:
            cls.prepare(model)
        except UnimplementedError:
            return False
        return cls.supports_device(device)

    @classmethod
    def prepare(cls, model: Source, device: str = "CPU", **kwargs: Any) -> BackendRep:
        """Import the model, to run it many times."""
        for tolerance in ("rtol", "atol"):  # ONNX's test runner passes these along
            kwargs.pop(tolerance, None)
        return BackendRep(model, device=device.lower(), **kwargs)

    @classmethod
    def run_model(cls, model: Source, inputs: Any, device: str = "CPU", **kwargs: Any) -> Any:
        """Import the model and run it once."""
        return cls.prepare(model, device, **kwargs).run(inputs)

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Any = None,
        **kwargs: Any,
    ) -> Any:
        """Run one node, at `opset_version` or else the newest."""
        values = dict(zip(filter(None, node.input), map(np.asarray, inputs), strict=True))
        graph = onnx.helper.make_graph(
            [node],
            "node",
            [
                onnx.helper.make_tensor_value_info(name, CODES[as_dtype(x.dtype)], x.shape)
                for name, x in values.items()
            ],
            [onnx.ValueInfoProto(name=name) for name in node.output if name],
        )
        opset = onnx.helper.make_opsetid(
            "", kwargs.pop("opset_version", onnx.defs.onnx_opset_version())
        )
        return cls.prepare(
            onnx.helper.make_model(graph, opset_imports=[opset]), device, **kwargs
        ).run(values)


is_compatible, prepare, supports_device = (
    Backend.is_compatible,
    Backend.prepare,
    Backend.supports_device,
)
run_model, run_node = Backend.run_model, Backend.run_node
