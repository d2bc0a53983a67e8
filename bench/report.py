"""Tables of the benchmark's results, and a chart: `python -m bench.report RESULTS.json CHART.svg`."""

import json
import statistics
import sys
from pathlib import Path

from .bandwidth import KERNELS
from .frameworks import OURS, PEERS, PEERS_ON_GPU
from .models import CASES, GPU_CASES, TINY

GPU_PEERS = [name for name in PEERS | PEERS_ON_GPU if name != "TensorFlow"]


def _table(title, header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return f"\n{title}\n\n" + "".join(f"| {' | '.join(line)} |\n" for line in lines)


def _cell(case, framework, key, scale=1):
    facts = case.get(framework, {})
    if "failed" in facts or key not in facts:
        return next((state for state in ("missing", "failed") if state in facts), "not run")
    value = facts[key] * scale
    figure = f"{value:.0f}" if value >= 100 else f"{value:.3g}"
    return f"{figure} (fallback)" if "fallbacks" in facts else figure


def problems(results):
    """A line for each failure and each fallback, with its cause."""
    for name, case in results.items():
        for framework, facts in case.items():
            if "failed" in facts:
                yield f"{name}, {framework}: failed: {facts['failed']}"
            for fallback in facts.get("fallbacks", ()):
                yield f"{name}, {framework}: fallback: {fallback}"


def _notes(results):
    missing = {
        f"{framework} is missing: {facts['missing']}"
        for case in results.values()
        for framework, facts in case.items()
        if "missing" in facts
    }
    return "".join(f"\n- {line}" for line in [*sorted(missing), *problems(results)]) + "\n"


def _seconds(case, framework):
    return case.get(framework, {}).get("seconds")


def speedup(case):
    """How many times as fast as the fastest peer, or None."""
    peers = list(filter(None, (_seconds(case, peer) for peer in PEERS | PEERS_ON_GPU)))
    return min(peers) / _seconds(case, "headrace") if peers and _seconds(case, "headrace") else None


def _gpu_targets(results):
    """Only a case that every peer has run, and that took no fallback, can meet a target."""
    ratios = {
        name: speedup(case)
        for name, case in results.items()
        if all(_seconds(case, x) for x in ["headrace", *GPU_PEERS])
        and "fallbacks" not in case["headrace"]
    }
    if small := [ratio for name, ratio in ratios.items() if name in CASES]:
        yield f"the least of {len(small)} speed-ups", min(small), 1, False
        yield (
            f"geometric mean of {len(small)} speed-ups",
            statistics.geometric_mean(small),
            2.5,
            False,
        )
    for name, case in results.items():
        if name in GPU_CASES and name in ratios:
            yield f"speed-up of {name}", ratios[name], 1, False
        if share := case.get("headrace", {}).get("share_of_a_copy"):
            yield f"{name} over a copy's", share, 0.85, False


def _fma_peak(results):
    """The best that any process measured, since the machine's speed drifts."""
    return max((x.get("headrace", {}).get("fma_peak", 0) for x in results.values()), default=0)


def _shares_of_peak(results):
    ours = {name: case.get("headrace", {}) for name, case in results.items()}
    return {
        name: facts["operations"] / facts["seconds"] / _fma_peak(results)
        for name, facts in ours.items()
        if {"operations", "seconds", "fma_peak"} <= facts.keys()
    }


def _cpu_targets(results):
    """Each target's name, what was measured, the bound, and whether that is an upper one."""
    ratios = {name: speedup(results[name]) for name in CASES if speedup(results.get(name, {}))}
    if ratios:
        yield "speed-up of the slowest step", min(ratios.values()), 1.15, False
        yield (
            f"geometric mean of {len(ratios)} speed-ups",
            statistics.geometric_mean(ratios.values()),
            2.1,
            False,
        )
    for name, share in _shares_of_peak(results).items():
        if not name.startswith("small-mlp"):
            yield f"share of the FMA peak in {name}", share, 0.7, False
    if seconds := _seconds(results.get("tiny-call", {}), "headrace"):
        yield "microseconds for a tiny call, its kernel included", seconds * 1e6, 5, True
    if ratio := speedup(results.get("tiny-run", {})):
        yield "a tiny `Session.run` over TensorFlow's", 1 / ratio, 0.1, True
    case = results.get("transformer", {})
    for cache, ours, peer, bound in [
        ("warm", "warm cache", "JAX", 1),
        ("cold", "headrace", "torch.compile", 1 / 3),
    ]:
        if "first_ten_s" in case.get(ours, {}) and _seconds(case, peer):
            ratio = case[ours]["first_ten_s"] / case[peer]["first_ten_s"]
            yield f"the transformer's first ten steps, {cache}, over {peer}'s", ratio, bound, True
    if arenas := list(
        filter(None, (x.get("headrace", {}).get("arena_ratio") for x in results.values()))
    ):
        yield "the arena over the peak of live bytes, at worst", max(arenas), 1.2, True


def _verdicts(targets):
    rows = [
        [
            name,
            f"{value:.3g}",
            f"at {'most' if is_upper else 'least'} {bound:.3g}",
            "met" if (value <= bound) == is_upper else "**missed**",
        ]
        for name, value, bound, is_upper in targets
    ]
    return _table("Targets:", ["", "measured", "target", ""], rows)


def _step_tables(steps, peers):
    columns = [*OURS, *peers]

    def rows(key, scale=1):
        return [
            [name, *[_cell(case, column, key, scale) for column in columns]]
            for name, case in steps.items()
        ]

    times, starts = rows("seconds", 1e3), rows("first_ten_s")
    for time, start, case in zip(times, starts, steps.values(), strict=True):
        timed = [peer for peer in peers if _seconds(case, peer)]
        caveat = f" ({len(timed)} of {len(peers)} peers)" if timed != peers else ""
        time.append(f"{speedup(case):.2f}{caveat}" if speedup(case) else "")
        start.append(_cell(case, "warm cache", "first_ten_s"))
    return [
        _table("Milliseconds for a step:", ["", *columns, "speed-up"], times),
        _table(
            "Seconds to build and take ten steps, from a cold cache:",
            ["", *columns, "headrace, warm"],
            starts,
        ),
        _table("Peak resident memory in MiB:", ["", *columns], rows("peak_mib")),
    ]


def cpu_tables(results):
    steps = {name: case for name, case in results.items() if name in CASES}
    overheads = [
        [
            title,
            *[_cell(results.get(name, {}), x, "seconds", 1e6) for x in ("headrace", "TensorFlow")],
        ]
        for name, title in TINY.items()
    ]
    shares = [
        [name, _cell(results[name], "headrace", "operations", 1e-9), f"{share:.0%}"]
        for name, share in _shares_of_peak(steps).items()
    ]
    return "".join(
        [
            *_step_tables(steps, list(PEERS)),
            _table(
                f"Arithmetic, against a peak of {_fma_peak(steps) / 1e9:.0f} GFLOP/s:",
                ["", "GFLOP", "share of the peak"],
                shares,
            ),
            _table("Microseconds for a tiny step:", ["", "headrace", "TensorFlow"], overheads),
            _verdicts(_cpu_targets(results)),
            _notes(results),
        ]
    )


def gpu_tables(results):
    steps = {name: results.get(name, {}) for name in CASES | GPU_CASES}

    def gain(case, without):
        if _seconds(case, without) and _seconds(case, "headrace"):
            return _cell(case, without, "seconds", 1 / _seconds(case, "headrace"))
        return _cell(case, "headrace" if _seconds(case, without) else without, "seconds")

    gains = [[name, gain(x, "one stream"), gain(x, "no capture")] for name, x in steps.items()]
    rates = [
        [name, _cell(results.get(name, {}), "headrace", "bytes_per_second", 1e-9)]
        for name in KERNELS
    ]
    return "".join(
        [
            *_step_tables(steps, GPU_PEERS),
            _table(
                "How many times as fast each feature makes a step:",
                ["", "streams", "capture"],
                gains,
            ),
            _table("Bandwidth of a fused kernel:", ["", "GB/s"], rates),
            _verdicts(_gpu_targets(results)),
            _notes(results),
        ]
    )


def chart(results, path):
    import matplotlib.pyplot as plt

    names = [name for name in CASES if _seconds(results.get(name, {}), "headrace")]
    figure, axes = plt.subplots(figsize=(8, 4.4), layout="constrained")
    for peer, marker in zip(PEERS, "osD^", strict=True):
        rows = [n for n, name in enumerate(names) if _seconds(results[name], peer)]
        ratios = [
            _seconds(results[names[n]], peer) / _seconds(results[names[n]], "headrace")
            for n in rows
        ]
        axes.scatter(
            ratios, rows, marker=marker, label=peer if rows else f"{peer} (missing)", zorder=2
        )
    axes.axvline(1, color="black", label="headrace")
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.set_yticks(range(len(names)), names)
    axes.set_xlabel(
        "time for a training step, as a multiple of headrace's (further right is slower)"
    )
    axes.invert_yaxis()
    axes.grid(color="0.9")
    figure.legend(loc="outside upper center", ncols=5, frameon=False)
    with plt.rc_context({"svg.fonttype": "none"}):
        figure.savefig(path)


if __name__ == "__main__":
    chart(json.loads(Path(sys.argv[1]).read_text())["cases"], sys.argv[2])
