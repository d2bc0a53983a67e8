"""`load`: a program's inputs, weights, outputs and updates."""

from __future__ import annotations

import io
import itertools
import os
from collections.abc import Mapping
from typing import Any

from .._importing.building import Trainable, Weights, importing, valid_name
from .._importing.refusals import MALFORMED, REFUSED, Refusals, invalid, unsupported
from .._importing.sizes import sizes
from .._models.model import Signature
from .._src.graph import ops
from .._src.graph.graph import get_default_graph
from .._src.graph.operation import Operation
from .._src.graph.tensor import Tensor
from .._src.graph.variables import Variable
from .._src.shape import dtypes
from .._src.shape.errors import NotFoundError
from .._src.shape.extras import require
from .._src.shape.paths import as_path
from .._src.shape.spec import Array
from ._aliases import Cell, written_inputs
from ._archive import Stored, read_archive
from ._model import TorchModel
from ._nodes import Translator, unsupported_ops
from ._program import Name, Port, Program

_STORED = ("parameter", "buffer", "tensor_constant")


class _Importer:
    def __init__(
        self, program: Program, stored: Mapping[str, Stored], trainable: Trainable
    ) -> None:
        self._program, self._stored = program, stored
        self._refusals = Refusals(unsupported_ops(program.body))
        self._translator = Translator(self._refusals)
        ports = [port for port in program.inputs if port.kind in _STORED]
        if missing := [port.target for port in ports if port.target not in stored]:
            raise invalid("the PyTorch program", f"it has no values for '{missing[0]}'")
        names = [port.target for port in ports if port.kind == "parameter"]
        self._weights = Weights(trainable, names, "parameter")
        self._trained = {
            stored[name].place: name
            for name in names
            if self._weights.picks(name, stored[name].requires_grad)
        }
        self._cells: dict[Any, Cell] = {}  # by place, so that tied tensors have one
        self._first_reads: dict[Any, Tensor] = {}
        self._variables: dict[Any, Variable] = {}

    def inputs(self, given: Mapping[str, Any]) -> dict[str, Tensor]:
        names = [
            port.value.text
            for port in self._program.inputs
            if port.kind == "user_input" and isinstance(port.value, Name)
        ]
        if unknown := given.keys() - names:
            raise ValueError(f"the model has the inputs {names}, and no {sorted(unknown)[0]!r}")
        return {name: self._refusals.attempt(self._input, name, given.get(name)) for name in names}

    def _input(self, name: str, given: Any) -> Tensor:
        meta = self._program.body.metas.get(name)  # only a dynamic int has none
        dtype, dims = (meta.dtype, meta.dims) if meta else (dtypes.int64, ())
        if dtype is None:
            unsupported(f"the dtype of '{name}'")
        if min((size or 0 for size in dims), default=0) < 0:
            raise invalid("the PyTorch program", f"'{name}' has a negative size")
        if given is None:
            return ops.placeholder(dtype, dims, valid_name(name))
        return ops.ensure_shape(ops.convert_to_tensor(given, dtype), dims, valid_name(name))

    def convert(self, inputs: dict[str, Tensor]) -> TorchModel:
        program = self._program
        self._refuse_overlaps()
        self._check_ranges(inputs)
        names = written_inputs(program.body)
        written = [x for x in program.inputs if isinstance(x.value, Name) and x.value in names]
        written += [x for x in program.outputs if x.kind.endswith("_mutation")]
        places = {self._stored[x.target].place for x in written if x.target in self._stored}
        cells = [self._cell(port, inputs, places) for port in program.inputs]
        values = [cell.read() for cell in self._translator.body(program.body, cells)]
        results = []
        for port, value in zip(program.outputs, values, strict=True):
            if port.kind == "user_output":
                results.append(value)
            elif port.kind in ("buffer_mutation", "parameter_mutation"):
                self._cells[self._stored[port.target].place].write(value)
            elif port.kind != "user_input_mutation":
                self._refusals.add(f"an output of the kind {port.kind}")
        changed = [x for x, cell in self._cells.items() if cell.read() is not self._first_reads[x]]
        for place in changed:
            if place in self._trained or place not in self._variables:
                name = next(name for name, x in self._stored.items() if x.place == place)
                self._refusals.add(f"a write in place to '{name}'")
        self._refusals.check()
        named = dict(zip(program.output_names, results, strict=True))
        outputs = _after([*self._translator.checks, *map(self._update, changed)], named)
        ports = [port for port in program.inputs if port.kind in _STORED]
        stored = {port.target: self._stored[port.target] for port in ports}
        return TorchModel(
            get_default_graph(),
            Signature(inputs, outputs),
            {k: self._variables[x.place] for k, x in stored.items() if x.place in self._variables},
            {port.target: stored[port.target].value for port in ports if port.is_saved},
        )

    def _refuse_overlaps(self) -> None:
        """Parameters that are different views of the same memory would be trained apart."""
        spans = sorted(
            (x.storage, x.span.start, x.span.stop, name)
            for name in self._trained.values()
            for x in [self._stored[name]]
        )
        for (storage, _, stop, first), (other, start, _, second) in itertools.pairwise(spans):
            if storage == other and start < stop:
                self._refusals.add(f"'{first}' and '{second}' as trainable, since they overlap")

    def _check_ranges(self, inputs: Mapping[str, Tensor]) -> None:
        """The program may have left out what its module does at other sizes."""
        for name, x in inputs.items():
            meta = self._program.body.metas.get(name)
            for axis, symbol in enumerate(meta.symbols if meta and x is not REFUSED else ()):
                least, most = self._program.ranges.get(symbol or "", (None, None))
                # PyTorch says 2 for any dynamic axis, and lets 0 and 1 through.
                least, most = least if least and least > 2 else 0, most or dtypes.int64.max
                if least or most < dtypes.int64.max:
                    size = ops.convert_to_tensor(sizes(x)[axis], dtypes.int64)
                    message = (
                        f"axis {axis} of '{name}' was exported for sizes {least} to {most}, not"
                    )
                    check = ops.Assert((size >= least) & (size <= most), [message, size])
                    self._translator.checks.append(check)

    def _cell(self, port: Port, inputs: Mapping[str, Tensor], written: set[Any]) -> Cell:
        if port.kind in ("user_input", "constant_input"):
            return Cell(inputs[port.value.text] if isinstance(port.value, Name) else port.value)
        if port.kind not in _STORED:
            self._refusals.add(f"an input of the kind {port.kind}")
            return Cell(REFUSED)
        value, place = self._stored[port.target].value, self._stored[port.target].place
        if place not in self._cells:
            weight: Tensor | Variable
            if place in written and place not in self._trained:
                weight = Variable(lambda: ops.constant(value), False, name=valid_name(port.target))
            else:
                weight = self._weights.make(port.target, value, place in self._trained)
            if isinstance(weight, Variable):
                self._variables[place] = weight
            self._first_reads[place] = ops.convert_to_tensor(weight)
            self._cells[place] = Cell(self._first_reads[place])
        return self._cells[place]

    def _update(self, place: Any) -> Operation:
        with get_default_graph().control_dependencies([self._first_reads[place]]):
            update: Operation = self._variables[place].assign(
                self._cells[place].read(), read_value=False
            )
        return update


