"""A hot run skips the interpreter, and must still notice whatever changes."""

import sys

import numpy as np
import pytest

import headrace as hr
from headrace._src.engine.runtime import tiering
from headrace._src.engine.session import session as sessions
from tests.support import floats, initialized, open_session


def heated(call, *values):
    return [call(*values) for _ in range(4)][-1]


def test_a_hot_callable_makes_few_calls_in_python():
    x, session, calls = floats([None]), open_session("native"), []
    call, value = session.make_callable([hr.reduce_sum(x)], [x]), np.ones(2, np.float32)
    heated(call, value)
    sys.setprofile(lambda frame, event, _: event == "call" and calls.append(frame.f_code.co_name))
    try:
        found = call(value)
    finally:
        sys.setprofile(None)
    assert found == [2] and len(calls) <= 10, calls
    assert session.stats()[0].runs["compiled"] == 5


def test_shapes_flags_and_bad_feeds_are_still_looked_at(session):
    x, flag, unused = floats([None]), hr.placeholder(hr.bool, []), floats([])
    y = hr.cond(flag, lambda: x + 1, lambda: x * 10)
    call = session.make_callable({"sum": hr.reduce_sum(y), "y": (y, hr.no_op())}, [unused, x, flag])
    first = heated(call, 0, [1, 2], True)
    assert call(0, [3, 4], True)["sum"] == 9 and first["y"][0].tolist() == [2, 3]
    assert call(0, [1, 2], False)["sum"] == 30
    heated(call, 0, [1, 2], True)
    with pytest.raises(ValueError, match="cannot feed a value of shape"):
        call(0, [1, 2, 3], [True])
    assert call(0, [1, 2, 3], True)["sum"] == 9


def test_a_failed_check_names_its_value_and_the_next_run_works(session):
    i, total = hr.placeholder(hr.int32, []), initialized(session, 0.0)
    call = session.make_callable(total.assign_add(hr.gather([1.0, 2.0], i)), [i])
    assert heated(call, 1) == 8
    with pytest.raises(hr.errors.InvalidArgumentError, match="7"):
        call(7)
    assert call(0) == 9


def test_an_edit_a_new_feed_rule_and_closing_all_stop_a_hot_callable(graph):
    x = floats([None])
    y, (first, second, third) = x * 2, [open_session("native") for _ in range(3)]
    calls = [session.make_callable(y, [x]) for session in (first, second, third)]
    assert [heated(call, [1]).tolist() for call in calls] == [[2]] * 3
    first.close()
    pytest.raises(RuntimeError, calls[0], [1])
    x.set_shape([2])
    pytest.raises(ValueError, calls[1], [1])
    heated(calls[2], [1, 2])
    y.op.update_input(1, hr.constant(3.0))
    pytest.raises(hr.errors.GraphMutatedError, calls[2], [1, 2])


@pytest.mark.parametrize("limit", [(sessions, "MAX_PLANS", 1), (tiering, "MAX_BYTES", 1)])
def test_a_hot_callable_survives_eviction(monkeypatch, limit):
    monkeypatch.setattr(*limit)
    x, session = floats([]), open_session("native")
    calls = [session.make_callable(x + n, [x]) for n in (1, 2)]
    assert [heated(call, 1) for call in calls * 2] == [2, 3, 2, 3]
