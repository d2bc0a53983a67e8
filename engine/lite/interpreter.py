"""`lite.Interpreter`: what users call to build, size, fill and run an interpreter."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np

from ...graph.operation import Operation
from ...shape import algebra
from ...shape.dtypes import as_dtype
from ...shape.spec import Array, Spec, frozen_array
from ...shape.tensor_shape import as_dims
from ..options import Options
from ..plan.program import TensorInfo
from ..runtime.delegate import Delegate
from ..runtime.executor import Executor
from ..runtime.interpreter import InterpreterError, State
from ..runtime.kernel import Kernel
from ..session.session import Session
from .arena import Arena
from .loading import load_graph
from .storage import StoringInterpreter

_SIGNATURE = "serving_default"


class _Loan:
    """The base of a view that a caller holds. It lives as long as any array made from that view."""

    def __init__(self, array: Array) -> None:
        self.array = array
        self.__array_interface__ = array.__array_interface__


class _PythonKernel(Kernel):
    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def invoke(self, *values: Array) -> Sequence[Array]:
        results = self._function(*values)
        return results if isinstance(results, list | tuple) else [results]


class Interpreter(StoringInterpreter):
    """All of `lite.Interpreter` but the opening of files."""

    def __init__(self, num_threads: int | None, experimental_preserve_all_tensors: bool) -> None:
        if num_threads is not None and (not isinstance(num_threads, int) or num_threads < 1):
            raise ValueError(f"num_threads must be an integer of at least 1, not {num_threads!r}")
        super().__init__()
        self.num_threads = num_threads
        self.preserves_all_tensors = experimental_preserve_all_tensors
        self._variables: list[int] = []
        self._from_session: set[int] = set()  # variables that reallocating must not zero
        self._signature: tuple[dict[str, int], dict[str, int]] | None = None
        self._executor = Executor(self.device, Options(compile="never"))
        # Each signature's interpreter, which is made when it is first wanted, and its names.
        self._signatures: dict[
            str, tuple[Callable[[], Interpreter] | None, list[str], list[str]]
        ] = {}
        self._described: dict[int, dict[str, Any]] = {}  # what a file says of a tensor
        self._loans: weakref.WeakSet[_Loan] = weakref.WeakSet()

    @classmethod
    def from_graph(
        cls,
        inputs: Any,
        outputs: Any,
        session: Session | None = None,
        *,
        experimental_delegates: Sequence[Delegate] | None = None,
        **options: Any,
    ) -> Self:
        """An interpreter that computes `outputs` from `inputs`, each a list or a dict of tensors.

        Variables are copied from `session`, or else take their initial values. An input's unknown
        sizes start as 1. `experimental_delegates` are applied with `allow_dynamic_tensors`.
        """
        interpreter = cls(**options)
        interpreter._load(inputs, outputs, session, experimental_delegates)
        return interpreter

    def _load(
        self,
        inputs: Any,
        outputs: Any,
        session: Session | None,
        delegates: Sequence[Delegate] | None,
    ) -> None:
        self._signature, self._variables = load_graph(
            self, inputs, outputs, session, self._executor
        )
        self._signatures = {_SIGNATURE: (None, list(self._signature[0]), list(self._signature[1]))}
        self._from_session = set(self._variables)
        for index in self._inputs:
            spec = self._tensors[index].spec
            self.set_input_spec(
                index, spec.with_shape(tuple(1 if n is None else n for n in spec.shape or ()))
            )
        for delegate in delegates or ():
            self.modify_graph_with_delegate(delegate, allow_dynamic_tensors=True)

    # Building. All of this is refused when the interpreter is immutable.

    def add_node(
        self,
        inputs: Sequence[int],
        outputs: Sequence[int],
        kernel: Any,
        op: Operation | None = None,
    ) -> int:
        """Add a node at the end of the plan, and return its number. Input -1 is an omitted operand.

        `kernel` is a `Kernel`, or a function from arrays to arrays of the outputs' declared shapes.
        """
        self._check_mutable("add_node")
        kernel = (
            _PythonKernel(kernel)
            if callable(kernel) and not isinstance(kernel, Kernel | type)
            else kernel
        )
        return super().add_node(inputs, outputs, kernel, op)

    def set_tensor_parameters_read_only(
        self, index: int, dtype: Any, name: str, shape: Any, data: Any
    ) -> None:
        """Make a tensor a constant, copied from an array or from bytes."""
        self._check_mutable("set_tensor_parameters_read_only")
        old, spec = self.tensor_info(index), self._defined(dtype, shape)
        is_raw = isinstance(data, bytes | bytearray | memoryview)
        raw = bytes(data) if is_raw else np.asarray(data, spec.dtype.numpy).tobytes()
        if len(raw) < spec.nbytes:
            raise ValueError(f"a constant of {spec} needs {spec.nbytes} bytes, but got {len(raw)}")
        value = frozen_array(np.ndarray(spec.sizes, spec.dtype.numpy, raw))
        info = TensorInfo(name, Spec.of(value))
        if old.is_constant and old.spec.with_shape(old.spec.shape).same_as(spec):
            # Only the data changes. Nodes may have folded it, so they prepare again when next run.
            self._tensors[index], self._specs[index], self._values[index] = info, info.spec, value
            self._prepared = 0
        else:
            self._redefine(index, info, value)

    def set_tensor_parameters_read_write(
        self, index: int, dtype: Any, name: str, shape: Any, is_variable: bool = False
    ) -> None:
        """Make a tensor writable. A variable keeps its value between invocations.

        With an unknown size (None), an input must be resized and an output is dynamic.
        """
        self._check_mutable("set_tensor_parameters_read_write")
        self.tensor_info(index)
        spec = self._defined(dtype, shape) if is_variable else Spec(as_dtype(dtype), as_dims(shape))
        self._redefine(
            index,
            TensorInfo(name, spec, is_variable),
            np.zeros(spec.sizes, spec.dtype.numpy) if is_variable else None,
        )

    @staticmethod
    def _defined(dtype: Any, shape: Any) -> Spec:
        spec = Spec(as_dtype(dtype), as_dims(shape))
        if not algebra.is_defined(spec.shape):
            raise ValueError(f"a constant or a variable needs a fully known shape, not {spec}")
        return spec

    def _redefine(self, index: int, info: TensorInfo, value: Array) -> None:
        old = self._tensors[index]
        if (old.is_constant, old.is_variable) != (info.is_constant, info.is_variable) and any(
            index in self._nodes[node].inputs for node in self._delegate_of
        ):
            raise InterpreterError(
                f"a delegate relies on what kind tensor {index} is; call remove_delegates() first"
            )
        self._buffers.pop(index, None)
        self._from_session.discard(index)
        self._variables = [other for other in self._variables if other != index]
        if info.is_variable:
            self._variables.append(index)
        self.define_tensor(index, info, value)

    @property
    def variables(self) -> list[int]:
        """The tensors that `reset_all_variables` zeroes."""
        return list(self._variables)

    def set_variables(self, indices: Sequence[int]) -> None:
        self._edit("set_variables", indices)
        for index in indices:
            if not self.tensor_info(index).is_variable:
                raise ValueError(f"tensor {index} was not defined as a variable")
        self._variables = list(indices)

    def set_custom_allocation(self, index: int, memory: Array) -> None:
        """Keep a tensor in a contiguous array of the caller's, in place of the arena."""
        info = self.tensor_info(index)
        if info.is_constant or info.is_variable:
            raise ValueError(
                f"tensor {index} is a constant or a variable, and has memory of its own"
            )
        if not (
            isinstance(memory, np.ndarray) and memory.flags.c_contiguous and memory.flags.writeable
        ):
            raise ValueError("a custom allocation must be a writable, contiguous NumPy array")
        self._edit("set_custom_allocation")
        self._lent[index] = memory.reshape(-1).view(np.uint8)

    # Sizing and running

    def _check_no_views(self, call: str) -> None:
        if self._loans:
            raise InterpreterError(
                f"{call} is refused while an array from tensor() is alive; delete it, or use get_tensor()"
            )

    def resize_tensor_input(self, input_index: int, tensor_size: Any, strict: bool = False) -> None:
        """Give an input a new shape. If `strict`, only the sizes that were unknown may change."""
        self._check_no_views("resize_tensor_input")
        info, shape = self.tensor_info(input_index), as_dims(tensor_size)
        if not algebra.is_defined(shape):
            raise ValueError(f"an input's new shape must be fully known, not {tensor_size!r}")
        if shape == self._specs[input_index].shape:
            return
        self._check_mutable("resize_tensor_input")
        if input_index not in self._inputs or info.is_constant or info.is_variable:
            raise InterpreterError(
                f"only inputs can be resized, and tensor {input_index} is not one"
            )
        if strict and not algebra.compatible(info.spec.shape, shape):
            raise InterpreterError(
                f"tensor {input_index} is {info.spec}, so strictly it cannot be {algebra.show(shape)}"
            )
        self.set_input_spec(input_index, info.spec.with_shape(shape))

    def allocate_tensors(self) -> None:
        """Prepare the nodes and place the tensors. If nothing has changed, this does nothing."""
        self._check_no_views("allocate_tensors")
        if self._state is State.UNINVOKABLE:
            for index in self._inputs:
                if not self._inconsistency and not algebra.is_defined(self._specs[index].shape):
                    raise InterpreterError(
                        f"input tensor {index} is {self._specs[index]}; resize it first"
                    )
            super().allocate_tensors()
            self._zero([index for index in self._variables if index not in self._from_session])

    def release_non_persistent_memory(self) -> None:
        """Give up the arena until `allocate_tensors` is called again. Variables stay."""
        self._check_no_views("release_non_persistent_memory")
        self._check_mutable("release_non_persistent_memory")
        self._drop_buffers()
        self._arena, self._state = Arena(), State.UNINVOKABLE

    @property
    def arena_bytes(self) -> int:
        return self._arena.memory.size

    def invoke(self) -> None:
        """Run the plan once. A failure names the node, and leaves the interpreter usable."""
        self._check_no_views("invoke")
        super().invoke()
        if not self.allow_buffer_handle_output:
            for index in self._outputs:
                self._refresh(index)

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        """Resize, allocate and invoke as needed, with the inputs in order. Returns the outputs."""
        if len(inputs) != len(self._inputs):
            raise ValueError(f"expected {len(self._inputs)} inputs, but got {len(inputs)}")
        for index, value in zip(self._inputs, inputs, strict=True):
            self.resize_tensor_input(index, np.shape(value))
        self.allocate_tensors()
        for index, value in zip(self._inputs, inputs, strict=True):
            self.set_tensor(index, value)
        self.invoke()
        return [self.get_tensor(index) for index in self._outputs]

    def set_cancellation_function(self, is_cancelled: Callable[[], bool] | None) -> None:
        """`invoke` asks this before each node, and stops with an error if it returns true."""
        self._is_cancelled = is_cancelled

    def reset_all_variables(self) -> None:
        self._zero(self._variables)

    def _zero(self, indices: Sequence[int]) -> None:
        for index in indices:
            self._values[index][...] = 0

    def modify_graph_with_delegate(
        self, delegate: Delegate, allow_dynamic_tensors: bool = False
    ) -> None:
        self._check_no_views("modify_graph_with_delegate")
        super().modify_graph_with_delegate(delegate, allow_dynamic_tensors)

    def remove_delegates(self) -> None:
        self._check_no_views("remove_delegates")
        super().remove_delegates()

    # Tensors

    def _data(self, index: int) -> Array:
        info = self.tensor_info(index)
        is_placed = self._state is not State.UNINVOKABLE or info.is_constant or info.is_variable
        if not is_placed or self._values[index] is None:
            raise ValueError(
                f"tensor {index} has no data yet; call allocate_tensors(), and invoke() if it is dynamic"
            )
        return self._values[index]

    def set_tensor(self, tensor_index: int, value: Any) -> None:
        """Copy `value`, which must have exactly the tensor's dtype and shape, into it."""
        self._data(tensor_index)
        if self._tensors[tensor_index].is_constant:
            raise ValueError(f"tensor {tensor_index} is a constant")
        self._write(tensor_index, value)

    def get_tensor(self, tensor_index: int) -> Array:
        """A copy of a tensor's value."""
        self.ensure_tensor_data_is_readable(tensor_index)
        return self._data(tensor_index).copy()

    def tensor(self, tensor_index: int) -> Callable[[], Array]:
        """A function that gives a live view. While a view exists, nothing can be resized or run."""
        self.tensor_info(tensor_index)

        def view() -> Array:
            self.ensure_tensor_data_is_readable(tensor_index)
            loan = _Loan(self._data(tensor_index))
            self._loans.add(loan)
            return np.asarray(loan)

        return view

    def set_buffer_handle(
        self, tensor_index: int, handle: Any, delegate: Delegate, is_stale: bool = False
    ) -> None:
        """Bind a tensor to a delegate's buffer, freeing its last one. `is_stale`: the data is there."""
        self.tensor_info(tensor_index)
        self._handles.set(tensor_index, delegate, handle)
        self._handles.mark(tensor_index, is_stale)

    def get_buffer_handle(self, tensor_index: int) -> tuple[Any, Delegate | None]:
        """A tensor's handle and the delegate that owns it, either of which may be None."""
        self.tensor_info(tensor_index)
        binding = self._handles.bindings.get(tensor_index)
        return (binding.handle, binding.delegate) if binding else (None, None)

    def ensure_tensor_data_is_readable(self, tensor_index: int) -> None:
        """Copy a tensor back from its delegate's buffer if the host's copy is stale."""
        self._data(tensor_index)
        self._refresh(tensor_index)

    def _details(self, index: int) -> dict[str, Any]:
        info, spec = self._tensors[index], self._specs[index]
        declared = spec.shape if info.spec.shape is None else info.spec.shape
        return {
            "name": info.name,
            "index": index,
            "shape": np.array([1 if n is None else n for n in spec.shape or ()], np.int32),
            "shape_signature": np.array([-1 if n is None else n for n in declared or ()], np.int32),
            "dtype": spec.dtype.as_numpy_dtype,
            "quantization": (0.0, 0),
            "quantization_parameters": {
                "scales": np.zeros(0, np.float32),
                "zero_points": np.zeros(0, np.int32),
                "quantized_dimension": 0,
            },
            "sparsity_parameters": {},
            "arena_offset": self._arena.offsets.get(index),
        } | self._described.get(index, {})

    def get_input_details(self) -> list[dict[str, Any]]:
        return [self._details(index) for index in self._inputs]

    def get_output_details(self) -> list[dict[str, Any]]:
        """Shapes follow a resize only once the tensors have been allocated."""
        return [self._details(index) for index in self._outputs]

    def get_tensor_details(self) -> list[dict[str, Any]]:
        return [self._details(index) for index in range(self.num_tensors)]

    def num_subgraphs(self) -> int:
        """Always 1: branches and loop bodies are private to their nodes."""
        return 1

    # Signatures

    def get_signature_list(self) -> dict[str, dict[str, list[str]]]:
        return {
            key: {"inputs": list(inputs), "outputs": list(outputs)}
            for key, (_, inputs, outputs) in self._signatures.items()
        }

    def get_signature_runner(self, signature_key: str | None = None) -> SignatureRunner:
        """A function that takes the inputs by keyword, and returns a dict of the outputs."""
        keys = list(self._signatures)
        if signature_key is None:
            signature_key = keys[0] if len(keys) == 1 else _SIGNATURE
        if signature_key not in keys:
            raise ValueError(f"there is no signature {signature_key!r}; there are {keys}")
        other = self._signatures[signature_key][0]
        return SignatureRunner(other() if other else self)


class SignatureRunner:
    def __init__(self, interpreter: Interpreter) -> None:
        assert interpreter._signature
        self._interpreter, (self._inputs, self._outputs) = interpreter, interpreter._signature

    def __call__(self, **values: Any) -> dict[str, Array]:
        if values.keys() != self._inputs.keys():
            raise ValueError(f"the signature takes {list(self._inputs)}, but got {list(values)}")
        results = self._interpreter.run([values[name] for name in self._inputs])
        return dict(zip(self._outputs, results, strict=True))

    def get_input_details(self) -> dict[str, dict[str, Any]]:
        return {name: self._interpreter._details(n) for name, n in self._inputs.items()}

    def get_output_details(self) -> dict[str, dict[str, Any]]:
        return {name: self._interpreter._details(n) for name, n in self._outputs.items()}
