"""Image ops and codecs, and the summaries of images, sound and text."""

import importlib
import os
import sys
import zlib

import numpy as np
import tensorflow.compat.v1 as tf
from common import rng
from table import batch, case, cases, fed, positive, raises, run_cases, source, x

tf.disable_v2_behavior()
image = tf.image
newer = (
    importlib.import_module("headrace.image") if "headrace" in sys.modules else tf.compat.v2.image
)
SIZES = [3, 11], [8, 2], [1, 1]
UNKNOWN = {"static": [None, None, None, 2]}


def octets(*shape):
    return fed(rng.randint(0, 256, shape), tf.uint8)


def still(*shape):
    """For ops that have no gradient in TensorFlow."""
    return fed(rng.uniform(0, 1, shape))


def old_resizing(function, make, *options):
    return lambda: [function(make(2, 5, 7, 2), size, **one) for size in SIZES for one in options]


def new_resizing(method, make=x):
    return lambda: [
        newer.resize(make(1, 5, 7, 2), size, method, antialias=antialias)
        for size in SIZES[:2]
        for antialias in (False, True)
    ]


GRIDS = {}, {"align_corners": True}, {"half_pixel_centers": True}
BOXES = [[0.1, 0.2, 0.8, 0.9], [0.9, 0.7, 0.05, 0.1], [-0.3, 0.1, 0.6, 1.4]]
cases(
    resize_bilinear=old_resizing(image.resize_bilinear, x, *GRIDS),
    resize_nearest=old_resizing(image.resize_nearest_neighbor, x, *GRIDS),
    resize_bicubic=old_resizing(image.resize_bicubic, x, *GRIDS),
    resize_area=old_resizing(image.resize_area, still, *GRIDS[:2]),
    resize_images=lambda: [
        *(image.resize_images(octets(4, 6, 1), [3, 4], method) for method in range(4)),
        image.resize_images(octets(2, 2, 1), [2, 2]),
        image.resize(x(4, 6, 1), [3, 3], preserve_aspect_ratio=True),
        image.resize_images(x(1, 4, 6, 2, **UNKNOWN), [3, 5]),
        image.resize_images(x(1, 4, 6, 2), fed([3, 5])),
    ],
    **{
        f"new_{m}": new_resizing(m)
        for m in (
            "bilinear",
            "nearest",
            "bicubic",
            "lanczos3",
            "lanczos5",
            "gaussian",
            "mitchellcubic",
        )
    },
    new_area=new_resizing("area", still),
    unknown_sizes=lambda: newer.resize(
        x(1, 9, 6, 2, **UNKNOWN), [3, 4], "lanczos3", antialias=True
    ),
    resize_with_pad=lambda: [
        image.resize_image_with_pad(x(4, 7, 1), 5, 5),
        newer.resize_with_pad(x(1, 7, 3, 2, **UNKNOWN), 4, 6),
    ],
    flips=lambda: [
        f(x(*s))
        for f in (image.flip_left_right, image.flip_up_down, image.transpose_image)
        for s in ((2, 3, 2), (2, 2, 3, 1))
    ],
    rot90=lambda: [image.rot90(still(2, 3, 2), k) for k in (0, 1, 2, -1)],
    rot90_by_data=lambda: [image.rot90(still(2, 2, 3, 1), fed(k)) for k in range(4)],
    crops=lambda: [
        image.crop_to_bounding_box(batch(2, 5, 6, 1), 1, 2, 3, 2),
        image.crop_to_bounding_box(x(5, 6, 1), fed(1), fed(2), 3, 2),
        image.pad_to_bounding_box(x(1, 2, 3, 2, **UNKNOWN), 1, 0, 4, 5),
        image.resize_image_with_crop_or_pad(x(5, 2, 1), 2, 5),
        image.resize_image_with_crop_or_pad(x(1, 2, 7, 2, **UNKNOWN), 5, 4),
        image.central_crop(x(10, 7, 1), 0.6),
        image.central_crop(x(1, 10, 7, 2, **UNKNOWN), 0.8),
        raises(ValueError, image.crop_to_bounding_box, tf.zeros([3, 3, 1]), 1, 1, 3, 1),
        raises(ValueError, image.pad_to_bounding_box, tf.zeros([3, 3, 1]), 1, 1, 3, 4),
    ],
    patches=lambda: [
        tf.extract_image_patches(x(2, 5, 6, 2), [1, 2, 3, 1], [1, 2, 1, 1], [1, 1, 2, 1], padding)
        for padding in ("SAME", "VALID")
    ],
    crop_and_resize=lambda: [
        image.crop_and_resize(
            x(2, 5, 6, 2), source(BOXES), fed([1, 0, 1]), [3, 4], extrapolation_value=2
        ),
        image.crop_and_resize(x(2, 5, 6, 2), fed(BOXES), [1, 0, 1], [1, 3], "nearest"),
    ],
    draw_boxes=lambda: [
        image.draw_bounding_boxes(
            still(2, 12, 13, n),
            fed(np.sort(rng.uniform(-0.2, 1.2, (2, 11, 2, 2)), 2).reshape(2, 11, 4)),
        )
        for n in (1, 3, 4)
    ],
    non_max_suppression=lambda: [
        image.non_max_suppression(still(12, 4), still(12), *options)
        for options in ((12, 0.1), (3,), (12, 0.0, 0.4), (0,))
    ],
    convert_dtype=lambda: [
        *(
            image.convert_image_dtype(octets(6), t)
            for t in (tf.float32, tf.uint16, tf.int8, tf.int32)
        ),
        image.convert_image_dtype(fed([-0.5, 0, 0.5, 0.999, 1, 2]), tf.uint8, True),
        image.convert_image_dtype(fed([-300, 5, 32767], tf.int16), tf.uint8, True),
    ],
    colour_spaces=lambda: [
        *(
            f(positive(2, 3, 3))
            for f in (
                image.rgb_to_yuv,
                image.yuv_to_rgb,
                image.rgb_to_yiq,
                image.yiq_to_rgb,
                image.rgb_to_grayscale,
            )
        ),
        image.grayscale_to_rgb(x(2, 2, 1)),
        image.rgb_to_grayscale(octets(3, 3, 3)),
    ],
    hsv=lambda: [
        image.rgb_to_hsv(still(20, 3)),
        image.hsv_to_rgb(still(20, 3)),
        image.rgb_to_hsv(fed([[0.0, 0, 0], [0.5, 0.5, 0.5], [1, 1, 0]])),
    ],
    tones=lambda: [
        f(make(2, 3, 3), amount)
        for f, amount in (
            (image.adjust_brightness, 0.2),
            (image.adjust_contrast, 1.7),
            (image.adjust_gamma, 0.6),
            (image.adjust_hue, -0.3),
            (image.adjust_saturation, 1.6),
        )
        for make in (still, octets)
    ],
    standardization=lambda: [
        image.per_image_standardization(v)
        for v in (batch(2, 3, 3, 2), octets(3, 3, 1), fed(np.ones((2, 2, 1))))
    ],
    roughness=lambda: [
        image.total_variation(x(3, 4, 2)),
        image.total_variation(batch(2, 3, 4, 2)),
        image.sobel_edges(x(1, 3, 4, 2)),
        image.image_gradients(x(1, 3, 4, 2)),
    ],
    psnr=lambda: [
        image.psnr(x(2, 3, 3, 1), x(2, 3, 3, 1), 2.0),
        image.psnr(octets(3, 3, 1), octets(3, 3, 1), 255),
    ],
)


