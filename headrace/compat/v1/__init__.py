"""All of headrace, and the spellings and `contrib` names that only TensorFlow 1 scripts need."""

import sys as _sys
from typing import Any as _Any

import headrace as _hr

from ... import linalg as _linalg
from ... import signal as _signal
from ..._ops import printing as _printing
from ..._src.graph import initializers as _initializers
from ..._src.graph.ops import arithmetic as _arithmetic
from . import (
    _contrib_training,
    _data,
    _extensions,
    _files_and_text,
    _flags,
    _hooks,
    _legacy,
    _mnist,
    _model_files,
    _monitored,
    _ops,
    _queue_runners,
    _queues,
    _readers,
    _supervisor,
)
from ._namespaces import namespace as _namespace
from ._namespaces import public_names as _public_names
from ._namespaces import refuse as _refuse

_this = _sys.modules[__name__]
globals().update(_public_names(_hr), **_ops.TOP)
globals().update(_files_and_text.TOP_LEVEL)


def __getattr__(name: str) -> _Any:
    return getattr(_hr, name) if name in ("onnx", "torch") else _refuse(__name__, name)


def _pick(names: str, **more: _Any) -> dict[str, _Any]:
    return {name: getattr(_this, name) for name in names.split()} | more


__version__ = VERSION = "1.15.5"  # scripts compare it
compat = _namespace("compat", v1=_this, **_files_and_text.CONVERSIONS)

disable_v2_behavior = disable_v2_tensorshape = _legacy.disable_v2_behavior
disable_eager_execution = _legacy.disable_eager_execution
enable_v2_tensorshape = _legacy.enable_v2_tensorshape
enable_eager_execution = _legacy.enable_eager_execution
enable_resource_variables = _legacy.enable_resource_variables
disable_resource_variables = _legacy.disable_resource_variables
enable_control_flow_v2 = disable_control_flow_v2 = disable_tensor_equality = _legacy.changes_nothing
executing_eagerly = _legacy.executing_eagerly

half, double = _hr.float16, _hr.float64
to_double, to_int32, to_int64 = map(_legacy.caster, (_hr.float64, _hr.int32, _hr.int64))
div_no_nan, realdiv, floor_div, rint = _hr.divide_no_nan, _hr.truediv, _hr.floordiv, _hr.round
numpy_function = _hr.py_func
tensor_scatter_update, tensor_scatter_add = _hr.tensor_scatter_nd_update, _hr.tensor_scatter_nd_add
initialize_all_variables = _hr.global_variables_initializer
initialize_local_variables = _hr.local_variables_initializer
initialize_variables, all_variables = _hr.variables_initializer, _hr.global_variables
sparse_reduce_sum = _hr.sparse.reduce_sum
uniform_unit_scaling_initializer = _legacy.uniform_unit_scaling_initializer
Print, OpError = _printing.Print, _hr.errors.OpError
get_logger = _legacy.get_logger

