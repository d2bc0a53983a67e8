"""The `headrace` command."""

from __future__ import annotations

import argparse
import os
import runpy
import sys
from collections.abc import Sequence

from . import __version__


def _run(options: argparse.Namespace) -> None:
    from .compat.v1._importer import install

    if not os.path.isfile(options.script):
        raise SystemExit(f"headrace run: there is no script {options.script}")
    install()
    sys.argv = [options.script, *options.arguments]
    sys.path[0] = os.path.dirname(os.path.realpath(options.script))
    runpy.run_path(options.script, run_name="__main__")


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser("headrace", description="A static-graph training engine.")
    parser.add_argument("--version", action="version", version=f"headrace {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    run = commands.add_parser("run", help="run a TensorFlow 1 script, unedited")
    run.add_argument("script", help="a Python file, in which `tensorflow` is headrace.compat.v1")
    run.add_argument("arguments", nargs=argparse.REMAINDER, help="passed on to the script")
    run.set_defaults(command=_run)
    options = parser.parse_args(arguments)
    options.command(options)


if __name__ == "__main__":
    main()
