"""The command that starts MPI ranks on this machine, over loopback only."""

import sys
from pathlib import Path

_OPTIONS = ["-launcher", "fork", "-hosts", "127.0.0.1", "-iface", "lo"]
LAUNCHER = [Path(sys.executable).with_name("mpiexec"), *_OPTIONS]
