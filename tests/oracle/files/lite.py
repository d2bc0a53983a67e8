"""Run by real TensorFlow: `lite.py FOLDER` converts models, and stores what LiteRT says of each.

With files after the folder, it stores that for those instead.
"""

import os
import pickle
import sys
import tempfile
from pathlib import Path

os.environ["TF_USE_LEGACY_KERAS"] = "1"

import graphs
import numpy as np
from ai_edge_litert.interpreter import Interpreter

RANDOM = np.random.default_rng(0)
DETAILS = ("name", "shape", "shape_signature", "dtype", "quantization", "quantization_parameters")


def sample(detail):
    shape, dtype = tuple(detail["shape"]), np.dtype(detail["dtype"])
    for value in graphs.FEEDS.values():
        if (value.shape[1:], value.dtype) == (shape[1:], dtype) and detail["shape_signature"][
            0
        ] in (-1, 3):
            return value
    if dtype.kind == "f" or not detail["quantization"][0]:
        return RANDOM.uniform(0, 2, shape).astype(dtype)
    return RANDOM.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype)


def plain(detail):
    detail["quantization_parameters"].pop("block_size", None)  # only its latest versions have it
    return {key: np.dtype(detail[key]).name if key == "dtype" else detail[key] for key in DETAILS}


def answers(**source):
    """It is invoked twice, for the sake of those with a state."""
    interpreter = Interpreter(**source)
    inputs, outputs = interpreter.get_input_details(), interpreter.get_output_details()
    values = list(map(sample, inputs))
    for detail, value in zip(inputs, values, strict=True):
        interpreter.resize_tensor_input(detail["index"], value.shape)
    interpreter.allocate_tensors()
    results = []
    for _ in range(2):
        for detail, value in zip(inputs, values, strict=True):
            interpreter.set_tensor(detail["index"], value)
        interpreter.invoke()
        results.append([interpreter.get_tensor(x["index"]) for x in outputs])
    found = {"inputs": list(map(plain, inputs)), "outputs": list(map(plain, outputs))}
    return found | {
        "values": values,
        "results": results,
        "signatures": interpreter.get_signature_list(),
    }


def converted():
    import tensorflow as tf
    import tf_keras as keras

    specs = [tf.TensorSpec(x.shape, x.dtype, name) for name, x in graphs.FEEDS.items()]
    make = tf.lite.TFLiteConverter

    def results(name, *xs):
        return tf.nest.flatten(graphs.cases(tf.compat.v1, *xs)[name]())

    def converter_of(name, picks):
        traced = tf.function(lambda *xs: [results(name, *xs)[n] for n in picks], autograph=False)
        return make.from_concrete_functions([traced.get_concrete_function(*specs)], traced)

    def runs(name, picks):
        try:
            answers(model_content=converter_of(name, picks).convert())
        except Exception:  # LiteRT has no builtin op for it
            return False
        return True

    for name in graphs.FOR_LITE:
        everything = range(len(results(name, *map(tf.constant, graphs.FEEDS.values()))))
        picks = everything if runs(name, everything) else [n for n in everything if runs(name, [n])]
        yield name, converter_of(name, picks)

    keras.utils.set_random_seed(0)
    layers, x = keras.layers, keras.Input((4, 6, 2))
    y = layers.Conv2D(8, 3, padding="same", activation="relu6", bias_initializer="normal")(x)
    y += layers.DepthwiseConv2D(2, padding="same", dilation_rate=2)(y)
    y = layers.Concatenate()(
        [layers.AveragePooling2D()(y), layers.MaxPool2D()(layers.LeakyReLU()(y))]
    )
    y = layers.Dense(16, "tanh")(layers.Flatten()(layers.Conv2DTranspose(4, 2, 2)(y)))
    network = keras.Model(x, [layers.Dense(5, "softmax")(y), y])
    for kind in ("float", "half", "dynamic", "int8", "uint8", "int16"):
        converter = make.from_keras_model(network)
        converter.optimizations = [] if kind == "float" else [tf.lite.Optimize.DEFAULT]
        if kind == "half":
            converter.target_spec.supported_types = [tf.float16]
        if "int" in kind:
            converter.representative_dataset = lambda: ([graphs.FEEDS["x"]] for _ in range(2))
            converter.inference_input_type = converter.inference_output_type = tf.as_dtype(kind)
        if kind == "int16":
            ops = tf.lite.OpsSet.EXPERIMENTAL_TFLITE_BUILTINS_ACTIVATIONS_INT16_WEIGHTS_INT8
            converter.target_spec.supported_ops = [ops]
        yield f"network {kind}", converter
    yield "lstm", make.from_keras_model(keras.Sequential([keras.Input((5, 3), 2), layers.LSTM(4)]))

    module = tf.Module()
    module.total = tf.Variable(tf.ones([4]))
    add = tf.function(
        lambda m: {"total": module.total.assign_add(m[0])}, input_signature=specs[1:2]
    )
    scale = tf.function(lambda m: {"y": m * module.total}, input_signature=specs[1:2])
    with tempfile.TemporaryDirectory() as folder:
        tf.saved_model.save(module, folder, {"add": add, "scale": scale})
        yield "signatures", make.from_saved_model(folder)


def main(folder, *paths):
    (folder := Path(folder, "lite")).mkdir(parents=True)
    for name, converter in () if paths else converted():
        (folder / f"{name}.tflite").write_bytes(converter.convert())
    for path in map(Path, paths or folder.glob("*.tflite")):
        (folder / f"{path.stem}.pickle").write_bytes(pickle.dumps(answers(model_path=str(path))))


if __name__ == "__main__":
    main(*sys.argv[1:])
