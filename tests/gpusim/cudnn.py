"""A stand-in for cuDNN's front end. It computes from the sizes and strides that it is given."""

import enum
import itertools
from types import SimpleNamespace

import numpy as np

from .cublas import tf32
from .machine import READ, WRITE, Fault, machine
from .streams import check_may_allocate, stream_of

WORKSPACE_BYTES = 1024
data_type = SimpleNamespace(
    HALF=np.float16, BFLOAT16="bfloat16", FLOAT=np.float32, DOUBLE=np.float64
)
heur_mode = enum.Enum("heur_mode", "A FALLBACK")
numerical_note = enum.Enum(
    "numerical_note", "TENSOR_CORE DOWN_CONVERT_INPUTS REDUCED_PRECISION_REDUCTION NONDETERMINISTIC"
)
_STAGES = [
    "validate",
    "build_operation_graph",
    "create_execution_plans",
    "check_support",
    "build_plans",
]


class cudnnGraphNotSupportedError(Exception):
    pass


class tensor:
    def __init__(self, dim=None, stride=None, data_type=None):
        self.dim, self.stride, self.data_type, self.is_output = dim, stride, data_type, False

    def _set(self, **fields):
        vars(self).update(fields)
        return self

    def set_output(self, flag):
        return self._set(is_output=flag)

    def set_dim(self, dim):
        return self._set(dim=dim)

    def set_stride(self, stride):
        return self._set(stride=stride)

    def set_data_type(self, data_type):
        return self._set(data_type=data_type)


