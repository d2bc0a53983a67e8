"""`make gpu-bench` and `headrace doctor --bench`, and every peer's code on the CPU."""

import contextlib
import functools
import json
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from bench import bandwidth, frameworks, gpu, machine, plan, processes
from headrace.__main__ import main
from headrace._bench import survey
from tests.bench import peers
from tests.support import ROOT, python

PEERS_PYTHON = ROOT / ".venv-peers" / "bin" / "python"
needs_peers = pytest.mark.skipif(not PEERS_PYTHON.exists(), reason="`make test-full` installs them")


def all_but(*kept):
    return ",".join(name for name in plan.FRAMEWORKS if name not in kept)


def is_running(pid):
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().split()[2] != "Z"
    return False


def assert_all_end(pids):
    deadline = time.monotonic() + 5
    while any(map(is_running, pids)) and time.monotonic() < deadline:
        time.sleep(0.01)
    assert pids and not any(map(is_running, pids))


class Fakes:
    """Runs either command with tests/bench/fake_worker.py for each of its processes."""

    def __init__(self, folder, capsys):
        self.folder, self._capsys = folder, capsys

    def command(self, *arguments, python=None):
        script = ROOT / "tests" / "bench" / "fake_worker.py"
        return [sys.executable, "-S", script, self.folder, *arguments], {}

    def _run(self, function, arguments, script):
        (self.folder / "script.json").write_text(json.dumps(script))
        (self.folder / "log").write_text("")
        start, self.status = time.monotonic(), 0
        try:
            function(arguments)
        except SystemExit as exit:
            self.status = exit.code
        self.seconds = time.monotonic() - start
        self.started = (self.folder / "log").read_text().splitlines()
        return self._capsys.readouterr().out

    def bench(self, only, without, script=None, seconds=60):
        options = [f"--only={only}", f"--without={without}", f"--minutes={seconds / 60}"]
        return self._run(gpu.main, [*options, f"--results={self.folder}/out"], script or {})

    def doctor(self, script):
        return self._run(main, ["doctor", "--bench"], script)

    def stored(self):
        return json.loads((self.folder / "out" / "results.json").read_text())["cases"]

    def hung(self):
        return (self.folder / "pids").read_text().split()


@pytest.fixture
def fakes(tmp_path, capsys, monkeypatch):
    made = Fakes(tmp_path, capsys)
    monkeypatch.setattr(processes, "command", made.command)
    monkeypatch.setattr(survey, "_python", made.command)
    return made


def test_the_plan_has_every_framework_once_and_a_large_model_alone(monkeypatch):
    monkeypatch.setattr(plan, "WIDTH", 6)
    pairs = plan.chosen("", "")
    assert len(set(pairs)) == len(pairs)
    assert set(plan.FRAMEWORKS) == frameworks.ALL.keys() - {"TensorFlow"}
    waves = plan.waves(pairs)
    assert waves[1] == ("headrace", list(survey.SIX))
    assert {len(x.cases) for x in waves if {"gpt2", "resnet18", "bandwidth-map"} & {*x.cases}} == {
        1
    }


def test_only_and_without_choose():
    pairs = plan.chosen("(LSTM or gpt) and not large", "JAX, torch.compile")
    assert {case for case, _ in pairs} == {"lstm", "gpt2"}
    assert set(plan.FRAMEWORKS) - {name for _, name in pairs} == {"JAX", "torch.compile"}
    for only, without in [("lstn", ""), ("lstm and", ""), ("lstm cnn", ""), ("", "jacks")]:
        pytest.raises(SystemExit, plan.chosen, only, without).match("ONLY|WITHOUT")


def test_each_failure_is_told_with_its_cause_and_the_rest_goes_on(fakes):
    script = {
        "headrace": "falls back",
        "PyTorch captured": "crashes",
        "torch.compile captured": "drifts",
        "JAX": "is missing",
        "PyTorch": "fails",
        "one stream": "is NaN",
    }
    text = fakes.bench("gpt2", "", script)
    assert fakes.status == 1
    row = "| gpt2 | 1 (fallback) | not run | missing | failed | 3 | failed | 3 | 3.00 (2 of 5 peers) |"
    assert row in text and row in (fakes.folder / "out" / "results.md").read_text()
    for cause in [
        "gpt2, headrace: fallback: there is no cuDNN",
        "PyTorch captured: failed: its process ended (Killed): an illegal access",
        "PyTorch: failed: ValueError: no",
        "one stream: failed: its loss in step 1 is nan",
        "JAX is missing: No module",
    ]:
        assert cause in text
    assert "| met |" not in text


