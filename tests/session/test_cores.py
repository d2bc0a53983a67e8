"""CPU quotas, read from files that stand in for the kernel's, and the choice of instruction set."""

import platform
import threading

import numpy as np
import pytest

import headrace as hr
from headrace._src.engine import building, cores
from headrace._src.engine.native.executable import thread_count
from headrace._src.engine.native.toolchain import get_toolchain
from headrace._src.engine.runtime.mpi import world

V1, V2 = "cgroup cgroup rw,cpu,cpuacct", "cgroup2 cgroup2 rw"


@pytest.fixture
def container(tmp_path, monkeypatch):
    def enter(
        files, mount=V2, root="/", groups="0::/pod/job\n3:cpu,cpuacct:/pod/job\n2:cpuset:/\n"
    ):
        mounts = f"30 20 0:5 {root} {tmp_path}/c\\040g rw shared:9 - {mount}\n"
        for name, text in {"../cgroup": groups, "../mountinfo": mounts, **files}.items():
            (path := (tmp_path / "c g" / name).resolve()).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text + "\n")
        cores.cpu_quota.cache_clear()

    monkeypatch.setattr(cores, "PROCESS", tmp_path)
    monkeypatch.setattr(cores, "allowed_cores", lambda: set(range(64)))
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    yield enter
    cores.cpu_quota.cache_clear()


def v1(folder, quota):
    return {f"{folder}/cpu.cfs_quota_us": str(quota), f"{folder}/cpu.cfs_period_us": "100000"}


@pytest.mark.parametrize(
    ("files", "mount", "root", "wanted"),
    [
        ({}, V2, "/", 64),
        ({"pod/job/cpu.max": "max 100000"}, V2, "/", 64),
        ({"pod/job/cpu.max": "garbage"}, V2, "/", 64),
        ({"pod/job/cpu.max": "250000 100000"}, V2, "/", 3),
        ({"pod/job/cpu.max": "10000 100000"}, V2, "/", 1),
        ({"pod/job/cpu.max": "900000 10000"}, V2, "/", 64),
        ({"pod/job/cpu.max": "800000 100000", "pod/cpu.max": "200000 100000"}, V2, "/", 2),
        ({"other/cpu.max": "100000 100000"}, V2, "/", 64),
        (v1("pod/job", -1), V1, "/", 64),
        (v1("pod/job", 400000), V1, "/", 4),
        (v1(".", 200000), V1, "/pod/job", 2),
        (v1(".", 200000), V1, "/elsewhere", 2),
    ],
)
def test_threads_and_compilers_keep_within_a_quota(container, files, mount, root, wanted):
    container(files, mount, root)
    assert thread_count() == wanted
    assert len(building._batches([f"{n:5000}" for n in range(64)])) == max(wanted, 2)


def test_ranks_on_cores_of_their_own_still_divide_a_quota(container, monkeypatch):
    container({"cpu.max": "800000 100000"})
    monkeypatch.setattr(world, "quota_sharers", 4)
    assert thread_count() == 2


def test_a_pipeline_takes_fewer_threads_and_gives_the_same_values(container):
    numbers = hr.data.Dataset.range(20)
    noisy = numbers.map(lambda n: hr.random_uniform([], seed=1), hr.data.AUTOTUNE)
    element, found = hr.data.make_one_shot_iterator(noisy).get_next(), []
    for quota, threads in [("max", 4), (3, 2), (1, 1)]:
        container({"cpu.max": f"{quota} 1"})
        before = set(threading.enumerate())
        with hr.Session(device="cpu", compile="never") as session:
            found.append([session.run(element) for _ in range(10)])
            assert len(set(threading.enumerate()) - before) == threads
    np.testing.assert_array_equal(found[1:], found[:-1])


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the flag is x86's")
def test_an_instruction_set_in_cc_is_respected(monkeypatch):
    monkeypatch.setenv("CC", "cc -march=x86-64")
    monkeypatch.delenv("HEADRACE_CFLAGS", raising=False)
    assert "-march=native" not in get_toolchain().command and get_toolchain().vector_bytes == 16
