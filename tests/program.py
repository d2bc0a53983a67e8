"""The command line of both stand-ins for a GPU: a script, or `-m` and a module, with its arguments."""

import functools
import os
import runpy
import sys


def program_from_arguments(usage, banner):
    """A function that runs it, as Python itself would."""
    is_module = sys.argv[1:2] == ["-m"]
    sys.argv = sys.argv[2:] if is_module else sys.argv[1:]
    if not sys.argv or sys.argv[0].startswith("-"):
        raise SystemExit(usage)
    print(banner, file=sys.stderr)
    if is_module:
        return functools.partial(runpy.run_module, sys.argv[0], run_name="__main__", alter_sys=True)
    sys.path.insert(0, os.path.dirname(os.path.abspath(sys.argv[0])))
    return functools.partial(runpy.run_path, sys.argv[0], run_name="__main__")
