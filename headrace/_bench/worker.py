"""One framework in a process of its own, which answers each line of its input with a line of JSON.

A case's name has it build that step and take it ten times. An empty line has it time one round.
`headrace doctor --bench` runs this module, with the arguments FRAMEWORK and DEVICE.
"""

import functools
import itertools
import json
import os
import sys
import time
import traceback
import warnings
from collections.abc import Callable
from typing import Any

from .graph_mode import headrace
from .models import SIX, Builder, Model
from .pytorch import pytorch

ROUND_SECONDS = 0.1
Facts = dict[str, Any]
Trial = tuple[Callable[[], float], Facts]  # what takes the next step, and what the first ten showed
_FALLBACK = "headrace: "  # how each FallbackWarning begins


def begin(build: Builder, model: Model, must_compile: bool) -> Trial:
    start = time.perf_counter()
    step: Any = build(model)
    batches = itertools.cycle(model.batches)
    facts: Facts = {"losses": [step(*next(batches)) for _ in range(10)]}
    facts["first_ten_s"] = time.perf_counter() - start
    if must_compile:
        plan = step.explain(*model.batches[0])
        if plan.op_by_op:
            facts["fallbacks"] = [f"some ops are not compiled, because {plan.op_by_op[0].reason}"]
        else:
            facts["kernels"] = len(plan.kernels)
            facts["operations"] = sum(kernel.operations for kernel in plan.kernels)
            facts["arena_ratio"] = plan.arena_bytes / plan.live_bytes
    return lambda: step(*next(batches)), facts


def _round(advance: Callable[[], float]) -> Facts:
    start, steps = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - start) < ROUND_SECONDS:
        advance()
        steps += 1
    return {"round": elapsed / steps}


def serve(
    load: Callable[[], Builder],
    prepare: Callable[[Builder, str], Trial],
    extras: Callable[[], Facts] = dict,
) -> None:
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # whatever the framework prints must not pass for a reply
    try:
        build = load()
    except ImportError as error:
        print(json.dumps({"missing": str(error)}), file=replies)
        return
    for line in sys.stdin:
        with warnings.catch_warnings(record=True) as caught:
            warnings.filterwarnings("always", _FALLBACK)
            try:
                if case := line.strip():
                    advance, facts = prepare(build, case)
                else:
                    facts = _round(advance)
            except Exception as error:
                traceback.print_exc()
                facts = {"failed": " ".join(f"{type(error).__name__}: {error}".split())[:300]}
        texts = [str(warning.message) for warning in caught]
        if said := [text.removeprefix(_FALLBACK) for text in texts if text.startswith(_FALLBACK)]:
            facts["fallbacks"] = said + facts.get("fallbacks", [])
        print(json.dumps(facts | extras()), file=replies)


def main(framework: str, device: str) -> None:
    loaders = {
        "NumPy": functools.partial(headrace, "cpu", compile="never"),
        "headrace": functools.partial(headrace, device),
        "PyTorch": functools.partial(pytorch, device, captures=device != "cpu"),
    }
    serve(
        loaders[framework], lambda build, case: begin(build, SIX[case](), framework == "headrace")
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