def test_a_fallback_alone_is_a_failure_and_so_is_a_wrong_replay(fakes):
    fakes.bench("gpt2", all_but(), {"headrace": "falls back"})
    assert fakes.status == 1 and fakes.stored()["gpt2"]["headrace"]["fallbacks"]
    text = fakes.bench("cnn-large", all_but("JAX"), {"JAX": "drifts"})
    assert "its loss in step 10 is 1.01, against 1 for headrace" in text
    assert "seconds" not in fakes.stored()["cnn-large"]["JAX"]


def test_peers_are_not_timed_with_no_losses_to_agree_with(fakes):
    text = fakes.bench("gpt2 or resnet", all_but("JAX"), {"headrace/gpt2": "fails"})
    assert fakes.started == ["headrace/gpt2", "headrace/resnet18", "JAX/resnet18"]
    assert "1 cannot run" in text and "left for another call" not in text


def test_a_second_call_does_what_is_left_unless_the_card_has_changed(fakes):
    fakes.bench("gpt2", all_but())
    fakes.bench("gpt2", all_but("JAX"))
    assert (fakes.started, fakes.status) == (["JAX/gpt2"], 0)
    assert "differ in card" in fakes.bench("resnet", all_but(), {"card": "another"})
    assert list(fakes.stored()) == ["resnet18"]
    assert "JAX" in (fakes.folder / "out" / "earlier-1.json").read_text()
    (fakes.folder / "out" / "results.json").write_text("[]")
    fakes.bench("gpt2", "")
    assert "does not hold its results" in fakes.status


def test_the_codes_digest_follows_its_files(tmp_path, monkeypatch):
    monkeypatch.setattr(machine, "ROOT", tmp_path)
    shutil.copytree(ROOT / "cuda_kernels", tmp_path / "cuda_kernels")
    before = machine.code_digest()
    (tmp_path / "cuda_kernels" / "stale.pyc").touch()
    assert machine.code_digest() == before
    (tmp_path / "cuda_kernels" / "gemm.cuh").write_text("")
    assert machine.code_digest() != before


def test_a_peer_that_hangs_goes_last_and_the_deadline_holds(fakes, monkeypatch):
    monkeypatch.setattr(gpu, "WAVE_SHARE", 0.51)
    script = {"PyTorch captured/gpt2": "hangs", "PyTorch captured/resnet18": "hangs when timed"}
    chosen = "gpt2 or resnet", all_but("PyTorch captured", "JAX")
    text = fakes.bench(*chosen, script, seconds=2.5)
    assert fakes.seconds < 3.5 and "1 are left for another call" in text
    assert fakes.started[-2:] == ["JAX/resnet18", "PyTorch captured/resnet18"]
    assert "gpt2, PyTorch captured: failed: it gave no answer" in text
    assert_all_end(fakes.hung())
    fakes.bench(*chosen, seconds=2.5)
    assert fakes.started == ["PyTorch captured/resnet18"]
    fakes.bench(*chosen, seconds=60)
    assert (fakes.started, fakes.status) == (["PyTorch captured/gpt2"], 0)


def test_a_killed_runner_keeps_its_results_and_leaves_no_process(fakes):
    (fakes.folder / "script.json").write_text(json.dumps({"PyTorch captured": "hangs"}))
    (fakes.folder / "pids").touch()
    script = (
        "from bench import gpu, processes\n"
        f"processes.command = lambda *x, **_: ([*{list(map(str, fakes.command()[0]))}, *x], {{}})\n"
        f"gpu.main(['--only=gpt2', '--results={fakes.folder}/out'])"
    )
    with subprocess.Popen([sys.executable, "-c", script], cwd=ROOT) as runner:
        while not fakes.hung() and runner.poll() is None:
            time.sleep(0.01)
        runner.kill()
    assert_all_end(fakes.hung())
    assert fakes.stored()["gpt2"]["headrace"]["seconds"] == 0.001


def test_doctor_goes_on_after_failures_and_shows_only_times_whose_losses_agree(fakes):
    script = {
        "headrace/cnn": "crashes",
        "headrace/lstm": "falls back",
        "headrace/pinn": "drifts",
        "PyTorch/small-mlp": "fails",
        "NumPy/wide-mlp": "fails",
    }
    text = re.sub(" +", " ", fakes.doctor(script))
    assert fakes.status == 1
    for part in [
        "small-mlp 1.000 failed",
        "wide-mlp not timed not timed",
        "cnn failed 3.000",
        "transformer 1.000 3.000",
        "lstm 1.000* 3.000",
        "pinn failed 3.000",
        "* lstm, headrace: there is no cuDNN",
        "FAIL cnn, headrace: its process ended",
        "replayed as one CUDA graph",
    ]:
        assert part in text


