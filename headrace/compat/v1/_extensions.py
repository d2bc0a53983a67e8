"""Where the large families and the long import paths go in `tf`. Each loads when it is first used."""

from __future__ import annotations

import functools
import importlib
from types import ModuleType
from typing import Any

import headrace as hr

from . import _overrides, _placement
from ._legacy import changes_nothing
from ._namespaces import ROOT, Namespace, extend, namespace, public_names

_LAYERS = "_contrib.layers _contrib.norms _contrib.optimizing _contrib.shaping _contrib.weights"
_SEQ2SEQ = "_contrib.attention _contrib.beam_search _contrib.decoding _contrib.helpers"

# Each namespace gets the names of these: a file if it starts with "_" or "..", and else another
# namespace. "." is `tf` itself.
_SOURCES = {
    "contrib.layers": _LAYERS,
    "contrib.framework": "_contrib.scopes _contrib.variables",
    "contrib.learn.preprocessing": "_contrib.vocabulary",
    "nest": "_nest",
    "nn.rnn_cell": "...nn.rnn_cell _contrib.core_wrappers",
    "contrib.slim": "contrib.layers contrib.framework",
    "contrib.slim.learning": "_contrib.learning",
    "contrib.slim.losses": "_contrib.losses",
    "contrib.slim.metrics": "_contrib.metrics",
    "contrib.slim.model_analyzer": "_contrib.analyzer",
    "contrib.slim.utils": "_contrib.utils",
    "contrib.layers.utils": "_contrib.utils",
    "contrib.losses": "_contrib.losses",
    "contrib.metrics": "_contrib.metrics",
    "contrib.training": "_contrib.training",
    "contrib.rnn": "nn.rnn_cell _contrib.cells _contrib.wrappers",
    "contrib.crf": "_contrib.crf",
    "contrib.seq2seq": _SEQ2SEQ,
    "contrib.legacy_seq2seq": "_contrib.legacy_seq2seq",
    "keras.activations": "_keras.activations",
    "keras.backend": "_keras.backend",
    "keras.initializers": "_keras.initializers",
    "keras.layers": "_keras.layers",
    "keras.regularizers": "_keras.regularizers",
    "python.training.moving_averages": "_contrib.averages train",
    "python.layers.utils": "_contrib.utils",
    "python.ops.rnn_cell_impl": "contrib.rnn",
}
# The modules under each path, which all show the names of one source.
_LONG_PATHS = [
    ("contrib.layers.python.layers", "contrib.layers", "layers initializers regularizers normalization optimizers encoders"),
    ("contrib.layers.python.layers", "contrib.layers.utils", "utils"),
    ("contrib.framework.python.ops", "contrib.framework", "ops variables"),
    ("contrib.slim.python.slim", "contrib.slim.learning", "learning"),
    ("contrib.slim.python.slim", "contrib.slim.model_analyzer", "model_analyzer"),
    ("contrib.rnn.python.ops", "contrib.rnn", "core_rnn_cell rnn_cell rnn lstm_ops gru_ops"),
    ("contrib.crf.python.ops", "contrib.crf", "crf"),
    ("contrib.seq2seq.python.ops", "contrib.seq2seq", "attention_wrapper basic_decoder beam_search_decoder beam_search_ops decoder helper loss"),
    ("contrib.legacy_seq2seq.python.ops", "contrib.legacy_seq2seq", "seq2seq"),
    ("python.framework", ".", "constant_op random_seed sparse_tensor tensor_shape tensor_util"),
    ("python.framework", "errors", "errors errors_impl"),
    ("python.ops", ".", "check_ops clip_ops data_flow_ops gen_array_ops gen_math_ops gradients gradients_impl linalg_ops logging_ops partitioned_variables random_ops script_ops sparse_ops special_math_ops standard_ops template variable_scope variables"),
    ("python.ops", "nn", "candidate_sampling_ops ctc_ops embedding_ops gen_nn_ops nn nn_impl"),
    ("python.ops", "image", "image_ops image_ops_impl"),
    ("python.ops", "metrics", "metrics metrics_impl"),
    ("python.ops.losses", "losses", "losses losses_impl"),
    ("python.layers", "layers", "base convolutional core layers normalization pooling"),
    ("python.training", "train", "adam basic_session_run_hooks coordinator gradient_descent input learning_rate_decay momentum monitored_session queue_runner rmsprop saver session_run_hook supervisor training training_util"),
    ("python.client", ".", "session"),
    ("python.summary", "summary", "summary"),
    ("core.protobuf", ".", "config_pb2"),
    *[(f"{top}.keras", f"keras.{name}", name) for top in ("python", "contrib") for name in ("activations", "backend", "initializers", "layers", "regularizers")],
]  # fmt: skip
# Packages that show the names of their modules too.
_PACKAGES = {
    "contrib.layers.python.layers": "contrib.layers",
    "contrib.framework.python.ops": "contrib.framework",
}
_PLACEMENT = """ConfigProto GPUOptions GraphOptions OptimizerOptions colocate_with container
    fixed_size_partitioner get_variable min_max_variable_partitioner report_uninitialized_variables
    variable_axis_size_partitioner variable_scope"""


