"""Linear algebra, FFTs and transforms against `jax.jit`. A time is reported only once the results agree.

`pytest bench/test_science.py --peers-python .venv-peers/bin/python`
"""

import pytest

import headrace as hr

from . import science_models
from .racing import OURS

WORKER = "bench.science_worker"


@pytest.mark.parametrize(
    ("case", "target", "tolerance"),
    [
        ("process of 100", 1, 1e-9),
        ("process of 1,000", 1, 1e-9),
        ("per-example, small", 1.5, 1e-5),
        ("per-example, large", 1.5, 1e-5),
        ("Hessian", 1.5, 1e-5),
        ("Fourier operator", 1, 1e-4),
    ],
)
def test_against_jax(case, target, tolerance, race, say):
    ours, *theirs = race([(OURS, case), ("JAX", case)], tolerance=0, floor=tolerance).values()
    if theirs:
        say(f"{theirs[0] / ours:.2f} times as fast as jax.jit; target at least {target}")


def arena_bytes(recomputes):
    with hr.Graph().as_default():
        fetches, feeds = science_models.transformer(hr, recomputes)
        with hr.Session(device="cpu", compile="always") as session:
            session.run(hr.global_variables_initializer())
            return session.explain(fetches, feeds).arena_bytes


def test_recomputing_each_layer(race, say):
    entrants = [(OURS, "transformer"), (OURS, "recomputed transformer")]
    kept, recomputed = race(entrants, tolerance=0, floor=1e-5).values()
    say(f"recomputing takes {recomputed / kept:.2f} times as long; target at most 1.4")
    large, small = arena_bytes(False), arena_bytes(True)
    say(
        f"its arena is {small:,} bytes of {large:,}, or {small / large:.2f}; target at most a third"
    )
