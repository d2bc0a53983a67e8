"""Real models, by name from Hugging Face. These are skipped where it cannot be reached."""

import json
import re

import numpy as np
import onnxruntime
import pytest

import headrace as hr
from examples import gpt2
from tests.support import ROOT, python

pytestmark = pytest.mark.slow


def fetched(model, *names):
    try:
        return [gpt2.fetch(model, name) for name in names][-1]
    except Exception as error:
        pytest.skip(f"cannot fetch {model}: {error}")


@pytest.mark.parametrize("mode", ["never", "always"])
def test_minilm_matches_onnx_runtime(mode):
    path = fetched("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    model, runtime = hr.onnx.load(path), onnxruntime.InferenceSession(path)
    session, random = model.session(compile=mode), np.random.default_rng(0)
    for batch, length in ((1, 16), (8, 64)):
        feeds = {
            "input_ids": random.integers(30_000, size=(batch, length)),
            "attention_mask": np.int64(np.arange(length) < random.integers(4, length, (batch, 1))),
            "token_type_ids": random.integers(2, size=(batch, length)),
        }
        np.testing.assert_allclose(
            [*model.run(feeds, session).values()], runtime.run(None, feeds), 0, 1e-4
        )
        assert session.explain(
            model.outputs, {model.inputs[k]: x for k, x in feeds.items()}
        ).tier == ("compiled" if mode == "always" else "op by op")


@pytest.fixture
def distilgpt2():
    return fetched(
        "distilbert/distilgpt2", "config.json", "tokenizer.json", "model.safetensors"
    ).parent


def test_distilgpt2_has_the_logits_of_its_reference_implementation(distilgpt2):
    wanted = json.loads((ROOT / "tests/oracle/distilgpt2.json").read_text())
    gpt, session = gpt2.GPT2(distilgpt2), hr.Session(compile="always")
    session.run(hr.global_variables_initializer())
    (logits,) = session.run(gpt.logits(gpt.features), {gpt.tokens: [wanted["tokens"]]})
    np.testing.assert_allclose(logits[:, :: wanted["spacing"]], wanted["logits"], 0, 1e-3)
    assert logits.argmax(1).tolist() == wanted["best"]


def test_the_example_writes_and_fine_tunes(distilgpt2, tmp_path):
    (text := tmp_path / "text.txt").write_text(
        "A headrace leads the river to the mill wheel. " * 20
    )
    printed = python(
        "examples/gpt2.py", "--model", distilgpt2, "--text", text, "--steps=3", "--length=5"
    ).stdout
    first, last = map(float, re.search(r"loss: (\S+) to (\S+)", printed).groups())
    assert printed.count("The river turns the wheel, and") == 2 and last < 0.8 * first
