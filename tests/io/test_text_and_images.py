"""What tests/oracle cannot hold against TensorFlow: untidy files, messages, and random ops."""

import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import headrace as hr
import headrace.compat.v1 as tf
from tests.support import python

Invalid = hr.errors.InvalidArgumentError


def run(fetches, feeds=None):
    with hr.Session(device="cpu", compile="never") as session:
        session.run(hr.lookup.tables_initializer())
        return session.run(fetches, feeds)


def draws(tensor, count=60):
    with hr.Session(device="cpu", compile="never") as session:
        return [session.run(tensor) for _ in range(count)]


def table_of(tmp_path, contents):
    (tmp_path / "words").write_bytes(contents)
    return tf.contrib.lookup.index_table_from_file(tmp_path / "words")


@pytest.mark.parametrize("contents", [b"a\nb", b"\xef\xbb\xbfa\r\nb\r\n\r\n", b"a\nb\n\n\n"])
def test_a_vocabulary_as_editors_save_it(tmp_path, contents):
    table = table_of(tmp_path, contents)
    ids, size = run([table.lookup(["a", "b", ""]), table.size()])
    assert (ids.tolist(), size) == ([0, 1, -1], 2)


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        (b"a\n\nb", "line 2 of .* is blank"),
        (b"a\rb\r", "carriage return"),
        ("a\nb".encode("utf-16"), "UTF-16"),
        (b"a\nb\na", "both 0 and 2 for b'a'"),
        (b"", "has 0 lines"),
    ],
)
def test_a_bad_vocabulary_names_the_cause(tmp_path, contents, cause):
    with pytest.raises(hr.errors.OpError, match=cause):
        run(table_of(tmp_path, contents).size())


def test_each_session_has_its_own_table_and_a_saver_says_that_it_leaves_it_out():
    table = hr.lookup.MutableHashTable(hr.int64, hr.string, "?")
    run(table.insert([1], ["one"]))
    assert run(table.lookup([1, 2], ["x", "y"])).tolist() == [b"x", b"y"]
    with pytest.warns(UserWarning, match="does not store the table"):
        hr.train.Saver(allow_empty=True)


def saved(kind):
    noise = np.random.default_rng(0).integers(256, size=(32, 32, 3), dtype=np.uint8)
    Image.fromarray(noise).save(file := io.BytesIO(), kind)
    return file.getvalue()