def _at(tf: ModuleType, path: str) -> Any:
    """The namespace at `path`, which is made if it is new."""
    module, parts = tf, path.split(".")
    for count, part in enumerate(parts, 1):
        if part not in vars(module):
            setattr(module, part, namespace(".".join(parts[:count])))
        module = vars(module)[part]
    return module


def _names(tf: ModuleType, sources: str) -> dict[str, Any]:
    names: dict[str, Any] = {}
    for source in sources.split():
        if source.startswith(("_", "..")):
            relative = source if source[0] == "." else f".{source}"
            names |= public_names(importlib.import_module(relative, ROOT))
        else:
            names |= public_names(tf if source == "." else _at(tf, source))
    return names


def _set(field: str) -> Any:
    return lambda scope, value: setattr(scope, field, value)


def install(tf: Any) -> None:
    tf.__class__ = Namespace
    vars(tf).update({name: getattr(_placement, name) for name in _PLACEMENT.split()})
    tf.RegisterGradient = _overrides.RegisterGradient
    tf.model_variables = lambda scope=None: hr.get_collection(hr.GraphKeys.MODEL_VARIABLES, scope)
    tf.random.set_seed = hr.set_random_seed
    tf.version = namespace("version", VERSION=tf.VERSION)
    tf.lite, tf.distribute = namespace("lite", hr.lite), namespace("distribute", hr.distribute)
    for path in ("config", "config.experimental"):
        _at(tf, path).list_physical_devices = _placement.list_physical_devices
    tf.config.experimental.set_memory_growth = changes_nothing
    # Scripts that use no Estimator still name their modes after these.
    _at(tf, "estimator").ModeKeys = namespace(
        "estimator.ModeKeys", TRAIN="train", EVAL="eval", PREDICT="infer"
    )
    _at(tf, "contrib.learn").ModeKeys = namespace(
        "contrib.learn.ModeKeys", TRAIN="train", EVAL="eval", INFER="infer"
    )
    _at(tf, "python.client.timeline").Timeline = _placement.Timeline
    gen_nn_ops = _at(tf, "python.ops.gen_nn_ops")
    gen_nn_ops.relu_grad = gen_nn_ops._relu_grad = _overrides.relu_grad

    # The engine makes objects of these classes itself, so a subclass could not carry the old methods.
    methods: dict[type, dict[str, Any]] = {
        hr.Graph: {
            "gradient_override_map": _overrides.gradient_override_map,
            "container": staticmethod(_placement.container),
            "colocate_with": staticmethod(_placement.colocate_with),
        },
        hr.VariableScope: {
            "partitioner": None,
            "caching_device": None,
            "set_partitioner": changes_nothing,
            "set_caching_device": changes_nothing,
            "set_dtype": _set("dtype"),
            "set_custom_getter": _set("custom_getter"),
            "set_use_resource": _set("use_resource"),
        },
        hr.RunMetadata: {"step_stats": None},
    }
    for kind, members in methods.items():
        for name, member in members.items():
            setattr(kind, name, member)

    sources = _SOURCES | _PACKAGES
    for parent, source, names in _LONG_PATHS:
        sources |= {f"{parent}.{name}": source for name in names.split()}
    for path, source in sources.items():
        extend(_at(tf, path), functools.partial(_names, tf, source))
    for path in ("contrib.rnn.python.ops.core_rnn_cell", "python.ops.rnn_cell_impl"):
        extend(
            _at(tf, path),
            lambda: {"_linear": importlib.import_module("._contrib.cells", ROOT).linear},
        )
