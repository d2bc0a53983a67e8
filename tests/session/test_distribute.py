"""Real `mpiexec` jobs on loopback. The ranks' own assertions are in tests/support/rank_jobs.py."""

import os
import re

import numpy as np
import pytest

import headrace as hr
from headrace._src.engine.options import Options
from headrace._src.engine.runtime.mpi import world
from headrace._src.engine.session import options
from tests.support import quickly
from tests.support.launching import launch


def succeeds(ranks, *arguments, **options):
    status, printed = launch(ranks, *arguments, **options)
    assert status == 0, printed
    return printed


def trained(folder, ranks, tiers="auto", device="cpu"):
    succeeds(ranks, "-m", "tests.support.rank_jobs", "train", folder, tiers, device=device)
    return [
        np.concatenate([*np.load(folder / f"{rank}.npz").values()], None) for rank in range(ranks)
    ]


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    return trained(tmp_path_factory.mktemp("alone"), 1, "never")[0]


@pytest.mark.parametrize(
    ("ranks", "device"), [(2, "cpu"), pytest.param(4, "cpu", marks=pytest.mark.slow), (2, "cuda")]
)
def test_ranks_reach_the_weights_of_one_process_on_the_joined_batch(ranks, device, alone, tmp_path):
    first, *others = trained(tmp_path, ranks, device=device)
    np.testing.assert_allclose(first, alone, 0, 1e-5)
    assert all(other.tobytes() == first.tobytes() for other in others)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.slow)])
def test_ranks_on_different_tiers_keep_in_step(device, alone, tmp_path):
    np.testing.assert_allclose(trained(tmp_path, 2, "never,always", device), [alone] * 2, 0, 1e-5)


@pytest.mark.parametrize(
    ("job", "ranks", "device"),
    [
        pytest.param("collectives", 1, "cpu", marks=pytest.mark.slow),
        pytest.param("pieces", 2, "cpu", marks=pytest.mark.slow),
        pytest.param("pieces", 3, "cpu", marks=pytest.mark.slow),
        pytest.param("past_2_gib", 2, "cpu", marks=pytest.mark.slow),
        ("collectives", 2, "cpu"),
        pytest.param("collectives", 4, "cpu", marks=pytest.mark.slow),
        pytest.param("collectives", 2, "cuda", marks=pytest.mark.slow),
        pytest.param("restored_state", 2, "cpu", marks=pytest.mark.slow),
        pytest.param("restored_state", 2, "cuda", marks=pytest.mark.slow),
        pytest.param("edited_gradients", 2, "cpu", marks=pytest.mark.slow),
        ("complex_values", 2, "cpu"),
        pytest.param("unlike_ops", 2, "cpu", marks=pytest.mark.slow),
        pytest.param("overflow_on_one_rank", 2, "cpu", marks=pytest.mark.slow),
        pytest.param("overflow_on_one_rank", 2, "cuda", marks=pytest.mark.slow),
        ("captured_step", 2, "cuda"),
    ],
)
def test_a_job(job, ranks, device, tmp_path):
    succeeds(ranks, "-m", "tests.support.rank_jobs", job, tmp_path, device=device)


FAULTS = {
    "raise": "ZeroDivisionError.*rank 1 ends the job",
    "kill": "signal 9|Killed",
    "exit": "where rank 1 has the end of the script",
    "caught": "out of range.*a run has failed here, and not on every rank|rank 1 has a failed run",
    "late": "out of range.*a run has failed here, and not on every rank|rank 1 has a failed run",
    "name": r"rank 0 has the variable 'w', float32\[3\], where rank 1 has the variable 'v'",
    "shape": r"where rank 1 has the variable 'w', float32\[4\]",
}


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.slow)])
@pytest.mark.parametrize("kind", quickly(FAULTS, "raise", "shape"))
def test_a_rank_that_goes_wrong_ends_the_job_with_a_message(kind, device, tmp_path):
    status, printed = launch(
        2, "-m", "tests.support.rank_jobs", "fault", tmp_path, kind, device=device
    )
    assert status and re.search(FAULTS[kind], printed, re.DOTALL), printed


def test_a_rank_that_dies_before_init_is_not_waited_for_for_ever(monkeypatch):
    monkeypatch.setenv("HEADRACE_START_SECONDS", "1")
    rank = "int(os.getenv('PMI_RANK') or os.environ['PMIX_RANK'])"
    script = f"import os, headrace; 1 / {rank}; headrace.distribute.init()"
    status, printed = launch(2, "-c", script)
    assert status and "ZeroDivisionError" in printed
    assert re.search("every_rank_to_call_init|non-zero|exited", printed)  # Open MPI notices


@pytest.mark.slow
def test_the_example_resumes_at_another_number_of_ranks(tmp_path):
    def loss(ranks, steps, *more):
        printed = succeeds(ranks, "examples/data_parallel.py", "--steps", steps, *more)
        return float(re.search(rf"after {steps} steps on {ranks} ranks: (\S+)", printed)[1])

    loss(2, 20, "--checkpoints", tmp_path)
    assert loss(3, 40, "--checkpoints", tmp_path) == pytest.approx(loss(1, 40), abs=1e-4)
    assert sorted(os.listdir(tmp_path)) == [
        "checkpoint",
        "spirals-20.meta",
        "spirals-20.safetensors",
        "spirals-40.meta",
        "spirals-40.safetensors",
    ]


def test_each_rank_takes_its_local_gpu(monkeypatch):
    monkeypatch.setattr(world, "local_rank", 5)
    monkeypatch.setattr(options, "count_gpus", lambda required: 4)
    monkeypatch.setattr(options, "CudaDevice", lambda number, *rest: number)
    chosen = [
        options.open_device(x, Options(), hr.ConfigProto()) for x in ("auto", "cuda", "cuda:3")
    ]
    assert chosen == [1, 1, 3]


def test_mistakes_are_named(monkeypatch):
    monkeypatch.setattr(world, "has_joined", False)
    pytest.raises(RuntimeError, hr.distribute.rank).match(r"init\(\) first")
    hr.distribute.init()
    pytest.raises(ValueError, hr.distribute.broadcast, 1.0, 1).match("from 0 to 0")
    pytest.raises(TypeError, hr.distribute.all_reduce, 1, True).match("only floats")
    pytest.raises(TypeError, hr.distribute.DistributedOptimizer, hr.train.AdamOptimizer)
