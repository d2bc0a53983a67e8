import contextlib
import os
import warnings
from importlib.util import find_spec
from pathlib import Path

import pytest

import headrace as hr
from headrace._src.engine import fallback
from headrace._src.engine.cuda import routes
from headrace._src.engine.cuda.device import CudaDevice
from headrace._src.engine.native.device import CpuDevice
from tests import gpusim
from tests.support import BACKENDS

os.environ.setdefault("HEADRACE_CACHE_DIR", str(Path(__file__).parents[1] / "build" / "kernels"))


def pytest_addoption(parser):
    parser.addoption("--gpu", action="store_true", help="use the real GPU, not the simulator")
    parser.addoption("--full", action="store_true", help="also run the long sweeps")


def pytest_ignore_collect(collection_path, config):
    """A GPU machine may be offline, and lack what these files import."""
    needs_onnx = collection_path.name.startswith(("test_onnx", "test_pretrained", "test_docs"))
    return (needs_onnx and config.getoption("--gpu") and not find_spec("onnxruntime")) or None


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    if not config.getoption("--full"):
        items[:] = [item for item in items if not item.get_closest_marker("slow")]
    for item in items:
        backend = item.callspec.params.get("backend", "") if hasattr(item, "callspec") else ""
        if "gpu" in item.fixturenames or backend.startswith("cuda"):
            item.add_marker(pytest.mark.gpu)


@pytest.fixture(autouse=True)
def graph():
    """A fresh default graph. A fallback fails the test, unless it expects one."""
    fallback._said.clear()
    with hr.Graph().as_default() as fresh, warnings.catch_warnings():
        warnings.simplefilter("error", hr.errors.FallbackWarning)
        yield fresh


@pytest.fixture
def gpu(request):
    """Makes `cuda` available: the real one under --gpu, and otherwise the simulator."""
    with contextlib.nullcontext() if request.config.getoption("--gpu") else gpusim.installed():
        yield


@pytest.fixture
def simulator():
    with gpusim.installed() as machine:
        yield machine


@pytest.fixture(params=BACKENDS)
def backend(request, monkeypatch):
    """Runs the test once for each device and tier, by making them every session's default."""
    device, mode = BACKENDS[request.param]
    if device == "cuda":
        request.getfixturevalue("gpu")
    monkeypatch.setenv("HEADRACE_DEVICE", device)
    monkeypatch.setenv("HEADRACE_COMPILE", mode)
    return request.param


@pytest.fixture
def session(backend, graph):
    opened = hr.Session(graph=graph)
    yield opened
    opened.close()


@pytest.fixture
def loaded(monkeypatch):
    """The schedules that get compiled during the test."""
    schedules = []
    for kind in (CpuDevice, CudaDevice):

        def load(device, schedule, inputs, original=kind.load):
            schedules.append(schedule)
            return original(device, schedule, inputs)

        monkeypatch.setattr(kind, "load", load)
    return schedules


@pytest.fixture
def libraries_at_any_size(monkeypatch):
    """Sends even tiny products, convolutions and attention to NVIDIA's libraries."""
    for name in ("LIBRARY_PRODUCT", "LIBRARY_CONVOLUTION", "LIBRARY_ATTENTION"):
        monkeypatch.setattr(routes, name, 0)
