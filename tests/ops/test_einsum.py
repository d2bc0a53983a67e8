"""The order in which `einsum` joins its operands, and that the order changes no result."""

import math
import string

import numpy as np
import pytest

import headrace as hr
from tests.support import floats, open_session


def products(equation, *shapes, **options):
    """The result's shape and the inner size of each matrix product that is built."""
    with hr.Graph().as_default() as graph:
        hr.einsum(equation, *map(floats, shapes), **options)
    found = [op for op in graph.get_operations() if "MatMul" in op.type]
    return [(*op.outputs[0].dims, op.inputs[0].dims[-1]) for op in found]


def multiplications(*arguments, **options):
    return sum(map(math.prod, products(*arguments, **options)))


def chain(sizes):
    letters = string.ascii_letters[: len(sizes)]
    terms = ",".join(letters[n : n + 2] for n in range(len(sizes) - 1))
    return f"{terms}->a{letters[-1]}", *[sizes[n : n + 2] for n in range(len(sizes) - 1)]


@pytest.mark.parametrize("optimize", [None, True, "auto", "greedy", "optimal", "branch-2"])
def test_a_vector_at_the_end_goes_first(optimize):
    found = products("ij,jk,k->i", [50, 60], [60, 70], [70], optimize=optimize)
    assert found == [(60, 1, 70), (50, 1, 60)]


def test_the_written_order_stays_if_asked_for_or_as_good():
    found = products("ij,jk,k->i", [50, 60], [60, 70], [70], optimize=False)
    assert found == [(50, 70, 60), (50, 1, 70)]
    operands = [floats([4, 4]) for _ in range(4)]
    hr.einsum("ij,jk,kl,lm->im", *operands)
    first_uses = [min(op.id for op in x.consumers()) for x in operands]
    assert first_uses == sorted(first_uses)


def test_an_unknown_size_is_taken_to_be_large():
    found = products("bi,ci,cj->bj", [None, 8], [None, 8], [None, 4])
    assert found == [(8, 4, None), (None, 4, 8)]


def test_a_size_is_learnt_from_any_operand_that_knows_it():
    assert products("bi,ci,cj->bj", [2, 8], [None, 8], [2, 40])[0] == (2, None, 8)


def test_an_axis_that_broadcasts_costs_nothing_until_it_does():
    assert products("...i,ij,...jk->...k", [500, 9], [9, 9], [1, 9, 2])[0] == (9, 2, 9)


def test_a_chain_takes_the_fewest_multiplications():
    def fewest(sizes):
        cuts = range(1, len(sizes) - 1)
        costs = [
            fewest(sizes[: n + 1]) + fewest(sizes[n:]) + sizes[0] * sizes[n] * sizes[-1]
            for n in cuts
        ]
        return min(costs, default=0)

    random = np.random.default_rng(0)
    for count, optimize in [(4, None), (6, None), (8, None), (9, "optimal")]:
        sizes = random.integers(10, 90, count + 1).tolist()
        assert multiplications(*chain(sizes), optimize=optimize) == fewest(sizes)


def test_many_operands_are_ordered_greedily():
    assert multiplications(*chain([30] * 24 + [2])) == 23 * 30 * 30 * 2


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("ij,jk,k->i", [(5, 6), (6, 7), (7,)]),
        ("ab,cd,bc,de->ea", [(6, 5), (2, 5), (5, 2), (5, 6)]),
        ("pi,qj,ijkl,rk,sl->pqrs", [(2, 3), (2, 3), (3, 3, 3, 3), (2, 3), (2, 3)]),
        ("ir,jr,kr,ijk->", [(4, 2), (3, 2), (5, 2), (4, 3, 5)]),
        ("...i,ij,...jk->...k", [(4, 5, 3), (3, 3), (1, 3, 2)]),
        ("ij,,jkk,lm,k->il", [(5, 4), (), (4, 3, 3), (2, 2), (3,)]),
        ("i,ij,ij->", [(1,), (3, 4), (3, 4)]),
        ("ij,jk,k->i", [(3, 0), (0, 4), (4,)]),
        (chain([3] * 10 + [1])[0], chain([3] * 10 + [1])[1:]),
    ],
)
@pytest.mark.parametrize("knows_sizes", [True, False])
def test_values_and_gradients_are_numpys(equation, shapes, knows_sizes):
    random = np.random.default_rng(0)
    values, moves = ([random.normal(size=shape) for shape in shapes] for _ in range(2))
    blurred = [[n if knows_sizes or n == 1 else None for n in shape] for shape in shapes]
    operands = [hr.placeholder(hr.float64, shape) for shape in blurred]
    expected = np.einsum(equation, *values)
    weights, y = random.normal(size=expected.shape), hr.einsum(equation, *operands)
    feeds = dict(zip(operands, values, strict=True))
    found, slopes = open_session("numpy").run([y, hr.gradients(y * weights, operands)], feeds)
    np.testing.assert_allclose(found, expected, 1e-10)
    for n, (slope, move) in enumerate(zip(slopes, moves, strict=True)):  # it is linear in each
        change = np.einsum(equation, *values[:n], move, *values[n + 1 :])
        np.testing.assert_allclose(np.sum(slope * move), np.sum(change * weights), 1e-10)
