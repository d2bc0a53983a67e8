"""Load pretrained GPT-2 weights into a model written in headrace, write with it, and fine-tune it."""

import argparse
import json
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file
from tokenizers import Tokenizer
from tqdm import trange

import headrace as hr

BATCH, CONTEXT = 2, 64


def fetch(model, name):
    """`model` is a folder, or a name on Hugging Face."""
    return Path(model, name) if Path(model).is_dir() else Path(hf_hub_download(model, name))


class GPT2:
    def __init__(self, model):
        self.config = json.loads(fetch(model, "config.json").read_text(encoding="utf-8-sig"))
        self._stored = load_file(fetch(model, "model.safetensors"))
        self.tokens = hr.placeholder(hr.int32, [None, None], "tokens")
        self._words = self._weight("wte.weight")
        x = hr.gather(self._words, self.tokens)
        x += self._weight("wpe.weight")[: hr.shape(self.tokens)[1]]
        for layer in range(self.config["n_layer"]):
            with hr.name_scope(f"h.{layer}"):
                x = self._block(x, f"h.{layer}")
        self.features = self._norm(x, "ln_f")

    def logits(self, features):
        return hr.matmul(features, self._words, transpose_b=True)

    def _weight(self, name):
        key = name if name in self._stored else f"transformer.{name}"
        return hr.get_variable(name, initializer=self._stored.pop(key))

    def _dense(self, x, name):
        return x @ self._weight(f"{name}.weight") + self._weight(f"{name}.bias")

    def _norm(self, x, name):
        mean, variance = hr.nn.moments(x, [-1], keepdims=True)
        x = (x - mean) * hr.rsqrt(variance + self.config["layer_norm_epsilon"])
        return x * self._weight(f"{name}.weight") + self._weight(f"{name}.bias")

    def _block(self, x, name):
        batch, length, width = hr.shape(x)[0], hr.shape(x)[1], self.config["n_embd"]
        shape = [batch, length, self.config["n_head"], width // self.config["n_head"]]
        parts = hr.split(self._dense(self._norm(x, f"{name}.ln_1"), f"{name}.attn.c_attn"), 3, -1)
        heads = [hr.transpose(hr.reshape(part, shape), [0, 2, 1, 3]) for part in parts]
        mixed = hr.transpose(
            hr.nn.scaled_dot_product_attention(*heads, is_causal=True), [0, 2, 1, 3]
        )
        x += self._dense(hr.reshape(mixed, [batch, length, width]), f"{name}.attn.c_proj")
        wide = self._dense(self._norm(x, f"{name}.ln_2"), f"{name}.mlp.c_fc")
        return x + self._dense(hr.nn.gelu(wide, approximate=True), f"{name}.mlp.c_proj")


def writer(session, gpt, tokenizer):
    """Every step has the same shapes, and so is compiled once: what follows `last` is padding."""
    last = hr.placeholder(hr.int32, [])
    best = hr.nn.top_k(gpt.logits(hr.gather(gpt.features, last, axis=1)) / 0.8, 40)
    drawn = best.indices[0, hr.multinomial(best.values, 1)[0, 0]]

    def write(prompt, count):
        tokens = list(tokenizer.encode(prompt).ids)
        width = min(CONTEXT, len(tokens) + count)
        for _ in range(count):
            window = tokens[-width:]
            feeds = {gpt.tokens: [window + [0] * (width - len(window))], last: len(window) - 1}
            tokens.append(int(session.run(drawn, feeds)))
        return tokenizer.decode(tokens)

    return write


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--model", default="distilbert/distilgpt2", help="a Hugging Face name, or a folder"
    )
    parser.add_argument("--prompt", default="The river turns the wheel, and")
    parser.add_argument("--length", type=int, default=30, help="tokens to write (default: 30)")
    parser.add_argument("--text", type=Path, help="a UTF-8 text file to fine-tune on")
    parser.add_argument("--steps", type=int, default=50, help="steps of fine-tuning (default: 50)")
    options = parser.parse_args()
    hr.set_random_seed(0)
    try:
        text = options.text and options.text.read_text(encoding="utf-8-sig")
        tokenizer = Tokenizer.from_file(fetch(options.model, "tokenizer.json")).compile()
        gpt = GPT2(options.model)
    except (OSError, ValueError) as error:
        parser.error(str(error))
    corpus = np.array(tokenizer.encode(text or "").ids)
    if not options.prompt or options.steps < 1 or (options.text and len(corpus) <= CONTEXT):
        parser.error(
            f"it needs a prompt, at least 1 step, and a text of more than {CONTEXT} tokens"
        )

    session = hr.Session()
    session.run(hr.global_variables_initializer())
    write = writer(session, gpt, tokenizer)
    print(write(options.prompt, options.length))
    if options.text:
        labels = hr.placeholder(hr.int32, [None, None])
        logits = gpt.logits(gpt.features)
        loss = hr.reduce_mean(
            hr.nn.sparse_softmax_cross_entropy_with_logits(labels=labels, logits=logits)
        )
        optimizer = hr.train.AdamOptimizer(1e-4)
        train = optimizer.minimize(loss)
        session.run(hr.variables_initializer(optimizer.variables()))
        random, losses = np.random.default_rng(0), []
        for _ in (bar := trange(options.steps, desc="fine-tuning")):
            batch = corpus[
                random.integers(len(corpus) - CONTEXT, size=(BATCH, 1)) + np.arange(CONTEXT + 1)
            ]
            losses.append(
                session.run([loss, train], {gpt.tokens: batch[:, :-1], labels: batch[:, 1:]})[0]
            )
            bar.set_postfix(loss=f"{losses[-1]:.3f}")
        print(f"loss: {losses[0]:.3f} to {losses[-1]:.3f}")
        print(write(options.prompt, options.length))


if __name__ == "__main__":
    main()
