import importlib

import pytest


@pytest.fixture
def real_cupy():
    if not hasattr(importlib.import_module("cupy"), "__version__"):
        pytest.skip("the whole run is on the simulator")
