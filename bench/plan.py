"""What `bench.gpu` measures, with the most telling first."""

import os
import re
from typing import NamedTuple

from .bandwidth import KERNELS
from .models import CASES, GPU_CASES
from .shared.models import SIX

_BASE, _LARGER, _MODELS = list(SIX), [name for name in CASES if name not in SIX], list(GPU_CASES)
# A peer's losses are held against ours, so ours come first for each case.
ORDER = [
    (_BASE, ["op by op", "headrace", "PyTorch captured"]),
    (_MODELS, ["headrace", "PyTorch captured"]),
    (_BASE, ["torch.compile captured"]),
    (list(KERNELS), ["headrace"]),
    (_BASE, ["JAX", "no capture", "one stream"]),
    (_MODELS, ["torch.compile captured", "JAX"]),
    (_LARGER, ["op by op", "headrace", "PyTorch captured", "torch.compile captured", "JAX"]),
    (_LARGER + _MODELS, ["no capture", "one stream"]),
    (_BASE + _LARGER + _MODELS, ["PyTorch", "torch.compile"]),
    (_BASE + _LARGER + _MODELS, ["warm cache"]),
]
FRAMEWORKS = sorted({name for _, names in ORDER for name in names})
# Starting and compiling take far longer than timing, so small steps do that side by side.
WIDTH = max(1, min(len(SIX), (os.cpu_count() or 1) // 2))


class Wave(NamedTuple):
    """The workers that are alive at one time."""

    framework: str
    cases: list


def matches(expression, case):
    """As pytest's -k does: parts of names, with `and`, `or`, `not` and brackets."""

    def truth(word):
        return word[0] if word[0] in ("and", "or", "not") else str(word[0].lower() in case)

    try:
        return not expression.strip() or bool(eval(re.sub(r"[^\s()]+", truth, expression).strip()))
    except (SyntaxError, TypeError):
        raise SystemExit(
            f"gpu-bench: ONLY is not like `lstm and not large`: {expression}"
        ) from None


def chosen(only, without):
    """Each case and framework that was asked for, in order."""
    left_out = {name.strip() for name in without.split(",")} - {"", "headrace", "TensorFlow"}
    if unknown := left_out.difference(FRAMEWORKS):
        raise SystemExit(f"gpu-bench: WITHOUT has {min(unknown)!r}, which is none of {FRAMEWORKS}")
    pairs = [
        (case, name)
        for cases, names in ORDER
        for name in names
        for case in cases
        if name not in left_out and matches(only, case)
    ]
    if not pairs:
        raise SystemExit(f"gpu-bench: ONLY={only} matches none of {[*CASES, *GPU_CASES, *KERNELS]}")
    return pairs


def waves(pairs):
    """A large model, or a kernel whose bandwidth is measured, has the card to itself."""
    found = []
    for case, framework in pairs:
        last = found[-1] if found else Wave("", [])
        if (
            last.framework == framework
            and len(last.cases) < WIDTH
            and {case, *last.cases} <= CASES.keys()
        ):
            last.cases.append(case)
        else:
            found.append(Wave(framework, [case]))
    return found
