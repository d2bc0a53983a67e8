"""Candidate samplers and CTC, against counting."""

import itertools

import numpy as np
import pytest

import headrace as hr
from tests.support import BACKENDS, open_session, quickly

each_backend = pytest.mark.parametrize("backend", quickly(BACKENDS, "numpy"))
WEIGHTS = np.array([0, 5, 1, 3, 0, 1.0])
SAMPLERS = [
    (hr.nn.uniform_candidate_sampler, {}, np.full(6, 1 / 6)),
    (hr.nn.log_uniform_candidate_sampler, {}, np.diff(np.log(np.arange(1, 8))) / np.log(7)),
    (hr.nn.fixed_unigram_candidate_sampler, {"unigrams": WEIGHTS}, WEIGHTS / 10),
]


@each_backend
@pytest.mark.parametrize(("sampler", "options", "chances"), SAMPLERS)
def test_candidates_follow_their_distribution(backend, gpu, sampler, options, chances):
    count = 20_000
    with open_session(backend) as session:
        drawn, _, expected = session.run(sampler([[1]], 1, count, False, 6, seed=1, **options))
    assert (
        abs(np.bincount(drawn, minlength=6) - chances * count) <= 4 * np.sqrt(chances * count)
    ).all()
    np.testing.assert_allclose(expected, chances[drawn] * count, 1e-6)


@each_backend
def test_distinct_candidates_are_drawn_afresh_and_count_their_tries(backend, gpu):
    weights = np.array([200, 0, 1, 1, 2.0])  # so that it takes several turns
    candidates = hr.nn.fixed_unigram_candidate_sampler(
        [[2]], 1, 3, True, 5, unigrams=weights, seed=2
    )
    with open_session(backend) as session:
        runs = [session.run(candidates) for _ in range(20)]
    tries = []
    for drawn, true_count, counts in runs:
        assert len(set(drawn) - {1}) == 3
        tries.append(round(np.log1p(-float(true_count[0, 0])) / np.log1p(-1 / 204)))
        np.testing.assert_allclose(counts, 1 - (1 - weights[drawn] / 204) ** tries[-1], 1e-5)
    assert len(set(tries)) > 10 and 80 < np.mean(tries) < 210  # it is 136 on average


def test_a_vocabulary_file_and_shards(tmp_path):
    (tmp_path / "words").write_text("a,4\nb,c,9\nd,1\ne,16\n")
    sampler, true = hr.nn.fixed_unigram_candidate_sampler, [[0, 1, 2, 3]]
    counts = sampler(true, 4, 7, False, 4, str(tmp_path / "words"), 0.5, num_shards=2, shard=1)[1]
    with open_session("numpy") as session:
        np.testing.assert_allclose(session.run(counts), [[0, 3, 0, 4]], 1e-6)
    pytest.raises(ValueError, sampler, true, 4, 3, True, 4, unigrams=[1, 0, 0, 1]).match("too few")
    pytest.raises(ValueError, sampler, true, 4, 3, False, 5, unigrams=[1] * 4).match("range_max")
    pytest.raises(ValueError, hr.nn.uniform_candidate_sampler, true, 4, 5, True, 4).match(
        "distinct"
    )


@each_backend
def test_nce_trains_only_the_rows_that_it_looks_up(backend, gpu):
    weights, biases = hr.Variable(hr.zeros([500, 4])), hr.Variable(hr.zeros([500]))
    hr.set_random_seed(0)
    loss = hr.reduce_sum(hr.nn.nce_loss(weights, biases, [[400], [401]], hr.eye(2, 4), 5, 500))
    assert isinstance(hr.gradients(loss, weights)[0], hr.IndexedSlices)
    train = hr.train.GradientDescentOptimizer(0.5).minimize(loss)
    with open_session(backend) as session:
        session.run(hr.global_variables_initializer())
        session.run(train)
        after = session.run(weights)
    assert after.any(1).sum() == 7 and after[400, 0] > 0 and after[401, 1] > 0


def test_ctc_agrees_with_a_count_of_all_paths():
    chances = np.random.default_rng(0).dirichlet(np.ones(3), 4)
    totals = {}
    for path in itertools.product(range(3), repeat=4):
        labels = tuple(label for label, _ in itertools.groupby(path) if label != 2)
        totals[labels] = totals.get(labels, 0) + chances[range(4), path].prod()
    ranked = sorted(totals, key=totals.get, reverse=True)
    padded, count = [[*labels, 0, 0, 0, 0][:4] for labels in ranked], len(ranked)
    logits = np.log(chances)[:, None]
    loss = hr.nn.ctc_loss_v2(
        padded, logits.repeat(count, 1), list(map(len, ranked)), [4] * count, blank_index=2
    )
    search = hr.nn.ctc_beam_search_decoder(logits, [4], top_paths=count, merge_repeated=False)
    with open_session("numpy") as session:
        losses, (paths, scores) = session.run([loss, search])
    wanted = np.log([totals[labels] for labels in ranked])
    np.testing.assert_allclose([-losses, scores[0]], [wanted, wanted], 1e-12)
    assert [tuple(path.values) for path in paths] == ranked
