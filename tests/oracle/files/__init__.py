"""Files that real TensorFlow writes for headrace to read, and the other way round."""

import subprocess
from pathlib import Path

HERE = Path(__file__).parent
ARCHIVE = HERE.parents[1] / "formats" / "tensorflow.tar.xz"


def run(python, script, *arguments):
    done = subprocess.run([python, HERE / script, *arguments], capture_output=True, check=False)
    assert not done.returncode, done.stderr.decode(errors="replace")[-3000:]


def write_all(python, folder):
    for style in ("old", "new", "eager"):
        run(python, "write.py", folder, style)
    run(python, "lite.py", folder)
