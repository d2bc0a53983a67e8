"""Against PyTorch itself, in the peers' environment."""

import os
import re
import subprocess

import pytest

from tests.support import ROOT

from .answers import check

PEERS_PYTHON = ROOT / ".venv-peers" / "bin" / "python"
pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not PEERS_PYTHON.exists(), reason="`make test-full` installs them"),
]


def peers(*arguments):
    settings = os.environ | {"PYTHONPATH": str(ROOT)}
    line = [PEERS_PYTHON, *arguments]
    done = subprocess.run(line, cwd=ROOT, env=settings, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


# Rounding flips ResNet's relus: in float32, PyTorch's own third loss moves by 2e-4 with its choice of
# kernels, and its fifth by 1e-3. So its later losses are compared in float64.
@pytest.mark.parametrize(
    ("name", "dtype", "losses"),
    [
        ("resnet", "float32", 2),
        ("resnet", "float64", 5),
        ("bert", "float32", 5),
        ("llama", "float32", 5),
    ],
)
def test_the_benchmarks_models_repeat_pytorchs_first_losses(name, dtype, losses, tmp_path):
    peers("-m", "tests.torch_files.write", "--full", f"--dtype={dtype}", tmp_path, name)
    check(tmp_path / f"{name}.pt2", True, dtype, losses, device="cpu", compile="always")


def test_every_module_agrees_in_both_forms_of_program(tmp_path):
    peers("-m", "tests.torch_files.write", tmp_path)
    programs = sorted(tmp_path.glob("*.pt2"))
    assert programs
    for path in programs:
        print(path.stem)
        check(path, device="cpu", compile="never")


def test_the_example_hands_back_weights_that_pytorch_finds_better():
    before, after = map(
        float, re.findall(r"accuracy.*: (\S+)", peers("examples/pytorch_finetune.py"))
    )
    assert before < 0.6 and after > 0.95


def test_the_manuals_example_runs(tmp_path):
    (code,) = re.findall(r"^```py\n(.*?)^```", (ROOT / "docs/pytorch.md").read_text(), re.S | re.M)
    assert "All keys matched" in peers("-c", code)
