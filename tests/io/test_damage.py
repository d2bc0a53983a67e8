"""Damaged data files. Each gives a result or an error of ours, and takes little memory."""

import contextlib
import gzip
import io
import tracemalloc
import warnings
import zlib

import numpy as np
import pytest
from PIL import Image

import headrace as hr
from headrace._io.records import framed
from headrace.compat.v1._mnist import read_idx
from tests.support import open_session
from tests.tensorflow_files.test_fuzzing import damaged

PARSERS = {}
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
