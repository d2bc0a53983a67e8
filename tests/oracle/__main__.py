"""Runs the scripts on real TensorFlow and on headrace, and compares them and the stored values."""

import argparse
import hashlib
import json
import os
import subprocess
import sys

from tests.oracle import (
    CONTRIB,
    RANDOM,
    SCRIPTS,
    TABLES,
    TRAINING,
    differences,
    parse,
    store,
    stored,
)

HEADRACE = [sys.executable, "-m", "headrace", "run"]
ANSWERS, BATCH = SCRIPTS.parents[2] / "build" / "oracle", 250


def run(command, script, *arguments):
    """A script's report. One that stops reports its error, so that the rest still run."""
    # Only through oneDNN has TensorFlow CPU kernels for channels first and for dilated gradients.
    kernels = {"TF_ENABLE_ONEDNN_OPTS": "1"} if script in TABLES else {}
    done = subprocess.run(
        [*command, SCRIPTS / f"{script}.py", *map(str, arguments)],
        env={**os.environ, "TF_USE_LEGACY_KERAS": "1", **kernels},
        capture_output=True,
        text=True,
        errors="replace",  # TensorFlow logs the bytes of a bad record
        check=False,
    )
    return {"error": done.stderr[-2000:]} if done.returncode else parse(done.stdout)


def errors(script, report):
    return differences(script, report, report)


def write(tensorflow, script):
    report = run(tensorflow, script)
    problems = errors(script, report)
    if not problems:
        store(script, report)
    return problems


def compare(tensorflow, script):
    theirs, ours, kept = run(tensorflow, script), run(HEADRACE, script), stored(script)
    pairs = {
        "TensorFlow against stored": (theirs, kept),
        "headrace against TensorFlow": (ours, theirs),
        "headrace against stored": (ours, kept),
    }
    return [f"{who}: {line}" for who, pair in pairs.items() for line in differences(script, *pair)]


def compare_programs(tensorflow, count):
    """TensorFlow takes far longer, so its answers are kept until the script that asks for them changes."""
    version = hashlib.sha256((SCRIPTS / f"{RANDOM}.py").read_bytes()).hexdigest()[:12]
    failed = 0
    for first in range(0, count, BATCH):
        seeds = first, min(BATCH, count - first)
        kept = ANSWERS / f"{version}-{seeds[0]}-{seeds[1]}.json"
        theirs = json.loads(kept.read_text()) if kept.exists() else run(tensorflow, RANDOM, *seeds)
        if "error" not in theirs:
            ANSWERS.mkdir(parents=True, exist_ok=True)
            kept.write_text(json.dumps(theirs))
        ours = run(HEADRACE, RANDOM, *seeds)
        for seed in theirs:
            pair = ({seed: report.get(seed, report)} for report in (ours, theirs))
            problems = errors(RANDOM, {seed: theirs[seed]}) or differences(RANDOM, *pair)
            print(*[f"  {problem}\n" for problem in problems], sep="", end="", flush=True)
            failed += bool(problems)
    print(f"{count} random programs, {failed} failures")
    return failed > 0


def main():
    parser = argparse.ArgumentParser("python -m tests.oracle", description=__doc__)
    parser.add_argument("tensorflow_python", help="a Python with tensorflow and tf-keras")
    parser.add_argument("--only", default="", help="just the scripts whose names contain this")
    parser.add_argument("--write", action="store_true", help="store TensorFlow's values")
    parser.add_argument("--contrib", action="store_true", help="the scripts for TensorFlow 1.15")
    parser.add_argument("--programs", type=int, help="instead, this many random programs")
    options = parser.parse_args()
    tensorflow = [options.tensorflow_python]
    if options.programs:
        return int(compare_programs(tensorflow, options.programs))
    scripts = [s for s in (CONTRIB if options.contrib else TRAINING + TABLES) if options.only in s]
    if not scripts:
        parser.error(f"no script's name contains {options.only!r}")

    failed = False
    for script in scripts:
        problems = (write if options.write else compare)(tensorflow, script)
        print(f"{script:24}{'FAILED' if problems else 'ok'}", flush=True)
        for problem in problems:
            print(f"  {problem}")
        failed |= bool(problems)
    return int(failed)


sys.exit(main())