def alike():
    """Of high contrast, since a small variance is mostly rounding in float32."""
    a = x(2, 13, 12, 2) + 1
    return a, a + 2 * still(2, 13, 12, 2)


cases(
    ssim=lambda: image.ssim(*alike(), 8.0),
    ssim_map=lambda: image.ssim(*alike(), 8.0, 4, return_index_map=True),
    ssim_multiscale=lambda: image.ssim_multiscale(*alike(), 8.0, (0.3, 0.7), 3),
)


def digest(tensor):
    with tf.Session() as sess:
        try:
            value = sess.run(tensor)
        except tf.errors.InvalidArgumentError:
            return "invalid"
    return f"{value.dtype}{value.shape} {zlib.crc32(value.tobytes())}"


def stored(name):
    return tf.read_file(os.path.join(os.path.dirname(__file__), "images", name))


def decoding(name, *counts):
    return lambda: [digest(image.decode_png(stored(name), channels)) for channels in counts]


cases(
    **{
        f"png_{kind}": decoding(f"{kind}.png", 0, 1, 3, 4)
        for kind in ("rgb", "rgba", "grey", "grey_alpha", "palette_alpha", "wide")
    },
    # With 4 channels, TensorFlow gives files of under 8 bits an alpha that is nearly clear.
    **{f"png_{kind}": decoding(f"{kind}.png", 0, 1, 3) for kind in ("palette", "bits")},
    png_as_uint16=lambda: [
        digest(image.decode_png(stored(name), dtype=tf.uint16)) for name in ("wide.png", "rgb.png")
    ],
    jpeg=lambda: [
        digest(image.decode_jpeg(stored(name), channels, ratio, dct_method="INTEGER_ACCURATE"))
        for name in ("rgb.jpg", "grey.jpg")
        for channels, ratio in ((0, 1), (1, 1), (3, 1), (0, 2), (0, 8))
    ],
    other_formats=lambda: [
        digest(image.decode_gif(stored("two.gif"))),
        digest(image.decode_image(stored("two.gif"))),
        digest(image.decode_image(stored("two.gif"), expand_animations=False)),
        digest(image.decode_png(stored("two.gif"))),
        digest(image.decode_bmp(stored("rgb.bmp"))),
        digest(image.decode_jpeg(stored("rgb.png"))),
        digest(image.extract_jpeg_shape(stored("rgb.jpg"))),
        digest(image.decode_image(b"no image")),
        digest(image.decode_png(tf.substr(stored("rgb.png"), 0, 100))),
        image.decode_image(stored("rgb.png"), dtype=tf.float32),
        image.is_jpeg(stored("rgb.jpg")),
    ],
    png_round_trip=lambda: [
        image.decode_png(image.encode_png(octets(2, 1, n))) for n in (1, 2, 3, 4)
    ],
)


@case
def summaries():
    signed = np.float32([-1, 0.5, 0.25, np.nan, 0, 0]).reshape(1, 1, 2, 3)
    tf.summary.image("signed", signed, 1)
    tf.summary.image("plain", np.arange(12, dtype=np.float32).reshape(3, 2, 2, 1), 2, family="f")
    tf.summary.audio("sound", np.float32([[0, 0.3, -1, 2]]), 8000)
    tf.summary.text("words", tf.constant([["a", "é"]]))
    with tf.Session() as sess:
        values = tf.Summary.FromString(sess.run(tf.summary.merge_all())).value
        pictures = [sess.run(image.decode_png(v.image.encoded_image_string)) for v in values[:3]]
    return (
        [v.tag for v in values],
        pictures,
        str(values[3].audio),
        str(values[4].tensor),
        values[4].metadata.plugin_data.plugin_name,
    )


run_cases()
