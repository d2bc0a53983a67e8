"""What whole repositories ask of `headrace run`."""

import pytest

import headrace.compat.v1 as tf
from tests.support import python

RUN = ("-m", "headrace", "run")


def test_a_module_runs_with_its_relative_imports_and_its_arguments(tmp_path):
    (tmp_path / "package").mkdir()
    (tmp_path / "package/__init__.py").write_text("import tensorflow as tf")
    (tmp_path / "package/train.py").write_text(
        "import sys\nfrom . import tf\n"
        "print(__name__, sys.argv[1:], tf.Session().run(tf.add(1, 2)))"
    )
    done = python(*RUN, "-m", "package.train", "-m", "--steps=3", cwd=tmp_path)
    assert done.stdout == "__main__ ['-m', '--steps=3'] 3\n"


def test_a_module_that_is_not_there_is_named(tmp_path):
    with pytest.raises(AssertionError, match=r"there is no module absent\.train"):
        python(*RUN, "-m", "absent.train", cwd=tmp_path)


FLAGS = """
import tensorflow as tf
tf.flags.DEFINE_string("log_dir", "logs", "")
tf.flags.DEFINE_integer("verbosity", 7, "")
tf.flags.DEFINE_list("pdb", ["1abc"], "")
import absl.logging
try:
    tf.flags.DEFINE_string("log_dir", "again", "")
except tf.flags.DuplicateFlagError:
    print("twice")
FLAGS = tf.flags.FLAGS
tf.app.run(lambda rest: print(FLAGS.log_dir, FLAGS.verbosity, FLAGS.pdb, rest[1:]))
"""


def test_a_script_may_define_the_flags_that_absl_has(tmp_path):
    (tmp_path / "script.py").write_text(FLAGS)
    done = python(*RUN, tmp_path / "script.py", "--log_dir=mine", "rest")
    assert done.stdout.splitlines() == ["twice", "mine 7 ['1abc'] ['rest']"]


def test_a_session_lists_its_devices():
    with tf.Session(device="cpu") as session:
        [cpu] = session.list_devices()
    assert (cpu.name, cpu.device_type) == ("/job:localhost/replica:0/task:0/device:CPU:0", "CPU")
