"""`python -m tests.gpusim SCRIPT [ARGS]` or `-m MODULE [ARGS]` runs it on the simulated GPU."""

from tests.program import program_from_arguments

from . import installed

run = program_from_arguments(__doc__, "gpusim: cuda:0 is simulated, not a real GPU")
with installed():
    run()
