import pickle
import tarfile

import pytest

from tests.oracle import files as oracle


@pytest.fixture(scope="session")
def files(pytestconfig, tmp_path_factory):
    """What real TensorFlow wrote: just now if it is at hand, and else when the archive was stored."""
    folder = tmp_path_factory.mktemp("tensorflow")
    if python := pytestconfig.getoption("--tensorflow-python"):
        oracle.write_all(python, folder)
    else:
        with tarfile.open(oracle.ARCHIVE) as archive:
            archive.extractall(folder, filter="data")
    return folder


@pytest.fixture
def tensorflow(pytestconfig, tmp_path):
    """Has real TensorFlow do some jobs; see tests/oracle/files/read.py."""

    def ask(*jobs):
        asked, answered = tmp_path / "jobs", tmp_path / "answers"
        asked.write_bytes(pickle.dumps([(kind, str(path), runs) for kind, path, runs in jobs]))
        oracle.run(pytestconfig.getoption("--tensorflow-python"), "read.py", asked, answered)
        return pickle.loads(answered.read_bytes())

    return ask
