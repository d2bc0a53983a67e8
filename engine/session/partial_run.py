"""One execution that is completed over several calls."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from ...graph.operation import Operation
from ...graph.ops.constants import Placeholder
from ...graph.ops.state import ReadVariableOp, VarHandleOp
from ...graph.tensor import Tensor
from ...shape.dtypes import DType
from ...shape.errors import InvalidArgumentError
from ...shape.spec import Array
from ..plan.dependencies import is_variable, order_ops
from ..plan.tapes import Path
from ..runtime.executor import Executor


class PartialRun:
    """Each call is a run of its own, which is fed what the earlier ones computed and it still needs."""

    def __init__(self, fetches: Sequence[Tensor | Operation], feeds: Sequence[Tensor]) -> None:
        if not fetches:
            raise InvalidArgumentError(None, None, "a partial run needs at least one fetch")
        self._fetches = dict.fromkeys(fetches, False)  # whether each has been fetched
        self._feeds = dict.fromkeys(feeds, False)
        self._waiting = order_ops(fetches, {x for x in feeds if not is_variable(x)})
        self._dtypes: dict[tuple[Tensor, Path], DType] = {}
        self._done: set[Operation] = set()
        self._values: dict[
            Tensor, dict[Path, Array]
        ] = {}  # a tape has many parts, and any other one

    @property
    def is_finished(self) -> bool:
        return all(self._fetches.values()) and all(self._feeds.values())

    def step(
        self, executor: Executor, fetches: Sequence[Tensor | Operation], feeds: dict[Tensor, Array]
    ) -> list[Array]:
        """Returns the values of the tensors among `fetches`."""
        _check_new(fetches, self._fetches, "fetched")
        _check_new(list(feeds), self._feeds, "fed")
        values = self._values | {tensor: {(): value.copy()} for tensor, value in feeds.items()}
        running = self._to_run(fetches, values)
        waiting = {op: sources for op, sources in self._waiting.items() if op not in running}
        needed = dict.fromkeys(x for op in waiting for x in op.inputs if not is_variable(x))
        needed |= {
            x: None for x, is_done in self._fetches.items() if isinstance(x, Tensor) and not is_done
        }
        # A variable that is to be fetched is read now, before any write of this execution.
        kept = [
            x
            for x in needed
            if x in values or ((x.op in running or is_variable(x)) and x not in self._feeds)
        ]
        wanted: list[Tensor | Operation] = [*kept, *running]
        forms = {
            x: {path: self._dtypes.get((x, path), x.dtype) for path in values[x]} for x in values
        }
        plan = executor.plan(list(values), wanted, self._done, tapes=forms)
        places = [
            (x, path)
            for x, paths in zip(kept, plan.program.output_paths, strict=True)
            for path in paths
        ]
        results: dict[Tensor, dict[Path, Array]] = {x: {} for x in kept}
        try:
            arrays = plan.run([part for parts in values.values() for part in parts.values()])
            for (x, path), y, array in zip(places, plan.program.outputs, arrays, strict=True):
                results[x][path], self._dtypes[x, path] = array, plan.program.spec(y).dtype
        except BaseException:
            self._fetches, self._feeds = {}, {}  # it is over, since some of its ops have run
            raise
        finally:
            plan.close()
        self._waiting, self._values = waiting, results
        self._done.update(running)
        self._fetches.update(dict.fromkeys(fetches, True))
        self._feeds.update(dict.fromkeys(feeds, True))
        return [results[x][()].copy() for x in fetches if isinstance(x, Tensor)]

    def _to_run(
        self, fetches: Sequence[Tensor | Operation], values: Mapping[Tensor, Any]
    ) -> dict[Operation, None]:
        given = {x for x in (*values, *self._feeds) if not is_variable(x)}
        running = dict.fromkeys(order_ops(fetches, given, self._done))
        needs: list[Any] = [x for op in running for x in (*op.inputs, *op.control_inputs)]
        for element in [*fetches, *needs]:
            for tensor in element.outputs[:1] if isinstance(element, Operation) else [element]:
                is_needed = element is tensor or isinstance(tensor.op.primitive, Placeholder)
                if is_needed and tensor in self._feeds and tensor not in values:
                    problem = f"this fetch needs '{tensor.name}', which has not been fed yet"
                    raise tensor.op.error(InvalidArgumentError, problem)
        # Reads happen as soon as they can, so that they see no write but those they wait for.
        for op, sources in self._waiting.items():
            if (
                isinstance(op.primitive, ReadVariableOp)
                and not op.primitive.for_caller
                and all(
                    x in running or x in self._done or isinstance(x.primitive, VarHandleOp)
                    for x in sources
                )
            ):
                running[op] = None
        # A variable's own op is never done: each call plans it again.
        return {op: None for op in running if not isinstance(op.primitive, VarHandleOp)}


def _check_new(
    elements: Sequence[Tensor | Operation], declared: Mapping[Any, bool], verb: str
) -> None:
    for element in elements:
        if declared.get(element, True):
            why = (
                f"has been {verb} already"
                if element in declared
                else "was not declared in partial_run_setup"
            )
            raise InvalidArgumentError(None, None, f"'{element.name}' cannot be {verb}: it {why}")
