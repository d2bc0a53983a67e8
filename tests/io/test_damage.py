"""Damaged data files. Each gives a result or an error of ours, and takes little memory."""

import contextlib
import gzip
import io
import itertools
import json
import tracemalloc
import warnings
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import headrace as hr
from headrace._io.checkpoint import Checkpoint, write_arrays
from headrace._io.records import framed
from headrace._models import meta_graphs
from headrace._src.engine import cache
from headrace.compat.v1._check import check
from headrace.compat.v1._contrib_training import HParams
from headrace.compat.v1._mnist import read_idx
from headrace.onnx import _export
from tests.support import floats, open_session
from tests.tensorflow_files.test_fuzzing import damaged

PARSERS, FORMATS = {}, Path(__file__).parents[1] / "formats"
# The largest image that is accepted takes more, but none of these seeds makes one.
MOST_BYTES = 1 << 30


def parser(make):
    """`make` takes a path, and gives a sound file's bytes and a function that reads the path."""
    PARSERS[make.__name__] = make


def running(fetches):
    session = open_session("numpy")
    return lambda: session.run(fetches)


def reading_all(dataset):
    iterator, session = dataset.batch(99).make_initializable_iterator(), open_session("numpy")
    batch = iterator.get_next()
    return lambda: [session.run(iterator.initializer), session.run(batch)]


def image(format, mode):
    def make(path):
        pixels = np.random.default_rng(0).integers(256, size=(2, 5, 6, 3), dtype=np.uint8)
        first, second = (Image.fromarray(x).convert(mode) for x in pixels)
        frames = {"save_all": True, "append_images": [second]} if format == "GIF" else {}
        first.save(file := io.BytesIO(), format, **frames)
        contents = hr.io.read_file(path)
        shape = [hr.io.extract_jpeg_shape(contents)] if format == "JPEG" else []
        return file.getvalue(), running([hr.io.decode_image(contents), shape])

    return make


for kind in ["PNG RGBA", "PNG P", "PNG I;16", "JPEG RGB", "JPEG CMYK", "GIF P", "BMP RGB", "BMP P"]:
    PARSERS[kind] = image(*kind.split())

FEATURES = {
    "i": hr.train.Feature(int64_list=hr.train.Int64List(value=[0, 2])),
    "f": hr.train.Feature(float_list=hr.train.FloatList(value=[0.5, 2])),
    "b": hr.train.Feature(bytes_list=hr.train.BytesList(value=[b"text"])),
}


@parser
def example(path):
    wanted = {
        "i": hr.io.FixedLenFeature([2], hr.int64),
        "b": hr.io.VarLenFeature(hr.string),
        "s": hr.io.SparseFeature("i", "f", hr.float32, 3),
    }
    message = hr.train.Example(features={"feature": FEATURES})
    parsed = hr.io.parse_single_example(hr.io.read_file(path), wanted)
    return message.SerializeToString(deterministic=True), running(parsed)


@parser
def sequence_example(path):
    lists = {key: {"feature": [x, x]} for key, x in FEATURES.items()}
    message = hr.train.SequenceExample(
        context={"feature": FEATURES}, feature_lists={"feature_list": lists}
    )
    steps = {"i": hr.io.FixedLenSequenceFeature([2], hr.int64), "b": hr.io.VarLenFeature(hr.string)}
    context = {"f": hr.io.VarLenFeature(hr.float32)}
    parsed = hr.io.parse_single_sequence_example(hr.io.read_file(path), context, steps)
    return message.SerializeToString(deterministic=True), running(parsed)


@parser
def csv(path):
    rows = hr.data.TextLineDataset(path).map(
        lambda x: tuple(hr.io.decode_csv(x, [[0], [0.0], [""]]))
    )
    return b'1,2.5e3,"a ""b"", c"\n2147483647,,d\n', reading_all(rows)


@parser
def compressed_lines(path):
    return gzip.compress(b"one\ntwo\n", mtime=0), reading_all(hr.data.TextLineDataset(path, "GZIP"))


