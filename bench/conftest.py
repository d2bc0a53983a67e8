import json
import sys
from pathlib import Path

import pytest

from . import report

_results = {}


def pytest_addoption(parser):
    parser.addoption("--device", default="cpu", choices=["cpu", "cuda"])
    parser.addoption("--peers-python", default=sys.executable, help="the Python that has the peers")
    parser.addoption("--without", default="", help="peers to leave out, separated by commas")
    parser.addoption("--results", default="build/bench.json", help="rewritten after each case")


def pytest_configure(config):
    for device in ("cpu", "cuda"):
        config.addinivalue_line("markers", f"{device}: measured only with --device {device}")


def pytest_collection_modifyitems(config, items):
    other = "cpu" if config.getoption("--device") == "cuda" else "cuda"
    items[:] = [item for item in items if not item.get_closest_marker(other)]


@pytest.fixture
def record(case, pytestconfig):
    """A dict for each framework's figures on one case."""
    figures = _results[case] = {}
    yield figures
    path = Path(pytestconfig.getoption("--results"))
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(
        json.dumps({"device": pytestconfig.getoption("--device"), "cases": _results}, indent=1)
    )


def pytest_terminal_summary(terminalreporter, config):
    if _results:
        terminalreporter.write(report.tables(_results, config.getoption("--device")))
