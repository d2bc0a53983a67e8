"""`case` and `switch_case`."""

import pytest

import headrace as hr
from tests.support import floats, initialized


def test_case_takes_the_first_that_holds(session):
    x = floats([])
    y = hr.case([(x > 2, lambda: [x * x]), (x > 0, lambda: [3 * x])], lambda: [-x])
    fetches = [y, *hr.gradients(y, x)]
    assert [session.run(fetches, {x: v}) for v in (4, 1, -2)] == [[16, 8], [3, 3], [2, -1]]
    assert isinstance(hr.case({x > 0: lambda: [x]}, lambda: [x], strict=True), list)


def test_case_checks_how_many_hold(session):
    x = floats([])
    y = hr.case({x > 2: lambda: 1, x > 0: lambda: 2}, exclusive=True)
    lone = hr.case([(x > 0, lambda: x)])
    assert session.run([y, lone], {x: 1}) == [2, 1]
    for fetch, value, problem in ((y, 3, "at most one"), (y, 0, "no default"), (lone, 0, "no def")):
        pytest.raises(hr.errors.InvalidArgumentError, session.run, fetch, {x: value}).match(problem)


def test_switch_case_runs_one_branch(session):
    index, total = hr.placeholder(hr.int32, []), initialized(session, 0)
    branches = [lambda n=n: total.assign_add(10**n) + 0 for n in range(5)]
    y = hr.switch_case(index, branches)
    assert [session.run(y, {index: n}) for n in (0, 2, 3, 1, -1, 9)][-1] == 21111
    z = hr.switch_case(index, {1: lambda: 10, 0: lambda: 20}, lambda: 30)
    assert [session.run(z, {index: n}) for n in (-1, 0, 1, 2)] == [30, 20, 10, 30]
    assert session.run(hr.switch_case(index, [lambda: 7]), {index: 3}) == 7


def test_refusals():
    x, one = floats([]), lambda: 1
    pytest.raises(ValueError, hr.case, [], one).match("at least one")
    pytest.raises(TypeError, hr.case, [one]).match("pairs")
    pytest.raises(TypeError, hr.case, [(x, one)]).match("bool")
    pytest.raises(TypeError, hr.case, [(x > 0, 1)]).match("must be a function")
    pytest.raises(TypeError, hr.switch_case, x, [one]).match("integer")
    pytest.raises(ValueError, hr.switch_case, [0, 1], [one]).match("scalar")
    pytest.raises(ValueError, hr.switch_case, 0, {0: one, 2: one}).match("from 0")
    pytest.raises(ValueError, hr.switch_case, 0, [one, lambda: (1, 2)]).match("same structure")
