"""TensorFlow 1 scripts, what real TensorFlow reports for them, and how two reports are compared.

A report maps names to JSON: an API table's cases, or a training script's losses and variables.
"""

import json
import math
import re
from pathlib import Path

SCRIPTS = Path(__file__).parent / "scripts"
VALUES = Path(__file__).parent / "values"
TRAINING = sorted(path.stem for path in SCRIPTS.glob("train_*.py"))
RANDOM = "random_programs"  # a table whose cases are its first few seeds
TABLES = [*sorted(path.stem for path in SCRIPTS.glob("api_*.py")), RANDOM]
CONTRIB = sorted(path.stem for path in SCRIPTS.glob("contrib_*.py"))  # tables for TensorFlow 1.15


def parse(output):
    """The report on the last line of a script's output."""
    return json.loads(output.splitlines()[-1])["report"]


def stored(script):
    return json.loads((VALUES / f"{script}.json").read_text())


def store(script, report):
    """One line for each name, so that a change reads well as a diff."""
    lines = [f'"{name}":{json.dumps(v, separators=(",", ":"))}' for name, v in report.items()]
    (VALUES / f"{script}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


def differences(script, actual, expected):
    """A line for each place where a report, or a part of one, is not the expected one."""
    tolerance = 1e-3 if script in (*TRAINING, RANDOM) else 1e-4
    return list(_differences(actual, expected, tolerance, script))


def _differences(actual, expected, tolerance, where):
    if isinstance(actual, dict) and "error" in actual:
        yield f"{where}: {actual['error']}"
    elif isinstance(actual, dict) and isinstance(expected, dict):
        for name in {**expected, **actual}:
            pair = actual.get(name, "absent"), expected.get(name, "absent")
            yield from _differences(*pair, tolerance, f"{where}.{name}")
    elif _floats(actual) and _floats(expected) and len(actual) == len(expected):
        # Sums that cancel leave an error in proportion to their terms, not to their result.
        floor = 0.1 * max([0.01, *(abs(value) for value in expected if math.isfinite(value))])
        if not all(
            math.isclose(a, b, rel_tol=tolerance, abs_tol=tolerance * floor)
            or (math.isnan(a) and math.isnan(b))
            for a, b in zip(actual, expected, strict=True)
        ):
            yield f"{where}: got {actual}, expected {expected}"
    elif isinstance(actual, list) and isinstance(expected, list) and len(actual) == len(expected):
        for index, pair in enumerate(zip(actual, expected, strict=True)):
            yield from _differences(*pair, tolerance, f"{where}[{index}]")
    elif actual != expected and not _knows_more_sizes(actual, expected):
        yield f"{where}: got {actual}, expected {expected}"


def _floats(values):
    return isinstance(values, list) and all(isinstance(value, float) for value in values)


def _knows_more_sizes(actual, expected):
    """Static shapes must be at least as good as TensorFlow's. The real shape stands before the bar."""
    if not (isinstance(actual, str) and isinstance(expected, str) and "|" in expected):
        return False
    pattern = re.escape(expected).replace(r"\?", r"(\?|\[.*\])").replace("None", r"(None|\d+)")
    return re.fullmatch(pattern, actual) is not None
