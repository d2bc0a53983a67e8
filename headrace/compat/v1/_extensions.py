"""Where the large families and the long import paths go in `tf`. Each loads when it is first used."""

from __future__ import annotations

import functools
import importlib
from types import ModuleType
from typing import Any

import headrace as hr

from ._legacy import changes_nothing
from ._namespaces import ROOT, Namespace, extend, namespace, public_names

_LAYERS = "_contrib.layers _contrib.norms _contrib.optimizing _contrib.shaping _contrib.weights"
_KERAS = ("activations", "backend", "initializers", "layers", "regularizers")
_SEQ2SEQ = "_contrib.attention _contrib.beam_search _contrib.decoding _contrib.helpers"

# Each namespace gets the names of these: a file if it starts with "_" or "..", and else another
# namespace. "." is `tf` itself.
_SOURCES = {
    ".": "_options _overrides _placement _switches",
    "metrics": "_metrics _metrics_binary _metrics_ranking",
    "contrib.layers": _LAYERS,
    "contrib.framework": "_contrib.checkpoints _contrib.scopes _contrib.variables",
    "contrib.learn.preprocessing": "_contrib.vocabulary",
    "nest": "_nest",
    "nn.rnn_cell": "...nn.rnn_cell _contrib.core_wrappers",
    "contrib.slim": "contrib.layers contrib.framework",
    "contrib.slim.learning": "_contrib.learning",
    "contrib.slim.evaluation": "_contrib.evaluation",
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
    **{f"keras.{name}": f"_keras.{name}" for name in _KERAS},
    "python.training.moving_averages": "_contrib.averages train",
    "python.layers.utils": "_contrib.utils",
    "python.ops.rnn_cell_impl": "contrib.rnn",
}
# The modules under each path, which all show the names of one source.
_LONG_PATHS = [
    ("contrib.layers.python.layers", "contrib.layers",
     "layers initializers regularizers normalization optimizers encoders embedding_ops summaries"),
    ("contrib.slim", "contrib.layers", "initializers layers regularizers"),
    ("contrib.slim", "contrib.framework", "variables"),
    ("contrib.layers.python.layers", "contrib.layers.utils", "utils"),
    ("contrib.framework.python.ops", "contrib.framework", "ops variables"),
    ("contrib.framework.python.framework", "contrib.framework", "checkpoint_utils"),
    ("contrib.losses.python.losses", "contrib.losses", "loss_ops"),
    ("contrib.slim.python.slim", "contrib.slim.learning", "learning"),
    ("contrib.slim.python.slim", "contrib.slim.model_analyzer", "model_analyzer"),
    ("contrib.training.python.training", "contrib.training", "hparam training"),
    ("contrib.rnn.python.ops", "contrib.rnn", "core_rnn_cell rnn_cell rnn lstm_ops gru_ops"),
    ("contrib.crf.python.ops", "contrib.crf", "crf"),
    ("contrib.seq2seq.python.ops", "contrib.seq2seq",
     "attention_wrapper basic_decoder beam_search_decoder beam_search_ops decoder helper loss"),
    ("contrib.legacy_seq2seq.python.ops", "contrib.legacy_seq2seq", "seq2seq"),
    ("python.framework", ".", "constant_op random_seed sparse_tensor tensor_shape tensor_util"),
    ("python.framework", "errors", "errors errors_impl"),
    ("python.ops", ".",
     """check_ops clip_ops data_flow_ops gen_array_ops gen_math_ops gradients gradients_impl linalg_ops
     logging_ops parsing_ops partitioned_variables random_ops script_ops sparse_ops special_math_ops
     standard_ops string_ops template variable_scope variables"""),
    ("python.ops", "nn", "candidate_sampling_ops ctc_ops embedding_ops gen_nn_ops nn nn_impl"),
    ("python.ops", "image", "image_ops image_ops_impl"),
    ("python.ops", "metrics", "metrics metrics_impl"),
    ("python.ops.losses", "losses", "losses losses_impl"),
    ("python.layers", "layers", "base convolutional core layers normalization pooling"),
    ("python.training", "train",
     """adam basic_session_run_hooks checkpoint_management checkpoint_utils coordinator gradient_descent
     input learning_rate_decay momentum monitored_session queue_runner rmsprop saver session_run_hook
     supervisor training training_util"""),
    ("python.client", ".", "session"),
    ("python.summary", "summary", "summary"),
    ("core.framework", ".", "graph_pb2 summary_pb2"),
    ("core.example", "train", "example_pb2 feature_pb2"),
    ("python.framework", "contrib.framework", "smart_cond"),
    ("python.lib.io", "python_io", "tf_record"),
    ("python.util", "compat", "compat"),
    ("core.protobuf", ".", "config_pb2"),
    *[(f"{top}.keras", f"keras.{name}", name) for top in ("python", "contrib") for name in _KERAS],
]  # fmt: skip
# Packages that show the names of their modules too.
_PACKAGES = {
    "contrib.layers.python.layers": "contrib.layers",
    "contrib.framework.python.ops": "contrib.framework",
}
# Names that old scripts reach in TensorFlow's own modules, by the file that has them here.
_INTERNALS = {
    "contrib.rnn.python.ops.core_rnn_cell": ("_contrib.cells", {"_linear": "linear"}),
    "python.ops.rnn_cell_impl": ("_contrib.cells", {"_linear": "linear"}),
    "python.ops.gen_nn_ops": ("_overrides", {"relu_grad": "relu_grad", "_relu_grad": "relu_grad"}),
    "contrib.seq2seq.python.ops.attention_wrapper": (
        "_contrib.attention",
        {name: name for name in ("_BaseAttentionMechanism", "_compute_attention")},
    ),
    "initializers": (
        "_keras.initializers",
        {name: name for name in ("identity", "lecun_normal", "lecun_uniform")},
    ),
}
# Where the small names of `_switches.GROUPS` go.
_GROUPS = """compat config config.experimental config.optimizer config.threading contrib.learn.ModeKeys
    estimator.ModeKeys logging python.client.timeline random test train"""
