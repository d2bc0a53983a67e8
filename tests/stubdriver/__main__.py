"""`python -m tests.stubdriver SCRIPT [ARGS]` or `-m MODULE [ARGS]` runs it on the real CuPy, with no GPU."""

from tests.program import program_from_arguments

from . import install, why_not

run = program_from_arguments(__doc__, "stubdriver: cuda:0 is a stub on the CPU, not a real GPU")
if why_not():
    raise SystemExit(why_not())
install()
run()
