"""`make bench` runs these on the CPU. `bench.gpu` does not use pytest."""

import json
import sys
from pathlib import Path

import pytest

from . import report
from .racing import agreeing, ask, race, say  # noqa: F401

_results = {}


def pytest_addoption(parser):
    parser.addoption("--peers-python", default=sys.executable, help="the Python that has the peers")
    parser.addoption("--without", default="", help="peers to leave out, separated by commas")
    parser.addoption("--results", default="build/bench.json", help="rewritten after each case")


@pytest.fixture
def record(case, pytestconfig):
    """A dict for each framework's figures on one case."""
    figures = _results[case] = {}
    yield figures
    path = Path(pytestconfig.getoption("--results"))
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({"device": "cpu", "cases": _results}, indent=1))


def pytest_terminal_summary(terminalreporter):
    if _results:
        terminalreporter.write(report.cpu_tables(_results))