def test_doctor_ends_on_time_when_a_check_and_pytorch_hang(fakes, monkeypatch):
    monkeypatch.setattr(survey, "SECONDS", 2.5)
    text = fakes.doctor({"checks": "hangs", "PyTorch": "hangs"})
    assert fakes.seconds < 3.5 and "FAIL the remaining checks ran out of time" in text
    assert re.search(r"pinn +1\.000 +failed", text)
    assert_all_end(fakes.hung())


def test_the_bandwidth_is_measured_on_one_fused_kernel(simulator, monkeypatch):
    monkeypatch.setattr(bandwidth, "ROWS", 4)
    monkeypatch.setattr(bandwidth, "RUNS", 2)
    monkeypatch.setattr(sys.modules["cupy.cuda"], "get_elapsed_time", lambda start, end: 1.0)
    for case in bandwidth.KERNELS:  # in the same time, each moves three arrays to a copy's two
        assert bandwidth.measure(case)["share_of_a_copy"] == pytest.approx(1.5)


@pytest.mark.slow
def test_a_missing_cudnn_front_end_is_a_recorded_fallback(tmp_path, monkeypatch, capsys):
    """With the real workers, on the simulator."""
    (script := tmp_path / "without_cudnn.py").write_text(
        "import runpy, sys\n"
        "from bench import models\n"
        "from headrace._src.engine.cuda import routes\n"
        "sys.modules['cudnn'], routes.LIBRARY_CONVOLUTION = None, 0\n"
        "models.CASES['cnn-large'] = lambda: models.cnn(2, 4, 8, 8, 8)\n"
        "runpy.run_module(sys.argv.pop(1), run_name='__main__')\n"
    )
    monkeypatch.setattr(gpu, "ROUNDS", 1)
    command = functools.partial(processes.command, "tests.gpusim", str(script))
    monkeypatch.setattr(processes, "command", command)
    options = ["--only=cnn-large", f"--without={all_but('op by op')}", f"--results={tmp_path}"]
    assert pytest.raises(SystemExit, gpu.main, options).value.code == 1
    text = capsys.readouterr().out
    assert re.search(r"\| cnn-large \| [\d.]+ \(fallback\) \| [\d.]+ ", text), text
    assert "headrace: fallback: generated kernels stand in for cuDNN convolution" in text


@pytest.mark.slow
@needs_peers
def test_doctor_times_the_cpu_beside_pytorch():
    (packages,) = PEERS_PYTHON.parents[1].glob("lib/*/site-packages")
    script = f"import sys, headrace.__main__ as m; sys.path.append('{packages}'); m.main()"
    text = python("-c", script, "doctor", "--bench", HEADRACE_DEVICE="cpu").stdout
    assert "on the CPU, not on a GPU" in text and "is eager" in text
    assert re.findall(r"^ +(\S+) +[\d.]+ +[\d.]+$", text, re.MULTILINE) == list(survey.SIX)


@functools.cache
def our_losses(case):
    return peers.run("headrace", case)["losses"]


@pytest.mark.slow
@needs_peers
@pytest.mark.parametrize("peer", frameworks.PEERS | frameworks.PEERS_ON_GPU)
def test_a_peer_has_our_losses(peer):
    mixed = ["gpt2", "resnet18"]  # which only a GPU's peers are given
    cases = [case for case in peers.TINY if peer != "TensorFlow" or case not in mixed]
    done = subprocess.run(
        [PEERS_PYTHON, "-m", "tests.bench.peers", peer, *cases],
        cwd=ROOT,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    found, captures = json.loads(done.stdout), peer.endswith("captured")
    for case in cases:
        tolerance = {"gpt2": 5e-4, "resnet18": 1e-2}.get(case, 1e-5)
        np.testing.assert_allclose(found[case]["losses"], our_losses(case), tolerance, err_msg=case)
        assert found[case]["events"] == (["capture", *["replay"] * 7] if captures else [])
        if peer.startswith("torch.compile"):  # the model in one piece, and then the optimizer
            assert found[case]["graphs"] == [{"from_host": []}] * (2 if captures else 1)