@pytest.mark.parametrize("kind", ["PNG", "JPEG", "GIF", "BMP"])
def test_a_truncated_image_is_an_error(kind):
    whole = saved(kind)
    for length in (0, 10, 40, len(whole) // 2):
        with pytest.raises(Invalid, match="damaged"):
            run(hr.image.decode_image(whole[:length]))


@pytest.mark.parametrize("side", [9_000, 1_000_000])
def test_a_huge_image_is_refused_by_its_header(side):
    whole = saved("PNG")
    header = b"IHDR" + struct.pack(">II", side, side) + whole[24:29]
    with pytest.raises(Invalid, match="too large"):
        run(
            hr.image.decode_png(
                whole[:12] + header + struct.pack(">I", zlib.crc32(header)) + whole[33:]
            )
        )


def test_a_jpeg_follows_its_options():
    pixels = np.asarray(Image.open(io.BytesIO(saved("PNG"))))
    data = run(
        hr.image.encode_jpeg(pixels, "rgb", 100, True, chroma_downsampling=False, x_density=72)
    )
    image = Image.open(io.BytesIO(data))
    assert (image.info["dpi"], image.info["progressive"]) == ((72, 300), 1)
    corner = run(hr.image.decode_and_crop_jpeg(data, [1, 2, 3, 4]))
    assert np.array_equal(corner, np.asarray(image)[1:4, 2:6])
    assert np.abs(np.asarray(image).astype(int) - pixels).max() <= 4


def test_random_crops_reach_every_place():
    grid = np.arange(12).reshape(3, 4, 1)
    crop = hr.image.random_crop(grid, [2, 2, 1], seed=1)
    assert crop.shape.as_list() == [2, 2, 1]
    expected = {grid[y : y + 2, x : x + 2].tobytes() for y in range(2) for x in range(3)}
    assert {found.tobytes() for found in draws(crop)} == expected
    fed = hr.placeholder(hr.int64, [None, None, 1])
    with pytest.raises(Invalid, match="no larger"):
        run(hr.image.random_crop(fed, [4, 2, 1]), {fed: grid})


def test_each_image_of_a_batch_flips_by_itself():
    images = np.tile(np.arange(2).reshape(1, 1, 2, 1), (2, 1, 1, 1))
    found = {tuple(x.ravel()) for x in draws(hr.image.random_flip_left_right(images, seed=1))}
    assert found == {(0, 1, 0, 1), (0, 1, 1, 0), (1, 0, 0, 1), (1, 0, 1, 0)}


def test_random_tones_stay_in_their_ranges():
    grey, pair = np.zeros((1, 1, 3), np.float32), np.float32([[[-1], [1]]])
    shifts = np.array(draws(hr.image.random_brightness(grey, 0.25, seed=1)))
    assert -0.25 <= shifts.min() < -0.2 and 0.2 < shifts.max() < 0.25
    factors = np.array(draws(hr.image.random_contrast(pair, 2, 3, seed=1)))[:, 0, 1]
    assert 2 <= factors.min() < 2.1 and 2.9 < factors.max() < 3


def test_distorted_boxes_meet_their_limits():
    sampled = hr.image.sample_distorted_bounding_box(
        [40, 60, 3], [[[0.25, 0.25, 0.5, 0.5]]], 1, 2, 1.0, (1, 2), (0.2, 0.5)
    )
    found = draws(sampled, 30)
    assert len({box.tobytes() for _, _, box in found}) > 20
    for (top, left, _), (height, width, channels), box in found:
        assert 480 <= height * width <= 1200 and height <= width <= 2 * height and channels == -1
        assert (
            0 <= top <= 10
            and 0 <= left <= 15
            and 20 <= top + height <= 40
            and 30 <= left + width <= 60
        )
        np.testing.assert_allclose(
            box.ravel() * [40, 60, 40, 60], [top, left, top + height, left + width], 1e-6
        )


def test_a_step_that_augments_and_resizes_stays_compiled():
    x = hr.placeholder(hr.float32, [2, 6, 6, 3])
    y = hr.image.random_flip_left_right(hr.image.random_crop(x, [2, 5, 5, 3]))
    y = hr.image.resize(hr.image.rot90(y, hr.random_uniform([], 0, 4, hr.int32)), [3, 8], "bicubic")
    with hr.Session(device="cpu", compile="always") as session:
        assert not session.explain([y, hr.gradients(y, x)], {x: np.zeros((2, 6, 6, 3))}).op_by_op


def test_tensorboard_reads_images_sound_and_text(tmp_path):
    hr.summary.image("picture", np.full((2, 3, 4, 1), 7, np.uint8), 1)
    hr.summary.audio("sound", np.zeros((1, 5, 2), np.float32), 8000)
    hr.summary.text("words", "é")
    with hr.summary.FileWriter(tmp_path) as writer:
        writer.add_summary(run(hr.summary.merge_all()), 3)
    events = EventAccumulator(str(tmp_path)).Reload()
    picture = Image.open(io.BytesIO(events.Images("picture/image")[0].encoded_image_string))
    assert np.array_equal(picture, np.full((3, 4), 7))
    assert events.Audio("sound/audio/0")[0].length_frames == 5
    assert events.Tensors("words")[0].tensor_proto.string_val == ["é".encode()]
    assert [event.step for event in hr.train.summary_iterator(*tmp_path.iterdir())] == [0, 3]


def test_the_extras_load_on_first_use():
    script = """
import sys, headrace
assert not {"headrace.image", "headrace.io", "headrace.strings"} & set(sys.modules)
import headrace.compat.v1 as tf
assert not {"PIL", "google.protobuf", "re2"} & set(sys.modules)
assert isinstance(tf.train.Example(), tf.train.Example)
"""
    python("-c", script)
