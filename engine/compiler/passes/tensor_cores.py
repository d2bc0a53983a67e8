"""Marking the products that a GPU's tensor cores are to multiply."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ....graph.ir.expr import Convert, Expr, ScalarFunction, apply
from ....graph.ir.stage import Contract
from ....shape import dtypes
from ....shape.dtypes import DType
from ....shape.symbolic import typical
from ..jobs import Job
from ..schedule import Target

# By precision: a multiplication whose factors may first be rounded to that.
MULTIPLICATIONS = {
    precision: ScalarFunction(f"Mul_{precision}", "{0} * {1}")
    for precision in ("float16", "bfloat16", "tf32")
}
_LEAST = 16  # rows, columns and depth. Below it most of an instruction's work is padding


def use_tensor_cores(jobs: Sequence[Job], target: Target) -> list[Job]:
    return [_marked(job, target) for job in jobs]


def _narrowest(factor: Expr) -> DType:
    """A type that holds the factor exactly."""
    is_widened = isinstance(factor, Convert) and factor.args[0].dtype in dtypes.HALVES
    return factor.args[0].dtype if is_widened else factor.dtype


def _marked(job: Job, target: Target) -> Job:
    stage = job.stage
    if not isinstance(stage, Contract) or stage.dtype is not dtypes.float32:
        return job
    if min(map(typical, (stage.rows, stage.columns, stage.extent))) < _LEAST:
        return job
    left, right = map(_narrowest, job.body.args)
    precision = target.tensor_cores(left if left is right else stage.dtype)
    if precision is None:
        return job
    return replace(job, body=apply(MULTIPLICATIONS[precision], stage.dtype, *job.body.args))
