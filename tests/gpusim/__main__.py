"""`python -m tests.gpusim SCRIPT [ARGS]` or `-m MODULE [ARGS]` runs it on the simulated GPU."""

import os
import runpy
import sys

from . import installed


def main(arguments):
    is_module = arguments[:1] == ["-m"]
    sys.argv = arguments[is_module:]
    if not sys.argv or sys.argv[0].startswith("-"):
        raise SystemExit(__doc__)
    print("gpusim: cuda:0 is simulated, not a real GPU", file=sys.stderr)
    with installed():
        if is_module:
            runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
        else:
            sys.path.insert(0, os.path.dirname(os.path.abspath(sys.argv[0])))
            runpy.run_path(sys.argv[0], run_name="__main__")


main(sys.argv[1:])
