"""Generic tests over every primitive's own cases."""

import numpy as np
import pytest

import headrace as hr
from headrace._src.graph.ops.control import Unavailable
from headrace._src.graph.ops.custom import CustomOp
from headrace._src.graph.primitive import EXAMPLES, OPS, Primitive
from tests.support import assert_same, open_session
from tests.support.cases import build, dtypes_of, examples, operand_values, reference

each_example = examples()


def test_every_primitive_that_computes_has_cases():
    tested = {primitive.saved_name for primitive, _ in EXAMPLES}
    for name, op in OPS.items():
        if (
            op.reference is not Primitive.reference
            and not op.forwards
            and op not in (CustomOp, Unavailable)
        ):
            assert name in tested


@each_example
def test_inferred_shapes_and_dtypes_are_the_actual_ones(primitive, case):
    for dtype in dtypes_of(case):
        values = operand_values(case, dtype)
        actual = reference(primitive, values)
        for y, result in zip(build(primitive, values)[0], actual, strict=True):
            assert y.dtype == result.dtype
            assert y.shape == result.shape or not primitive.can_lower
        for blur in (
            lambda shape: [None] * len(shape),
            lambda shape: [None, *shape[1:]][: len(shape)],
            lambda _: None,
        ):
            for y, result in zip(build(primitive, values, blur)[0], actual, strict=True):
                assert y.shape.is_compatible_with(result.shape)


@each_example
def test_only_views_share_memory_and_nothing_writes_its_operands(primitive, case):
    values = operand_values(case, case.dtypes[0])
    for value in values:
        value.flags.writeable = False
    shares = any(np.shares_memory(y, x) for y in reference(primitive, values) for x in values)
    assert primitive.is_view or not shares


@each_example
@pytest.mark.parametrize("name", ["native", "cuda-ops", "cuda"])
def test_back_end_agrees_with_numpy(primitive, case, name, gpu):
    fetches, ops, feeds, expected = [], [], {}, []
    for dtype in dtypes_of(case):
        values = operand_values(case, dtype)
        outputs, fed = build(primitive, values)
        fetches += outputs
        ops.append(hr.get_default_graph().get_operations()[-1])  # an assertion has no outputs
        feeds |= fed
        expected += reference(primitive, values)
    with open_session(name) as session:
        if name != "cuda-ops" and primitive.can_lower and not primitive.forwards:
            assert session.explain([fetches, ops], feeds).tier == "compiled"
        for actual, wanted in zip(session.run([fetches, ops], feeds)[0], expected, strict=True):
            assert_same(actual, wanted)


def widest_values(case):
    return operand_values(case, hr.float64 if hr.float64 in case.dtypes else case.dtypes[0])


def is_differentiable(primitive, case):
    values = widest_values(case)
    has_input = any(x.dtype == np.float64 and x.size for x in values)
    return has_input and {y.dtype for y in reference(primitive, values)} == {np.dtype(np.float64)}


@examples(is_differentiable)
@pytest.mark.parametrize(
    "blur", [lambda shape: shape, lambda shape: None], ids=["known", "unknown"]
)
def test_gradients_match_finite_differences(primitive, case, blur):
    """First and second derivatives, along random directions."""
    values = widest_values(case)
    outputs, feeds = build(primitive, values, blur)
    xs = [x for x in feeds if x.dtype is hr.float64]
    results = reference(primitive, values)
    random = np.random.default_rng(1)
    directions = [random.normal(size=feeds[x].shape) for x in xs]
    for n, x in enumerate(feeds[x] for x in xs):  # a symmetric matrix stays so
        if x.ndim > 1 and np.array_equal(x, x.mT):
            directions[n] += directions[n].mT
    value = hr.add_n(
        [
            hr.reduce_sum(hr.sin(y * 0.5) * random.normal(size=result.shape))
            for y, result in zip(outputs, results, strict=True)
        ][case.differentiable]
    )
    with open_session("numpy") as session:

        def at(tensor, step):
            return session.run(
                tensor,
                feeds | {x: feeds[x] + step * d for x, d in zip(xs, directions, strict=True)},
            )

        for _ in range(2):
            slopes = hr.gradients(value, xs, unconnected_gradients="zero")
            assert [g.shape for g in at(slopes, 0)] == [feeds[x].shape for x in xs]
            slope = hr.add_n(
                [hr.reduce_sum(g * d) for g, d in zip(slopes, directions, strict=True)]
            )
            estimate = (at(value, 1e-6) - at(value, -1e-6)) / 2e-6
            np.testing.assert_allclose(at(slope, 0), estimate, rtol=1e-5, atol=1e-6)
            value = slope


def is_mappable(primitive, case):
    has_data = len(case.operands) > len(case.operands[primitive.static_operands])
    is_ragged = primitive.type in ("Where", "Unique", "CTCBeamSearch")
    return has_data and not (primitive.is_stateful or is_ragged)


@examples(is_mappable)
def test_a_batch_gives_what_each_example_does(primitive, case):
    """Whichever of the operands differ among the examples, and whether it has a rule or not."""
    first, second = (operand_values(case, case.dtypes[0], seed) for seed in (0, 1))
    second = [x[::-1] if x.ndim and x.dtype.kind == "i" else x for x in second]
    data = sorted(set(range(len(first))) - set(range(len(first))[primitive.static_operands]))
    fetches, expected = [], []
    for varying in {tuple(data), *[(n,) for n in data[:3]]}:

        def body(rows, varying=varying):
            given = dict(zip(varying, rows, strict=True))
            inputs = [given[n] if n in given else hr.constant(x) for n, x in enumerate(first)]
            return hr.get_default_graph().add_op(primitive, inputs).outputs

        stacks = [np.stack([first[n], second[n], first[n]]) for n in varying]
        fetches += hr.vectorized_map(body, stacks, warn=False)
        mixed = [second[n] if n in varying else x for n, x in enumerate(first)]
        rows = [reference(primitive, values) for values in (first, mixed, first)]
        expected += map(np.stack, zip(*rows, strict=True))
    with open_session("numpy") as session:
        for y, actual, wanted in zip(fetches, session.run(fetches), expected, strict=True):
            assert y.shape.is_compatible_with(wanted.shape)
            assert_same(actual, wanted)
