"""A seeded share of the random programs that `make fuzz` runs at length."""

import dataclasses
import itertools

import pytest

import headrace as hr
from headrace._src.graph.ops import pointwise
from headrace._src.graph.primitive import EXAMPLES
from headrace._src.shape import dtypes
from tests import fuzz
from tests.fuzz.programs import Program, steps_of

BATCH = 20


def batches(backend, quick, full):
    return [
        pytest.param(backend, n, marks=[pytest.mark.slow] if n >= quick else [])
        for n in range(full)
    ]


@pytest.mark.parametrize(
    ("name", "batch"),
    [*batches("native", 4, 20), *batches("cuda-ops", 2, 6), *batches("cuda", 2, 6)],
)
def test_a_back_end_agrees_with_numpy(name, batch, gpu):
    first = 500_000 + batch * BATCH
    assert fuzz.failures(range(first, first + BATCH), name) == []


@pytest.mark.slow
def test_the_programs_use_every_op_and_dtype(graph):
    for seed in range(2400):
        Program(steps_of(seed))
    ops = graph.get_operations()
    assert {y.dtype for op in ops for y in op.outputs} >= set(dtypes.ALL)
    used = {op.type for op in ops} | {
        op.primitive.update.type for op in ops if getattr(op.primitive, "update", None)
    }
    assert used >= {"If", "While"} and graph.functions
    assert {primitive.type for primitive, _ in EXAMPLES} - used == set()


def test_a_planted_fault_is_found_and_shrunk_to_its_step(monkeypatch):
    def ends_in_a_function(seed):
        with hr.Graph().as_default():
            program = Program(steps_of(seed))
        y = program.pool[-1]
        is_smooth = len(program.log) > 2 and program.log[-1].startswith("smooth:")
        is_visible = y.rounding < 1e-6 and all(y.shape)
        return is_smooth and is_visible and y.tensor.op.type in planted

    planted = {x.type: x for x in (pointwise.TANH, pointwise.SIN, pointwise.ERF, pointwise.SIGMOID)}
    seed = next(filter(ends_in_a_function, itertools.count()))
    for row in planted.values():
        wrong = dataclasses.replace(row.function, code=pointwise.COS.function.code)
        monkeypatch.setattr(row, "function", wrong)
    (report,) = fuzz.failures([seed], "native")
    assert any(name in report for name in planted)
    assert report.count(f"({seed}, ") < len(steps_of(seed))