def _after(effects: list[Operation], results: Mapping[str, Any]) -> dict[str, Tensor]:
    """The outputs, such that whatever needs one, or a gradient through one, also has the effects."""
    outputs = {}
    done = [ops.group(effects, name="updates")] if effects else []
    for name, y in results.items():
        if y is None:
            continue
        y = ops.convert_to_tensor(y)
        with get_default_graph().control_dependencies(done):
            if done and y.dtype.is_floating:
                # A gradient may not need the output's value, but it needs the other factor's.
                y = y * ops.identity(ops.ones([], y.dtype))
            outputs[name] = ops.identity(y, valid_name(name))
    if not outputs:
        raise ValueError("it has no outputs")
    return outputs


def _read(source: Any) -> tuple[Program, dict[str, Stored]]:
    if isinstance(source, str | os.PathLike):
        if not (path := as_path(source)).is_file():
            raise NotFoundError(None, None, f"there is no file {path}")
        with path.open("rb") as file:
            return read_archive(file, str(path))
    if isinstance(source, bytes):
        return read_archive(io.BytesIO(source), "the data")
    if not hasattr(source, "graph_signature"):
        wanted = "what torch.export.export(module, example_inputs) returns, or its .pt2 file"
        raise TypeError(f"expected {wanted}, but got a {type(source).__name__}")
    saved = io.BytesIO()
    require("torch", "torch", "loading a live program").export.save(source, saved)
    return read_archive(saved, "the program")


def load(
    program_or_path: Any,
    trainable: Trainable = False,
    *,
    inputs: Mapping[str, Tensor | Array] | None = None,
    name: str | None = None,
) -> TorchModel:
    """Add what `torch.export.export` returns, or its `.pt2` file or bytes, to the default graph.

    Parameters become constants, or variables if they are `trainable`: True for those that require a
    gradient, a list of names, or a function of a name. `inputs` gives tensors or values to use for
    placeholders. Buffers that `forward` changes are updated by each run that needs an output.
    """
    program, stored = _read(program_or_path)
    with importing(name):
        importer = _Importer(program, stored, trainable)
        fed = importer.inputs(inputs or {})
        try:
            return importer.convert(fed)
        except MALFORMED as error:
            raise invalid("the PyTorch program", error) from None
