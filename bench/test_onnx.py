"""An imported MiniLM against ONNX Runtime, in alternating rounds."""

import statistics
import time

import numpy as np
import pytest

import headrace as hr
from headrace._src.engine.native.executable import thread_count


@pytest.mark.parametrize("shape", [(1, 16), (8, 64)], ids=str)
def test_minilm(shape, capsys):
    import onnxruntime
    from huggingface_hub import hf_hub_download

    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = thread_count()
    with hr.Graph().as_default():
        model, runtime = hr.onnx.load(path), onnxruntime.InferenceSession(path, options)
    session = model.session(device="cpu", compile="always")
    tokens = np.random.default_rng(0).integers(30_000, size=shape)
    feeds = {"input_ids": tokens, "attention_mask": tokens * 0 + 1, "token_type_ids": tokens * 0}
    steps = [lambda: [*model.run(feeds, session).values()], lambda: runtime.run(None, feeds)]
    np.testing.assert_allclose(steps[0](), steps[1](), 0, 1e-4)

    def best(step):
        time.sleep(0.2)  # until the other's threads have stopped spinning
        times = []
        for _ in range(max(3, 400 // tokens.size)):
            start = time.perf_counter()
            step()
            times.append(time.perf_counter() - start)
        return min(times) * 1e3

    ours, theirs = zip(*[list(map(best, steps)) for _ in range(25)], strict=True)
    ratio = statistics.median(np.divide(theirs, ours))
    with capsys.disabled():
        times = f"{statistics.median(ours):.1f} ms, against ONNX Runtime's {statistics.median(theirs):.1f} ms"
        print(f"\nMiniLM at {shape}: {times}: {ratio:.2f} times as fast")