errors, layers, losses, distributions = (
    _namespace(name, getattr(_hr, name)) for name in ("errors", "layers", "losses", "distributions")
)
summary = _namespace(
    "summary", _hr.summary, Summary=_hr.Summary, FileWriterCache=_hooks.FileWriterCache
)
sparse = _namespace("sparse", _hr.sparse, matmul=_hr.sparse.sparse_dense_matmul, **_ops.SPARSE)
bitwise = _namespace("bitwise", _hr.bitwise)
manip = _namespace(
    "manip",
    **_pick("batch_to_space_nd gather_nd reshape reverse roll scatter_nd space_to_batch_nd tile"),
)
nn = _namespace(
    "nn",
    _hr.nn,
    rnn_cell=_namespace("nn.rnn_cell"),
    fused_batch_norm=_legacy.fused_batch_norm,
    max_pool2d=_hr.nn.max_pool,
    avg_pool2d=_hr.nn.avg_pool,
    **_ops.NN,
)
train = _namespace(
    "train",
    _hr.train,
    _hooks,
    _monitored,
    _queue_runners,
    queue_runner=_namespace("train.queue_runner", _queue_runners),
    Supervisor=_supervisor.Supervisor,
    SaverDef=_namespace("train.SaverDef", V1=1, V2=2),
    piecewise_constant_decay=_hr.train.piecewise_constant,
)
math = _namespace(
    "math",
    **_ops.MATH,
    special=_namespace("math.special", **_pick("bessel_i0 bessel_i0e bessel_i1 bessel_i1e")),
    **{name: getattr(_hr, name) for name in _arithmetic.__all__ if not name.startswith("where")},
    **_pick(
        """angle argmax argmin atanh conj cosh count_nonzero cumsum divide divide_no_nan imag
        log_sigmoid mod real
        reduce_all reduce_any reduce_logsumexp reduce_max reduce_mean reduce_min reduce_prod
        reduce_std reduce_sum reduce_variance segment_sum sinh tan unsorted_segment_mean
        unsorted_segment_sum"""
    ),
    **{
        name: getattr(_hr.nn, name)
        for name in (
            "in_top_k",
            "l2_normalize",
            "log_softmax",
            "softmax",
            "softplus",
            "top_k",
            "zero_fraction",
        )
    },
)
linalg = _namespace(
    "linalg",
    _linalg,
    global_norm=_hr.global_norm,
    LinearOperatorLowerTriangular=_ops.LinearOperatorLowerTriangular,
    transpose=_hr.matrix_transpose,
    l2_normalize=_hr.nn.l2_normalize,
)
cholesky, cholesky_solve, qr, svd = linalg.cholesky, linalg.cholesky_solve, linalg.qr, linalg.svd
matrix_inverse, matrix_determinant, matrix_set_diag = linalg.inv, linalg.det, linalg.set_diag
matrix_solve, matrix_solve_ls = linalg.solve, linalg.lstsq
matrix_triangular_solve = linalg.triangular_solve
self_adjoint_eig, self_adjoint_eigvals = linalg.eigh, linalg.eigvalsh
signal, spectral = _namespace("signal", _signal), _namespace("spectral", _signal)
fft, fft2d, fft3d = signal.fft, signal.fft2d, signal.fft3d
ifft, ifft2d, ifft3d = signal.ifft, signal.ifft2d, signal.ifft3d
random = _namespace(
    "random",
    **_pick("multinomial set_random_seed truncated_normal"),
    categorical=lambda logits, num_samples, dtype=None, seed=None, name=None: _hr.multinomial(
        logits, num_samples, seed, name, dtype
    ),
    normal=_hr.random_normal,
    uniform=_hr.random_uniform,
    shuffle=_hr.random_shuffle,
    **_ops.SAMPLERS,
)
initializers = _namespace(
    "initializers",
    **{
        factory.__name__.removesuffix("_initializer"): factory
        for factory in _initializers.FACTORIES
    },
    global_variables=_hr.global_variables_initializer,
    local_variables=_hr.local_variables_initializer,
    variables=_hr.variables_initializer,
)
dtypes = _namespace(
    "dtypes",
    **_pick(
        """DType as_dtype cast bfloat16 bool complex complex64 complex128 float16 float32 float64 int8
        int16 int32 int64 uint8"""
    ),
)
debugging = _namespace("debugging", **_ops.DEBUGGING)
nest = _namespace("nest", flatten=_legacy.flatten, map_structure=_legacy.map_structure)
data = _namespace(
    "data",
    _hr.data,
    experimental=_namespace("data.experimental", **_data.EXPERIMENTAL),
    **_data.VIEWS,
)
graph_util, saved_model = _model_files.GRAPH_UTIL, _model_files.SAVED_MODEL
queue = _namespace("queue", _queues)
globals().update(_public_names(_queues), **_public_names(_readers))
TensorSpec, SparseTensorSpec = data.TensorSpec, data.SparseTensorSpec
test = _namespace("test", is_gpu_available=_legacy.is_gpu_available)
gfile = _files_and_text.TOP_LEVEL["gfile"]
logging = _namespace("logging", **_legacy.logging_members())
flags = _namespace(
    "flags",
    __getattr__=_flags.from_absl,
    FLAGS=_flags.Flags(),
    **{
        f"DEFINE_{kind}": _flags.flag_definer(kind)
        for kind in ("bool", "boolean", "enum", "float", "integer", "list", "string")
    },
)
app = _namespace("app", flags=flags, run=_flags.run_app)

_reader = _namespace("examples.tutorials.mnist.input_data", read_data_sets=_mnist.read_data_sets)
contrib = _namespace(
    "contrib",
    data=_namespace("contrib.data", data, **_data.EXPERIMENTAL),
    lookup=_files_and_text.CONTRIB_LOOKUP,
    framework=_namespace("contrib.framework", nest=nest),
    distributions=_namespace("contrib.distributions", _hr.distributions),
    training=_namespace("contrib.training", HParams=_contrib_training.HParams),
    opt=_namespace(
        "contrib.opt",
        AdamWOptimizer=_hr.train.AdamWOptimizer,
        ScipyOptimizerInterface=_contrib_training.ScipyOptimizerInterface,
    ),
)
examples = _namespace(
    "examples",
    tutorials=_namespace(
        "examples.tutorials", mnist=_namespace("examples.tutorials.mnist", input_data=_reader)
    ),
)
# Scripts reach into these for names that are also public.
python = _namespace(
    "python",
    client=_namespace(
        "python.client",
        device_lib=_namespace(
            "python.client.device_lib", list_local_devices=_legacy.list_local_devices
        ),
    ),
    framework=_namespace(
        "python.framework",
        ops=_this,
        dtypes=dtypes,
        graph_util=graph_util,
        graph_io=train,
        importer=graph_util,
    ),
    pywrap_tensorflow=_namespace(
        "python.pywrap_tensorflow", NewCheckpointReader=train.NewCheckpointReader
    ),
    saved_model=saved_model,
    tools=_model_files.TOOLS,
    ops=_namespace(
        "python.ops",
        **dict.fromkeys(
            (
                "array_ops",
                "control_flow_ops",
                "functional_ops",
                "init_ops",
                "math_ops",
                "state_ops",
                "tensor_array_ops",
            ),
            _this,
        ),
        lookup_ops=_files_and_text.LOOKUP_OPS,
        nn_ops=nn,
        rnn=nn,
        rnn_cell=nn.rnn_cell,
    ),
    platform=_namespace("python.platform", app=app, flags=flags, gfile=gfile, tf_logging=logging),
    training=_namespace("python.training", optimizer=train),
    util=_namespace("python.util", nest=nest),
)
_extensions.install(_this)
