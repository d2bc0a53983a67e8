"""The interpreter that sessions run on, for driving directly, and the delegates that plug into it."""

import functools as _functools
import os as _os
from collections.abc import Sequence as _Sequence
from typing import Any as _Any

from ._models.formats import is_lite as _is_lite
from ._models.formats import load as _load
from ._models.model import Model as _Model
from ._models.model import Signature as _Signature
from ._src.engine.cuda.device import CudaDevice as _CudaDevice
from ._src.engine.lite.handles import BufferHandle
from ._src.engine.lite.interpreter import Interpreter as _Interpreter
from ._src.engine.native.device import CpuDevice as _CpuDevice
from ._src.engine.runtime.delegate import ApplicationError, Delegate, DelegateContext, DelegateError
from ._src.engine.runtime.interpreter import InterpreterError, State
from ._src.engine.runtime.jit import CompilingDelegate as _CompilingDelegate
from ._src.engine.runtime.kernel import Kernel, Node
from ._src.engine.runtime.partition import Partition
from ._src.graph.graph import Graph as _Graph
from ._src.graph.tensor import Tensor as _Tensor
from ._src.shape.spec import Spec


class Interpreter(_Interpreter):
    """Numbered tensors and nodes on the CPU: from a model's file or `from_graph`, or built up.

    `model_content` is the bytes of a `.tflite` or an ONNX file. `num_threads` limits the native
    delegate. With `experimental_preserve_all_tensors`, no tensor's memory is reused, so all can be read
    after `invoke`.
    """

    def __init__(
        self,
        model_path: str | _os.PathLike[str] | None = None,
        model_content: bytes | None = None,
        experimental_delegates: _Sequence[Delegate] | None = None,
        num_threads: int | None = None,
        *,
        experimental_preserve_all_tensors: bool = False,
    ) -> None:
        super().__init__(num_threads, experimental_preserve_all_tensors)
        if model_path is not None and model_content is not None:
            raise ValueError("pass `model_path` or `model_content`, not both")
        with _Graph().as_default():
            if model_path is not None:
                model = _load(model_path)
            elif model_content is not None and _is_lite(bytes(model_content[:8])):
                from ._tflite.importer import load_lite

                model = load_lite(bytes(model_content), "the content", None)
            elif model_content is not None:
                from .onnx import load

                model = load(bytes(model_content))
            elif experimental_delegates:
                raise ValueError("`experimental_delegates` need a model to be applied to")
            else:
                return
        self._open(model, _Signature(model.inputs, model.outputs), experimental_delegates)

        def other(key: str) -> "Interpreter":
            opened = Interpreter(num_threads=num_threads)
            opened._executor = executor
            opened._open(model, model.signatures[key], experimental_delegates)
            return opened

        executor, self._signatures = self._executor, {}
        for key, (inputs, outputs) in model._listed().items():
            make = (
                None
                if outputs is model.outputs
                else _functools.cache(_functools.partial(other, key))
            )
            self._signatures[key] = (
                make,
                list(inputs),
                [k for k, y in outputs.items() if isinstance(y, _Tensor)],
            )

    def _open(
        self, model: _Model, signature: _Signature, delegates: _Sequence[Delegate] | None
    ) -> None:
        self._load(*signature, None, delegates)
        assert self._signature
        for side, indices in zip(signature, self._signature, strict=True):
            self._described |= {n: model._details(side[name]) for name, n in indices.items()}
        self._variables = [n for n in self._variables if model._resets(self.tensor_info(n).name)]


class NativeDelegate(_CompilingDelegate):
    """Compiles the nodes that it claims to C, once for each set of shapes that they meet."""

    def __init__(self) -> None:
        super().__init__(_CpuDevice())


class CudaDelegate(_CompilingDelegate):
    """Compiles the nodes that it claims to a CUDA graph, once for each set of shapes that they meet."""

    def __init__(self, device_number: int = 0) -> None:
        super().__init__(_CudaDevice(device_number))