def _taps(image, filters, output, pre_padding, post_padding, stride, dilation):
    """The padded size, the image's place in it, and for each tap, its index and the pixels it meets."""
    padded = [size + a + b for size, a, b in zip(image[2:], pre_padding, post_padding, strict=True)]
    axes = list(zip(padded, filters[2:], stride, dilation, strict=True))
    counts = [(size - (taps - 1) * gap - 1) // step + 1 for size, taps, step, gap in axes]
    if [image[0], filters[0], *counts] != list(output) or image[1] != filters[1]:
        raise RuntimeError("CUDNN_STATUS_BAD_PARAM")
    inside = [slice(a, a + size) for a, size in zip(pre_padding, image[2:], strict=True)]
    visits = [
        [slice(tap * gap, tap * gap + (count - 1) * step + 1, step) for tap in range(taps)]
        for (_, taps, step, gap), count in zip(axes, counts, strict=True)
    ]
    pairs = zip(np.ndindex(*filters[2:]), itertools.product(*visits), strict=True)
    return (*image[:2], *padded), (..., *inside), [((..., *a), (..., *b)) for a, b in pairs]


def _convolve(unknown, arrays, **options):
    size, inside, taps = _taps(*[x.shape for x in arrays], **options)
    x, w, y = arrays
    padded = np.zeros(size)
    padded[inside] = x
    for tap, pixels in taps:
        if unknown == 0:
            padded[pixels] += np.einsum("nkhw,kc->nchw", y, w[tap])
        elif unknown == 1:
            w[tap] += np.einsum("nchw,nkhw->kc", padded[pixels], y)
        else:
            y += np.einsum("nchw,kc->nkhw", padded[pixels], w[tap])
    x[...] = padded[inside]


def _scores(q, k, scale, is_causal):
    scores = q @ k.swapaxes(2, 3) * scale
    return np.where(np.tri(*scores.shape[2:]), scores, -np.inf) if is_causal else scores


class pygraph:
    """One operation. Like the real one, it may use TF32 unless tensor cores are deselected."""

    def __init__(self, *, io_data_type, intermediate_data_type, compute_data_type, handle):
        self._stage, self._deselected, self._is_warm = 0, [], False

    def tensor(self, dim, stride, data_type):
        return tensor(dim, stride, data_type)

    def _operation(self, inputs, count, compute):
        self._inputs, self._outputs, self._compute = (
            inputs,
            [tensor() for _ in range(count)],
            compute,
        )
        return self._outputs

    def _convolution(self, unknown, inputs, **options):
        if options["pre_padding"] != options["post_padding"]:
            raise cudnnGraphNotSupportedError("asymmetric padding")

        def compute(a, b, result):
            arrays = [a, b]
            arrays.insert(unknown, result)
            _convolve(unknown, arrays, **options)

        return self._operation(inputs, 1, compute)[0]

    def conv_fprop(self, image, weight, **options):
        return self._convolution(2, [image, weight], **options)

    def conv_dgrad(self, loss, filter, **options):
        return self._convolution(0, [filter, loss], **options)

    def conv_wgrad(self, image, loss, **options):
        return self._convolution(1, [image, loss], **options)

    def _attention(self, inputs, count, compute):
        if any(
            x.data_type not in (data_type.HALF, data_type.BFLOAT16)
            or x.stride[3] != 1
            or x.dim[3] % 8
            for x in inputs[:3]
        ):
            raise cudnnGraphNotSupportedError("attention")
        return self._operation(inputs, count, compute)

    def sdpa(self, q, k, v, *, attn_scale, use_causal_mask, generate_stats):
        def compute(q, k, v, o, stats):
            scores = _scores(q, k, attn_scale, use_causal_mask)
            stats += np.logaddexp.reduce(scores, -1, keepdims=True)
            o += np.exp(scores - stats) @ v

        return self._attention([q, k, v], 2, compute)

    def sdpa_backward(
        self, q, k, v, o, dO, stats, *, attn_scale, use_causal_mask, use_deterministic_algorithm
    ):
        def compute(q, k, v, o, dO, stats, dq, dk, dv):
            weights = np.exp(_scores(q, k, attn_scale, use_causal_mask) - stats)
            slopes = (
                weights * (dO @ v.swapaxes(2, 3) - (o * dO).sum(-1, keepdims=True)) * attn_scale
            )
            dq += slopes @ k
            dk += slopes.swapaxes(2, 3) @ q
            dv += weights.swapaxes(2, 3) @ dO

        return self._attention([q, k, v, o, dO, stats], 3, compute)

    def _advance(self, name):
        if _STAGES[self._stage] != name or not all(y.is_output and y.stride for y in self._outputs):
            raise RuntimeError(f"the graph is not ready for {name}")
        self._stage += 1

    def deselect_numeric_notes(self, notes):
        if self._stage == 3:  # at any other time there are no engines to filter
            self._deselected += notes

    def get_workspace_size(self):
        return WORKSPACE_BYTES

    def execute(self, tensor_to_device_buffer, workspace, handle=None):
        addresses = dict(tensor_to_device_buffer)
        if self._stage < len(_STAGES) or any(
            type(x) is not int for x in (workspace, *addresses.values())
        ):
            raise RuntimeError("it needs a built graph, and addresses that are plain ints")
        if not self._is_warm:
            check_may_allocate()
            self._is_warm = True
        narrows = numerical_note.TENSOR_CORE not in self._deselected

        def view(x, kind):
            if addresses[x] % 16:
                raise Fault("cuDNN needs arrays that are aligned to 16 bytes")
            return machine.view(addresses[x], x.data_type, x.dim, x.stride, kind)

        def run():
            inputs, outputs = (
                [view(x, READ) for x in self._inputs],
                [view(y, WRITE) for y in self._outputs],
            )
            is_narrowed = narrows and inputs[0][0].dtype == np.float32
            results = [np.zeros(y.shape) for y, _ in outputs]
            with np.errstate(all="ignore"):
                self._compute(
                    *[np.float64(tf32(x) if is_narrowed else x) for x, _ in inputs], *results
                )
                for (y, _), result in zip(outputs, results, strict=True):
                    y[...] = result
            scratch = machine.view(workspace, np.uint8, (WORKSPACE_BYTES,), (1,), WRITE)
            scratch[0].fill(0xFF)
            return [access for _, access in (*inputs, *outputs, scratch)]

        machine.counts["cuDNN calls"] += 1
        stream_of(handle.stream).submit("cuDNN", run)


for _name in _STAGES:
    setattr(pygraph, _name, lambda self, *args, name=_name: self._advance(name))

API = {
    "__version__": "simulated",
    "backend_version": lambda: 91900,
    "create_handle": lambda: SimpleNamespace(stream=0),
    "set_stream": lambda handle, stream: setattr(handle, "stream", stream),
    "cudnnGraphNotSupportedError": cudnnGraphNotSupportedError,
    "data_type": data_type,
    "heur_mode": heur_mode,
    "numerical_note": numerical_note,
    "pygraph": pygraph,
}
