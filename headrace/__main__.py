"""The `headrace` command. Its status is 0, 1 for a failure, or 2 for a wrong command line."""

from __future__ import annotations

import argparse
import importlib.util
import os
import re
import runpy
import sys
from collections.abc import Sequence

from . import __version__
from ._cli import models
from ._cli.doctor import doctor
from ._src.shape.paths import is_url, spelled_out
from .errors import CompileError, OpError

_MISTAKES = (OpError, CompileError, ImportError, MemoryError, OSError, RuntimeError, ValueError)


def _run(options: argparse.Namespace) -> None:
    from .compat.v1._importer import install

    if not options.module and not is_url(script := spelled_out(options.script)):
        options.script = script
    if not options.module and not os.path.isfile(options.script):
        raise SystemExit(f"headrace run: there is no script {options.script}")
    install(options.tf_version)
    sys.argv = [options.script, *options.arguments]
    if options.module:
        _run_module(options.script)
    else:
        sys.path[0] = os.path.dirname(os.path.realpath(options.script))
        runpy.run_path(options.script, run_name="__main__")


def _run_module(name: str) -> None:
    """As `python -m` does, so that relative imports work."""
    sys.path[0] = os.getcwd()
    try:
        found = not name.startswith(".") and importlib.util.find_spec(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):  # a package's own import failed
            raise
        found = None
    if not found:
        raise SystemExit(f"headrace run: there is no module {name}")
    runpy.run_module(name, run_name="__main__", alter_sys=True)


def _check(options: argparse.Namespace) -> None:
    from .compat.v1._check import check

    if not check(options.path):
        sys.stdout.flush()
        raise SystemExit(1)


def _version(text: str) -> str:
    if not re.fullmatch(r"\d+\.\d+(\.\d+\S*)?", text):
        raise argparse.ArgumentTypeError(f"expected a version such as 2.7.0, not {text!r}")
    return text


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number of 1 or more, not {text!r}")
    return int(text)


def _shape(text: str) -> tuple[str, tuple[int, ...]]:
    name, _, sizes = text.rpartition("=")
    return name, tuple(map(_positive, sizes.replace(",", "x").split("x"))) if sizes else ()


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("headrace", description="A static-graph training engine.")
    parser.add_argument("--version", action="version", version=f"headrace {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND", dest="name")

    def command(
        name: str, function: object, text: str, *parents: argparse.ArgumentParser
    ) -> argparse.ArgumentParser:
        added = commands.add_parser(name, help=text, description=text, parents=parents)
        added.set_defaults(command=function)
        return added

    model, running = (
        argparse.ArgumentParser(add_help=False),
        argparse.ArgumentParser(add_help=False),
    )
    model.add_argument("model", metavar="MODEL", help="a saved model's folder, or a model's file")
    running.add_argument(
        "--shape",
        type=_shape,
        action="append",
        default=[],
        metavar="[INPUT=]8x64",
        help="an input's shape, or with no name that of all that it fits; other unknown sizes are 1",
    )
    running.add_argument("--device", help="auto, cpu, cuda or cuda:N")

    run = command("run", _run, "run a TensorFlow 1 script, unedited")
    run.add_argument("--tf-version", type=_version, help="what tf.__version__ says (1.15.5)")
    run.add_argument("script", help="a Python file, in which `tensorflow` is headrace.compat.v1")
    run.add_argument(
        "-m", dest="module", action="store_true", help="the script is a module, as for python -m"
    )
    run.add_argument("arguments", nargs=argparse.REMAINDER, help="passed on to the script")
    scan = command("check", _check, "list what TensorFlow code uses that headrace lacks")
    scan.add_argument("path", metavar="PATH", help="a script, a notebook or a folder; none is run")
    check = command(
        "doctor", doctor, "check the devices, compilers and libraries, and say what to install"
    )
    check.add_argument(
        "--bench",
        action="store_true",
        help="also time six training steps, beside PyTorch if it is installed, within two minutes",
    )
    command("inspect", models.inspect, "show a model's signatures, ops and parameters", model)
    draw = command(
        "draw", models.draw, "draw a model's graph, or its compiled plan, as SVG", model, running
    )
    draw.add_argument(
        "-o",
        "--output",
        help="the file to write, or - to print it; by default MODEL's name with .svg",
    )
    draw.add_argument("--plan", action="store_true", help="draw the kernels and their streams")
    draw.add_argument("--depth", type=_positive, help="show this many levels of name scopes")
    bench = command("bench", models.bench, "time a model on made-up inputs", model, running)
    bench.add_argument("--runs", type=_positive, default=30, help="how many to time (30)")
    bench.add_argument("--profile", action="store_true", help="also time each kernel")
    convert = command("convert", models.convert, "convert between saved models and ONNX", model)
    convert.add_argument(
        "target", metavar="TARGET", help="a file that ends in .onnx, or else a saved model's folder"
    )
    convert.add_argument(
        "--trainable", action="store_true", help="make an ONNX or PyTorch model's weights variables"
    )
    return parser


def main(arguments: Sequence[str] | None = None) -> None:
    options = _parser().parse_args(arguments)
    if options.name == "run":  # a script's own errors keep their traceback
        return _run(options)
    try:
        options.command(options)
        sys.stdout.flush()
    except BrokenPipeError:  # as after `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except KeyboardInterrupt:
        raise SystemExit(130) from None
    except _MISTAKES as error:
        raise SystemExit(f"headrace {options.name}: {error}") from None


if __name__ == "__main__":
    main()