# Names of headrace for which a later source has a form that takes more arguments.
_REPLACED = "ConfigProto GPUOptions OptimizerOptions get_variable variable_scope"


def _at(tf: ModuleType, path: str) -> Any:
    """The namespace at `path`, which is made if it is new."""
    module, parts = tf, list(filter(None, path.split(".")))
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
            names |= public_names(_at(tf, source))
    return names


def _file(name: str) -> Any:
    return importlib.import_module(f".{name}", ROOT)


def _renamed(file: str, names: dict[str, str]) -> dict[str, Any]:
    return {new: getattr(_file(file), old) for new, old in names.items()}


def _group(path: str) -> Any:
    return _file("_switches").GROUPS[path]


def _add_methods() -> None:
    """The engine makes objects of these classes itself, so a subclass could not carry the old methods."""

    def setter(field: str) -> Any:
        return lambda scope, value: setattr(scope, field, value)

    methods: dict[type, dict[str, Any]] = {
        hr.Graph: {
            "gradient_override_map": lambda graph, op_type_map: _file(
                "_overrides"
            ).gradient_override_map(graph, op_type_map),
            "container": lambda graph, container_name: _file("_placement").container(
                container_name
            ),
            "colocate_with": lambda graph, op, ignore_existing=False: _file(
                "_placement"
            ).colocate_with(op),
        },
        hr.VariableScope: {
            "partitioner": None,
            "caching_device": None,
            "set_partitioner": changes_nothing,
            "set_caching_device": changes_nothing,
            **{
                f"set_{field}": setter(field)
                for field in ("dtype", "custom_getter", "use_resource")
            },
        },
        hr.RunMetadata: {"step_stats": None},
    }
    for kind, members in methods.items():
        for name, member in members.items():
            setattr(kind, name, member)


def install(tf: Any) -> None:
    tf.__class__ = Namespace
    _add_methods()
    for name in _REPLACED.split():
        del vars(tf)[name]
    tf.version = namespace("version", VERSION=tf.VERSION)
    tf.lite, tf.distribute = namespace("lite", hr.lite), namespace("distribute", hr.distribute)
    sources = _SOURCES | _PACKAGES
    for parent, source, names in _LONG_PATHS:
        sources |= {f"{parent}.{name}": source for name in names.split()}
    for path, source in sources.items():
        extend(_at(tf, path), functools.partial(_names, tf, source))
    for path, internals in _INTERNALS.items():
        extend(_at(tf, path), functools.partial(_renamed, *internals))
    for path in _GROUPS.split():
        extend(_at(tf, path), functools.partial(_group, path))
