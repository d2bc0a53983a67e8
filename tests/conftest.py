import importlib
import os
import signal
import sys
import warnings
from importlib.util import find_spec
from pathlib import Path

import pytest

import headrace as hr
from headrace._src.engine import fallback
from headrace._src.engine.compiler.chain_costs import ChainCosts
from headrace._src.engine.cuda import routes
from headrace._src.engine.cuda.device import CudaDevice
from headrace._src.engine.cuda.libraries import cudnn
from headrace._src.engine.native.device import CpuDevice
from headrace._src.engine.runtime import segment, tiering
from tests import gpusim, stubdriver
from tests.support import BACKENDS
from tests.support.cases import is_costly
from tests.support.validation import compile_and_validate

os.environ.setdefault("HEADRACE_CACHE_DIR", str(Path(__file__).parents[1] / "build" / "kernels"))
sys.modules.update(gcsfs=None, s3fs=None)  # so that no test of a URL can reach a host


def pytest_addoption(parser):
    parser.addoption("--gpu", action="store_true", help="use the real GPU, not the simulator")
    parser.addoption("--stub-driver", action="store_true", help="use the real CuPy, with no GPU")
    parser.addoption("--full", action="store_true", help="also run the long sweeps")
    parser.addoption("--tensorflow-python", help="a Python with real TensorFlow, for its files")


def pytest_configure(config):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts without it
    if config.option.stub_driver and not stubdriver.why_not():
        stubdriver.install()
        cudnn.Cudnn.plan = property(
            lambda _: pytest.skip("cuDNN picks and runs its engines only on a real GPU"),
            lambda *_: None,
        )
    config.option.gpu |= config.option.stub_driver
    if config.option.gpu:  # so that no test can pass for one that ran on the GPU
        gpusim.installed = gpusim.launcher = lambda: pytest.skip("it needs the simulator")


def pytest_ignore_collect(collection_path, config):
    """A GPU machine may be offline, and lack what these files import."""
    needs_onnx = collection_path.name.startswith(("test_onnx", "test_pretrained", "test_docs"))
    return (needs_onnx and config.getoption("--gpu") and not find_spec("onnxruntime")) or None


@pytest.hookimpl(tryfirst=True)
def _builds_a_costly_case(item):
    params = item.callspec.params if hasattr(item, "callspec") else {}
    return params.get("name") in ("native", "cuda") and is_costly(params.get("primitive"))


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--full"):
        items[:] = [item for item in items if not item.get_closest_marker("slow")]
        items[:] = [item for item in items if not _builds_a_costly_case(item)]
    if not config.option.tensorflow_python:
        items[:] = [item for item in items if not item.get_closest_marker("oracle")]
    if not config.option.stub_driver:
        items[:] = [item for item in items if "stub" not in item.fixturenames]
    for item in items:
        backend = item.callspec.params.get("backend", "") if hasattr(item, "callspec") else ""
        uses = set(item.fixturenames)
        if ("gpu" in uses or backend.startswith("cuda")) and "simulator" not in uses:
            item.add_marker(pytest.mark.gpu)


@pytest.fixture(autouse=True)
def graph():
    """A fresh default graph. A fallback fails the test, unless it expects one."""
    fallback._said.clear()
    with hr.Graph().as_default() as fresh, warnings.catch_warnings():
        warnings.simplefilter("error", hr.errors.FallbackWarning)
        yield fresh


@pytest.fixture(autouse=True)
def validated(monkeypatch):
    monkeypatch.setattr(segment, "compile_region", compile_and_validate)


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    """A step is run compiled as soon as it is hot, unless a test asks for `patient`."""
    monkeypatch.setattr(segment, "WAITING_RUNS", 0)


@pytest.fixture
def patient(impatient, monkeypatch):
    monkeypatch.setattr(segment, "WAITING_RUNS", tiering.WAITING_RUNS)


@pytest.fixture
def unchained(monkeypatch):
    """For tests of the kernels that a chain would hold."""
    monkeypatch.setattr(ChainCosts, "gain", lambda *_: 0)


@pytest.fixture
def gpu(request):
    """Makes `cuda` available: the simulator, unless an option says otherwise.

    Its value is the arguments of Python that give another process the same.
    """
    options = request.config.option
    if not options.gpu:
        with gpusim.installed():
            yield gpusim.launcher()
    elif options.stub_driver:
        if stubdriver.why_not():
            pytest.skip(stubdriver.why_not())
        yield ("-m", "tests.stubdriver")
    else:
        yield ()
        if hasattr(request.config, "workerinput") and _has_lost_the_gpu():
            os._exit(1)  # xdist starts another worker, or all later tests here would fail


def _has_lost_the_gpu():
    runtime = importlib.import_module("cupy").cuda.runtime
    try:
        runtime.deviceSynchronize()
    except runtime.CUDARuntimeError:
        return True
    return False


@pytest.fixture
def stub(gpu):
    """The stub driver, for tests that plant faults in it or count its calls."""
    return stubdriver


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

        def load(device, schedule, *args, original=kind.load):
            schedules.append(schedule)
            return original(device, schedule, *args)

        monkeypatch.setattr(kind, "load", load)
    return schedules


@pytest.fixture
def libraries_at_any_size(monkeypatch):
    """Sends even tiny products, convolutions and attention to NVIDIA's libraries."""
    for name in ("LIBRARY_PRODUCT", "LIBRARY_CONVOLUTION", "LIBRARY_ATTENTION"):
        monkeypatch.setattr(routes, name, 0)
