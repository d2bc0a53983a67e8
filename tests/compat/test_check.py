"""`headrace check` lists what code uses that headrace lacks, and runs none of it."""

import json

import pytest

from headrace.__main__ import main

SCRIPT = """import tensorflow as tf
from tensorflow.contrib import gan, slim
raise SystemExit("it ran")
def model(x, nn=None):
    nn.anything(slim.conv2d(x, 1, 1, scope="a"))
    return slim.conv2d(x, 1, 1, colour=2), gan.gan_model
losses = tf.losses
losses.absent()
try:
    tf.absent
except AttributeError:
    tf.flags.FLAGS.mine
tf.keras.Sequential, tf.estimator.ModeKeys.TRAIN
"""


def checked(path, capsys):
    with pytest.raises(SystemExit) as stop:
        main(["check", str(path)])
    assert stop.value.code == 1
    return capsys.readouterr().out.replace(f"{path}/", "").replace(str(path), "").splitlines()


@pytest.mark.parametrize(
    ("start", "end"), [("", "\n"), ("\ufeff", "\r\n")], ids=["plain", "windows"]
)
def test_each_problem_has_its_line(tmp_path, capsys, start, end):
    (tmp_path / "a.py").write_bytes((start + SCRIPT.replace("\n", end)).encode())
    assert [line.partition(";")[0] for line in checked(tmp_path, capsys)] == [
        "a.py:6: headrace does not have tf.contrib.gan",
        "a.py:6: headrace's tf.contrib.slim.conv2d has no argument 'colour'",
        "a.py:8: headrace does not have tf.losses.absent",
        "a.py:13: headrace does not have tf.keras.Sequential: it runs graphs only, without Keras models",
        "4 problems in 1 file",
    ]


@pytest.mark.parametrize(
    ("name", "data", "said"),
    [
        ("a.py", b"x = 1\nprint 'old'", "a.py:2: not checked: it does not parse as Python 3"),
        ("a.py", b"x = '\xe9'", "a.py: not checked: its encoding"),
        ("a.py", "x = 1".encode("utf-16"), "a.py: not checked: it is in UTF-16"),
        ("a.py", b"x = 1\0", "a.py:1: not checked"),
        ("a.ipynb", b"[]", "a.ipynb: not checked: it is not a notebook"),
    ],
)
def test_a_file_that_cannot_be_read_gets_a_line(tmp_path, capsys, name, data, said):
    (tmp_path / name).write_bytes(data)
    (tmp_path / "gone.py").symlink_to("nowhere")
    first, second, total = checked(tmp_path, capsys)
    assert first.startswith(said) and second.startswith("gone.py: not checked")
    assert total == "2 problems in 2 files"


def test_a_notebooks_cells_share_their_names(tmp_path, capsys):
    sources = ["%matplotlib inline\nimport tensorflow as tf", "!ls\ntf.GradientTape()"]
    cells = [{"cell_type": "code", "source": source} for source in sources]
    (tmp_path / "a.ipynb").write_text(json.dumps({"cells": cells}))
    line, _ = checked(tmp_path, capsys)
    assert line.startswith("a.ipynb:cell 2:2: ") and line.endswith("without eager execution")


def test_a_clean_script_passes_and_a_missing_one_is_named(tmp_path, capsys):
    (tmp_path / "a.py").write_text("import tensorflow as tf\ntf.contrib.seq2seq.BasicDecoder")
    main(["check", str(tmp_path / "a.py")])
    assert capsys.readouterr().out == "no problems in 1 file\n"
    with pytest.raises(SystemExit, match="there is no file or folder"):
        main(["check", str(tmp_path / "b.py")])
