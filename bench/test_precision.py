"""The transformer's step in float32 and under `mixed_bfloat16`, in alternating rounds."""

import time

import numpy as np
import pytest

import headrace as hr

from .models import CASES
from .shared.graph_mode import GraphModeStep


@pytest.mark.parametrize("case", ["transformer", "transformer-large"])
def test_mixed_bfloat16(case, capsys):
    model = CASES[case]()
    steps = [
        GraphModeStep(hr, model, device="cpu", compile="always", precision=precision)
        for precision in ("float32", "mixed_bfloat16")
    ]
    np.testing.assert_allclose(
        *[[step(*model.batches[0]) for _ in range(3)] for step in steps], 2e-2
    )

    def seconds(step):
        time.sleep(0.05)  # for the other's threads to stop spinning
        start = time.perf_counter()
        for _ in range(5):
            step(*model.batches[0])
        return (time.perf_counter() - start) / 5

    full, mixed = np.min([list(map(seconds, steps)) for _ in range(12)], 0)
    with capsys.disabled():
        print(
            f"\n{case}: {full * 1e3:.1f} ms, mixed {mixed * 1e3:.1f} ms: {full / mixed:.2f} times as fast"
        )
