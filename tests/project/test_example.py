"""The examples, run as a user runs them."""

import re
import shutil
import subprocess
import sys
import zipfile

import numpy as np
import pytest
from PIL import Image

from tests.support import ROOT, python

DIGITS = ROOT / "examples" / "digits.py"
WITHOUT_CUPY = """
import runpy, sys
sys.modules["cupy"] = None
runpy.run_path(sys.argv.pop(1), run_name="__main__")
"""


def accuracy(done):
    return float(re.fullmatch(r"test accuracy: (\d\.\d{3})", done.stdout.splitlines()[-1])[1])


def test_the_digits_train_compiled():
    done = python(DIGITS)
    assert accuracy(done) >= 0.97
    assert (
        "tier: compiled" in done.stdout and "100%" in done.stderr and "Warning" not in done.stderr
    )


@pytest.mark.parametrize(
    ("flags", "least"), [(["--steps", 200], 0.7), pytest.param([], 0.97, marks=pytest.mark.slow)]
)
def test_the_digits_train_with_no_c_compiler_and_no_cupy(tmp_path, flags, least):
    done = python("-c", WITHOUT_CUPY, DIGITS, *flags, PATH=str(tmp_path), CC="")
    assert accuracy(done) >= least
    assert "device: cpu, tier: op by op" in done.stdout
    assert done.stderr.count("no C compiler was found") == 1


def test_the_digits_have_numpys_losses_on_the_gpu(gpu):
    found = python(*gpu, DIGITS, "--steps", 12)
    plain = python(DIGITS, "--steps", 12, HEADRACE_DEVICE="cpu", HEADRACE_COMPILE="never")
    assert "device: cuda:0, tier: compiled" in found.stdout and "Warning" not in found.stderr
    figures = [[float(x) for x in re.findall(r"\d\.\d+", done.stdout)] for done in (found, plain)]
    assert len(figures[0]) == 3
    np.testing.assert_allclose(*figures, rtol=1e-4)


def test_a_wheel_runs_the_example_beside_a_users_own_engine_and_graph(tmp_path):
    source, site, project = tmp_path / "source", tmp_path / "site", tmp_path / "project"
    shutil.copytree(
        ROOT, source, ignore=shutil.ignore_patterns(".*", "build", "dist", "*.egg-info")
    )
    subprocess.run(
        [sys.executable, "-m", "build", "--outdir", tmp_path, source],
        check=True,
        capture_output=True,
    )
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(site)
    assert [path.name for path in site.iterdir() if path.suffix != ".dist-info"] == ["headrace"]
    layers = ["shape", "graph", "function", "cuda_kernels", "engine"]
    wanted = {
        path.relative_to(ROOT)
        for layer in layers
        for path in (ROOT / layer).rglob("*")
        if path.suffix in (".py", ".h", ".cuh")
    }
    assert [path for path in wanted if not (site / "headrace" / "_src" / path).exists()] == []
    project.mkdir()
    for name in layers:
        (project / f"{name}.py").write_text("raise ImportError('the project has its own')")
    done = python(shutil.copy(DIGITS, project), cwd=project, PYTHONPATH=str(site))
    assert accuracy(done) >= 0.97 and "tier: compiled" in done.stdout


@pytest.mark.slow
def test_image_files_train():
    assert accuracy(python(ROOT / "examples" / "image_files.py")) >= 0.95


def test_image_files_of_any_size_and_format_train(tmp_path):
    for number in range(20):
        colour = ("red", "blue")[number % 2]
        (tmp_path / colour).mkdir(exist_ok=True)
        name = f"{colour}/{number}.{('png', 'jpg', 'gif', 'bmp', 'png')[number % 5]}"
        Image.new("RGB", (5 + number, 30 - number), colour).save(tmp_path / name)
    done = python(ROOT / "examples" / "image_files.py", tmp_path, HEADRACE_COMPILE="never")
    assert accuracy(done) == 1
