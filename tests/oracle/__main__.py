"""Runs the scripts on real TensorFlow and on headrace, and compares them and the stored values."""

import argparse
import os
import subprocess
import sys

from tests.oracle import CONTRIB, SCRIPTS, TABLES, TRAINING, differences, parse, store, stored

HEADRACE = [sys.executable, "-m", "headrace", "run"]


def run(command, script):
    """A script's report. One that stops reports its error, so that the rest still run."""
    # Only through oneDNN has TensorFlow CPU kernels for channels first and for dilated gradients.
    kernels = {"TF_ENABLE_ONEDNN_OPTS": "1"} if script in TABLES else {}
    done = subprocess.run(
        [*command, SCRIPTS / f"{script}.py"],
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


def main():
    parser = argparse.ArgumentParser("python -m tests.oracle", description=__doc__)
    parser.add_argument("tensorflow_python", help="a Python with tensorflow and tf-keras")
    parser.add_argument("--only", default="", help="just the scripts whose names contain this")
    parser.add_argument("--write", action="store_true", help="store TensorFlow's values")
    parser.add_argument("--contrib", action="store_true", help="the scripts for TensorFlow 1.15")
    options = parser.parse_args()
    tensorflow = [options.tensorflow_python]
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