@parser
def fixed_records(path):
    dataset = hr.data.FixedLengthRecordDataset(path, 4, 1, 1, compression_type="ZLIB")
    return zlib.compress(bytes(range(14))), reading_all(
        dataset.map(lambda x: hr.io.decode_raw(x, hr.int16))
    )


@parser
def tf_records(path):
    return framed(b"one") + framed(b"two"), reading_all(hr.data.TFRecordDataset(path))


@parser
def encoded_strings(path):
    return b"eJxLTEoGAAJNASc", running(
        hr.io.decode_compressed(hr.io.decode_base64(hr.io.read_file(path)), "ZLIB")
    )


@parser
def vocabulary(path):
    words = hr.lookup.TextFileInitializer(path, hr.string, 0, hr.int64, 1)
    initializer = hr.lookup.StaticHashTable(words, -1).initializer
    return b"one\t1\ntwo\t9223372036854775807\n", lambda: running(initializer)()


@contextlib.contextmanager
def refusing_with_value_error(path):
    """For what is read while a graph is built. The error must be ours, and not one of Python's."""
    try:
        yield
    except ValueError as error:
        assert path in str(error) or "weight" in str(error)


@parser
def unigrams(path):
    @refusing_with_value_error(path)
    def read():
        with hr.Graph().as_default():
            hr.nn.fixed_unigram_candidate_sampler(np.int64([[0]]), 1, 1, True, 2, path)

    return b"one,10\ntwo,2.5\n", read


@parser
def mnist(path):
    read = refusing_with_value_error(path)(lambda: read_idx(*path.rsplit("/", 1)))
    return b"\0\0\x08\2\0\0\0\2\0\0\0\3abcdef", read


@parser
def checkpoint_state(path):
    text = b'model_checkpoint_path: "m\\303\\251-1"\nall_model_checkpoint_paths: "/old/\\u00e9-1"\n'
    return text, lambda: hr.train.latest_checkpoint(*path.rsplit("/", 1))


@parser
def events(path):
    """The damage is beneath the record's checksums."""

    def read():
        with open(path, "rb") as file, hr.io.TFRecordWriter(f"{path}.events") as writer:
            writer.write(file.read())
        list(hr.summary.summary_iterator(f"{path}.events"))

    return b"\x10\x07\x2a\x0a\x0a\x08\x0a\x01a\x15\0\0\x80\x3f", read


@parser
def foreign_safetensors(path):
    header = (
        b'{"a":{"dtype":"I8","shape":[2,1],"data_offsets":[0,2]},"b":{"dtype":"F32","shape":[0,3],'
    )
    header += b'"data_offsets":[2,2]}}'

    def read():
        hr.io.gfile.copy(path, f"{path}.safetensors", overwrite=True)
        reader = hr.train.NewCheckpointReader(path)
        return list(map(reader.get_tensor, reader.get_variable_to_dtype_map()))

    return len(header).to_bytes(8, "little") + header + b"\1\2", read


@parser
def unsealed_checkpoint(path):
    """Its header has no checksum, so damage reaches all that reads the metadata."""

    def read():
        hr.io.gfile.copy(path, f"{path}.safetensors", overwrite=True)
        with hr.Graph().as_default():
            reader = hr.train.NewCheckpointReader(path)
            names = list(reader.get_variable_to_shape_map())
            variables = {x: hr.Variable(reader.get_tensor(x), name="w") for x in names}
            (saver := hr.train.Saver(variables, allow_empty=True))._is_whole = True
            saver.restore(open_session("numpy"), path)

    return (FORMATS / "checkpoint-1/model-7.safetensors").read_bytes(), read


def small_model():
    x = floats([None, 2], "x")
    weights = hr.Variable(np.ones((2, 2), "f"), name="w")
    y = hr.cond(x[0, 0] > 0, lambda: hr.nn.relu(x @ weights), lambda: x)
    (session := open_session("numpy")).run(weights.initializer)
    return session, x, hr.identity(y, "y")


def loading(path):
    with hr.Graph().as_default():
        hr.load(path)


