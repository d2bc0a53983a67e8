"""The interpreter that sessions run on, for driving directly, and the delegates that plug into it."""

from ._src.engine.compiling import CompilingDelegate as _CompilingDelegate
from ._src.engine.cuda.device import CudaDevice as _CudaDevice
from ._src.engine.delegate import (
    ApplicationError,
    Delegate,
    DelegateContext,
    DelegateError,
    InterpreterError,
)
from ._src.engine.interpreter import State
from ._src.engine.kernel import Kernel, Node
from ._src.engine.lite.handles import BufferHandle
from ._src.engine.lite.interpreter import Interpreter
from ._src.engine.native.device import CpuDevice as _CpuDevice
from ._src.engine.partition import Partition
from ._src.shape.spec import Spec


class NativeDelegate(_CompilingDelegate):
    """Compiles the nodes that it claims to C, once for each set of shapes that they meet."""

    def __init__(self) -> None:
        super().__init__(_CpuDevice())


class CudaDelegate(_CompilingDelegate):
    """Compiles the nodes that it claims to a CUDA graph, once for each set of shapes that they meet."""

    def __init__(self, device_number: int = 0) -> None:
        super().__init__(_CudaDevice(device_number))
