"""Tables of the benchmark's results, and a chart: `python -m bench.report RESULTS.json CHART.svg`."""

import json
import statistics
import sys
from pathlib import Path

from .frameworks import PEERS, PEERS_ON_GPU, lineup
from .models import CASES, GPU_CASES

OVERHEAD_BOUND = ("small-mlp", "lstm", "pinn")


def _table(title, header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return f"\n{title}\n\n" + "".join(f"| {' | '.join(line)} |\n" for line in lines)


def _cell(case, framework, key, scale=1):
    facts = case.get(framework, {})
    if "seconds" not in facts or key not in facts:
        return next((state for state in ("missing", "failed") if state in facts), "not run")
    value = facts[key] * scale
    return f"{value:.0f}" if value >= 100 else f"{value:.3g}"


def _seconds(case, framework):
    return case.get(framework, {}).get("seconds")


def speedup(case):
    """How many times as fast as the fastest peer, or None."""
    peers = list(filter(None, (_seconds(case, peer) for peer in PEERS | PEERS_ON_GPU)))
    return min(peers) / _seconds(case, "headrace") if peers and _seconds(case, "headrace") else None


def _gpu_targets(results):
    ratios = {name: speedup(case) for name, case in results.items() if speedup(case)}
    if small := [ratio for name, ratio in ratios.items() if name in CASES]:
        yield "speed-up of the slowest step", min(small), 1, False
        yield (
            f"geometric mean of {len(small)} speed-ups",
            statistics.geometric_mean(small),
            1.5,
            False,
        )
    for name, case in results.items():
        if name in GPU_CASES and name in ratios:
            yield f"speed-up of {name}", ratios[name], 0.9, False
        if "share of a copy" in case:
            yield f"bandwidth of {name} over a copy's", case["share of a copy"], 0.85, False


def _gains(steps):
    def gain(case, without):
        times = _seconds(case, without), _seconds(case, "headrace")
        return f"{times[0] / times[1]:.2f}" if all(times) else ""

    rows = [
        [name, gain(case, "one stream"), gain(case, "no capture")] for name, case in steps.items()
    ]
    return _table(
        "How many times as fast each feature makes a step:", ["", "streams", "capture"], rows
    )


def _cpu_targets(results):
    """Each target's name, what was measured, the bound, and whether that is an upper one."""
    ratios = {name: speedup(results[name]) for name in CASES if speedup(results.get(name, {}))}
    if ratios:
        yield "speed-up of the slowest step", min(ratios.values()), 1.1, False
        yield (
            f"geometric mean of {len(ratios)} speed-ups",
            statistics.geometric_mean(ratios.values()),
            2,
            False,
        )
    for name, ratio in ratios.items():
        if name.startswith(OVERHEAD_BOUND):
            yield f"speed-up of {name}", ratio, 2.5, False
    if ratio := speedup(results.get("tiny-run", {})):
        yield "a tiny `Session.run` over TensorFlow's", 1 / ratio, 0.1, True
    case = results.get("transformer", {})
    for cache, key, peer, bound in [
        ("warm", "warm_first_ten_s", "JAX", 1),
        ("cold", "first_ten_s", "torch.compile", 1 / 3),
    ]:
        if key in case.get("headrace", {}) and _seconds(case, peer):
            ratio = case["headrace"][key] / case[peer]["first_ten_s"]
            yield f"the transformer's first ten steps, {cache}, over {peer}'s", ratio, bound, True
    if arenas := list(
        filter(None, (x.get("headrace", {}).get("arena_ratio") for x in results.values()))
    ):
        yield "the arena over the peak of live bytes, at worst", max(arenas), 1.2, True


def tables(results, device):
    steps = {name: case for name, case in results.items() if name in CASES | GPU_CASES}
    columns = [name for group in lineup(device) for name in group]
    targets = _cpu_targets if device == "cpu" else _gpu_targets

    def rows(key, scale=1):
        return [
            [name, *[_cell(case, each, key, scale) for each in columns]]
            for name, case in steps.items()
        ]

    times, starts = rows("seconds", 1e3), rows("first_ten_s")
    for time, start, case in zip(times, starts, steps.values(), strict=True):
        time.append(f"{speedup(case):.2f}" if speedup(case) else "")
        start.append(_cell(case, "headrace", "warm_first_ten_s"))
    verdicts = [
        [
            name,
            f"{value:.3g}",
            f"at {'most' if is_upper else 'least'} {bound:.2g}",
            "met" if (value <= bound) == is_upper else "**missed**",
        ]
        for name, value, bound, is_upper in targets(results)
    ]
    tiny = [
        [each, _cell(results["tiny-run"], each, "seconds", 1e6)]
        for each in results.get("tiny-run", ())
    ]
    return "".join(
        [
            _table("Milliseconds for a step:", ["", *columns, "speed-up"], times),
            _table(
                "Seconds to build and take ten steps, from a cold cache:",
                ["", *columns, "headrace, warm"],
                starts,
            ),
            _table("Peak resident memory in MiB:", ["", *columns], rows("peak_mib")),
            _table("Microseconds for a tiny `Session.run`:", ["", "time"], tiny)
            if device == "cpu"
            else _gains(steps),
            _table("Targets:", ["", "measured", "target", ""], verdicts),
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
