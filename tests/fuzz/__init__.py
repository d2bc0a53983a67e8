"""Holding a back end against NumPy on random programs, and shrinking those on which it differs."""

import numpy as np

import headrace as hr
from headrace._src.engine.session.snapshot import read_state, write_state
from tests.support import open_session

from .programs import Program, steps_of

ROUNDINGS_ALLOWED = 24  # on values of about 1


def _trace(programs, backend):
    """Each program's results in two runs, and then its variables."""
    feeds = {x: value for program in programs for x, value in program.feeds.items()}
    fetches = [[y.tensor for y in program.results] for program in programs]
    with open_session(backend) as session:
        # An initializer is only a copy, which is not worth compiling.
        write_state(session, [(x, x.initial_value.spec.value) for x in hr.global_variables()], {})
        runs = [session.run([fetches, [x.effects for x in programs]], feeds)[0] for _ in range(2)]
        finals = iter(read_state(session, hr.global_variables())[0])
    return [
        [*a, *b, *[next(finals) for _ in x.variables]]
        for a, b, x in zip(*runs, programs, strict=True)
    ]


def _difference(actual, expected, rounding):
    if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        return f"{actual.dtype}{actual.shape} for {expected.dtype}{expected.shape}"
    if actual.dtype.kind in "fV":
        with np.errstate(all="ignore"):
            actual, expected = np.asarray(actual, np.float64), np.asarray(expected, np.float64)
            wrong = (actual != expected) | (np.signbit(actual) != np.signbit(expected))
            wrong = ~(abs(actual - expected) <= ROUNDINGS_ALLOWED * rounding) if rounding else wrong
        wrong &= ~(np.isnan(actual) & np.isnan(expected))
    else:
        wrong = actual != expected
    return (
        f"{np.asarray(actual)[wrong][:4]} for {np.asarray(expected)[wrong][:4]}"
        if wrong.any()
        else None
    )


def problems(batch, backend):
    """For each list of steps, what is wrong or None. They run as one graph, which saves compiler calls."""
    with hr.Graph().as_default():
        programs = list(map(Program, batch))
        expected = _trace(programs, "numpy")
        actual = _trace(programs, backend)
    found = []
    for program, ours, theirs in zip(programs, actual, expected, strict=True):
        roundings = [y.rounding for y in program.results * 2 + program.variables]
        difference = next(filter(None, map(_difference, ours, theirs, roundings)), None)
        found.append(difference and "\n  ".join([f"got {difference} from", *program.log]))
    return found


def _problem(steps, backend):
    try:
        return problems([steps], backend)[0]
    except Exception as error:
        return f"{type(error).__name__}: {error}"


def shrunk(steps, fails):
    """A sublist that still fails, and would not with any one step fewer."""
    for position in range(len(steps)):
        fewer = steps[:position] + steps[position + 1 :]
        if fewer and fails(fewer):
            return shrunk(fewer, fails)
    return steps


def failures(seeds, backend):
    """A report of each seed that fails, at its smallest."""
    try:
        suspects = [
            seed
            for seed, x in zip(seeds, problems(map(steps_of, seeds), backend), strict=True)
            if x
        ]
        together = "it differs only as part of its batch"
    except Exception as error:
        suspects, together = seeds, f"only the batch raises {error!r}"
    reports = []
    for seed in suspects:
        if _problem(steps_of(seed), backend):
            steps = shrunk(steps_of(seed), lambda fewer: _problem(fewer, backend))
            reports.append(f"{backend}, steps {steps}: {_problem(steps, backend)}")
    return reports or ([f"{backend}, seeds {seeds}: {together}"] if suspects else [])