@parser
def meta_graph(path):
    """The damage is beneath the file's checksums."""
    session, _, y = small_model()
    hr.summary.histogram("y", y)
    meta = Path(hr.train.Saver().save(session, f"{path}-1") + ".meta")
    stored = Checkpoint(meta)
    arrays = {name: stored.read(name) for name in stored.shapes}

    def read():
        write_arrays(meta, arrays | {meta_graphs._TEXT: np.fromfile(path, np.uint8)}, {})
        loading(meta)

    return arrays[meta_graphs._TEXT].tobytes(), read


@parser
def text_graph(path):
    session, *_ = small_model()
    frozen = hr.graph_util.convert_variables_to_constants(session, session.graph, ["y"])

    def read():
        hr.io.gfile.copy(path, f"{path}.pbtxt", overwrite=True)
        loading(f"{path}.pbtxt")

    return str(frozen).encode(), read


@parser
def onnx_with_external_data(path):
    session, x, y = small_model()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_export, "MOST_BYTES", 4000)
        hr.onnx.export(path, [x], [y @ np.ones((2, 1000), "f")], session)
    whole = Path(path).read_bytes()
    assert b"location" in whole
    return whole, lambda: loading(path)


@parser
def pytorch_archive(path):
    return (FORMATS.parent / "torch_files/stored/tied.pt2").read_bytes(), lambda: loading(path)


@parser
def numbers(path):
    words = hr.strings.split([hr.io.read_file(path)]).values
    parsed = [hr.strings.to_number(words[:2], hr.int64), hr.strings.to_number(words, hr.float32)]
    return b"-12 9223372036854775807 1.5e38 inf", running(parsed)


@parser
def notebook(path):
    def read():
        hr.io.gfile.copy(path, f"{path}.ipynb", overwrite=True)
        check(f"{path}.ipynb")

    cell = {"cell_type": "code", "source": ["%time\n", "import tensorflow as tf\n", "tf.a(b=1)"]}
    return json.dumps({"cells": [cell]}).encode(), read


@parser
def script(path):
    text = b"# coding: utf-8\nfrom tensorflow import nn as n\ntry: n.relu(a=1)\nexcept: n.b\n"
    return text, lambda: check(path)


@parser
def hyperparameters(path):
    def read():
        with contextlib.suppress(ValueError):
            HParams(a=1, b=[0.5], c=True, d="").parse(Path(path).read_text("latin-1"))

    return b"a=3,b=[1,2e-3],c=false,d=text", read


@pytest.mark.parametrize("rounds", [20, pytest.param(2000, marks=pytest.mark.slow)])
def test_a_damaged_kernel_cache_gives_the_right_binary_or_none(tmp_path, rounds):
    def index():
        return cache.Index(tmp_path, "cc", (".c", ".so"))

    for name in "ab":
        index().add([name], name, name.encode() * 9)
    random, files = (
        np.random.default_rng(0),
        {x: x.read_bytes() for x in sorted(tmp_path.iterdir())},
    )
    for _, (path, whole) in zip(range(rounds), itertools.cycle(files.items())):
        path.write_bytes(damaged(whole, random))
        assert not (found := index().find("a")) or found.read_bytes() == b"a" * 9
        path.write_bytes(whole)


@pytest.mark.parametrize("name", PARSERS)
@pytest.mark.parametrize("rounds", [4, pytest.param(2000, marks=pytest.mark.slow)])
def test_damage_gives_a_result_or_an_error_of_ours(tmp_path, name, rounds):
    path, random = tmp_path / "file", np.random.default_rng(0)
    whole, read = PARSERS[name](str(path))
    path.write_bytes(whole)
    read()
    tracemalloc.start()
    try:
        for _ in range(rounds):
            path.write_bytes(data := damaged(whole, random))
            try:
                with warnings.catch_warnings(action="ignore"):
                    read()
            except hr.errors.OpError as error:
                assert not isinstance(error, hr.errors.UnknownError | hr.errors.InternalError), data
            assert tracemalloc.get_traced_memory()[1] < MOST_BYTES, data
    finally:
        tracemalloc.stop()
