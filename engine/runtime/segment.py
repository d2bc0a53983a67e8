"""`Segment`: the kernel that stands for a run of claimed nodes, op by op at first, then compiled."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import functools
import time
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator, Sequence

from ...shape import algebra
from ...shape.dtypes import accumulator
from ...shape.errors import CompileError, InvalidArgumentError, OpError
from ...shape.spec import Array, Spec
from ...shape.symbolic import NotSymbolic, Scope
from ..compiler.jobs import Role
from ..compiler.pipeline import compile_region
from ..compiler.region import NotLowerable, Region
from ..compiler.schedule import Schedule
from ..fallback import warn_once
from ..options import Options
from ..plan.cells import Snapshot, Store
from ..plan.exchange import Exchange
from ..plan.shape_sources import known_values, shape_sources
from .debug_checks import check_compiled
from .delegate import DelegateContext
from .device import Code, Device, Executable, StepFailed
from .dump import Dump
from .families import Families, Place
from .interpreter import Invoke
from .kernel import Kernel
from .out_of_memory import OutOfMemory
from .partition import Partition
from .runner import Runner
from .tally import COMPILED, OP_BY_OP
from .tiering import (
    LIGHT_BYTES,
    MANY_COMPILATIONS,
    WAITING_RUNS,
    CodeCache,
    Cost,
    Hints,
    Variant,
    should_compile,
    what_changes,
)
from .variables import StoreKernel

MAX_VARIANTS = 1024
_IMPOSSIBLE_BYTES = 1 << 60


class Segment(Kernel):
    owns_results = True
    uses_numpy = False  # its own interpreter sees to that

    def __init__(
        self,
        device: Device,
        options: Options,
        hints: Hints,
        cache: CodeCache,
        known: set[int],
        context: DelegateContext,
        partition: Partition,
    ) -> None:
        self._device, self._options, self._hints, self._cache = device, options, hints, cache
        outer, (numbers, inputs, outputs) = context.interpreter, partition
        self.nodes = [context.node(index) for index in numbers]
        tensors = [*inputs, *[tensor for node in self.nodes for tensor in node.outputs]]
        self._infos = {tensor: context.tensor(tensor) for tensor in tensors}
        self._inner = Runner.of(self.nodes, inputs, outputs, self._infos, outer.device)
        infos = [context.tensor(index) for index in inputs]
        self._fixed = [n for n, info in enumerate(infos) if info.is_constant or info.is_variable]
        self._varying = sorted(set(range(len(infos))).difference(self._fixed))
        resident, on_host = {inputs[n] for n in self._fixed}, set()
        if outer.device.xp is not device.xp:
            resident, on_host = set(), {*inputs, *outputs}
        on_host.update(outer.inputs if hints.inputs_on_host else ())
        on_host.update(outer.outputs if hints.outputs_on_host else ())
        instructions = [node._instruction() for node in self.nodes]
        self._region = Region(instructions, {}, inputs, outputs, resident, on_host)
        # A GPU would have to be waited for to learn a count that is not known.
        known = known_values(instructions, known.intersection(inputs))
        sources = shape_sources(instructions, known, (), device.target.launches_are_costly).needed
        self._keyed = [n for n, x in enumerate(inputs) if x in sources and not infos[n].is_constant]
        self._has_open_length = any(None in (x.declared or ())[1:] for x in infos)
        self._only_moves = all(
            primitive.is_view or isinstance(primitive, Snapshot | Store)
            for primitive, *_ in instructions
        )
        self._unmarked = [
            (position, node.kernel.storage)
            for position, node in enumerate(self.nodes)
            if isinstance(node.kernel, StoreKernel)
        ]
        self._variants: OrderedDict[Hashable, Variant] = OrderedDict()
        self._specs: Sequence[Spec] = ()
        self.variant: Variant | None = None  # None: it depends on values that come with each run
        self._last_run: Variant | None = None
        self._streak = self._shapes_met = self._compilations = 0
        self._is_eager = max(numbers) >= hints.eager_from
        self._forced: set[Place] = set()  # symbols from the first compilation on
        # Ranks may meet different shapes, but must run the same code after a collective.
        self._families = Families(
            [] if self._is_eager else self._varying, self._keyed, hints.least_runs, self._forced
        )

    def prepare(self, *specs: Spec) -> Sequence[Spec]:
        if self._specs and any(specs[n] is not self._specs[n] for n in self._fixed):
            self.free()  # a constant or a variable has been replaced
        self._specs, self.variant = specs, None
        if any(specs[n].constant is None for n in self._keyed):
            return self._prepare_inner(self._relevant(specs))[0]
        self.variant = self._find(specs)
        return self.variant.results

    def _relevant(self, specs: Sequence[Spec]) -> list[Spec]:
        """Forget the values that variants are not told apart by."""
        kept = list(specs)
        for n in self._varying:
            if n not in self._keyed or kept[n].constant is None:
                kept[n] = kept[n].with_shape(kept[n].shape)
        return kept

    def _prepare_inner(self, specs: Sequence[Spec]) -> tuple[list[Spec], list[Spec]]:
        """The specs of the segment's results, and of all of its tensors."""
        for index, spec in enumerate(specs):
            self._inner.set_input_spec(index, spec)
        self._inner.allocate_tensors()
        prepared = self._inner.prepared_specs()
        return [prepared[index] for index in self._inner.outputs], prepared

    def _find(self, specs: Sequence[Spec]) -> Variant:
        key = (
            *[specs[n].shape for n in self._varying],
            *[specs[n].value.tobytes() for n in self._keyed if specs[n].shape is not None],
        )
        variant = self._variants.get(key)
        if variant is None:
            specs = self._relevant(specs)
            variant = self._variants[key] = self._new_variant(specs)
            if len(self._variants) > MAX_VARIANTS:
                self._cache.unload(self._variants.popitem(last=False)[1])
        self._variants.move_to_end(key)
        return variant

    def _new_variant(self, specs: Sequence[Spec]) -> Variant:
        if any(spec.shape is None for spec in specs):
            return Variant(specs, self._prepare_inner(specs)[0], refusal="an input is ragged")
        # While a family's code is awaited, a size's cost says whether it goes op by op meanwhile.
        if (results := self._families.results(specs)) is not None and not self._families.is_awaited:
            return Variant(specs, results)
        results, prepared = self._prepare_inner(specs)
        return Variant(specs, results, self._cost(prepared))

    def _cost(self, specs: Sequence[Spec]) -> Cost:
        nbytes = sum([spec.nbytes for spec in specs[len(self._region.inputs) :]])
        if nbytes < LIGHT_BYTES:
            return Cost(len(self.nodes), nbytes)
        work = 0
        for node in map(self._inner.node, self._inner.execution_plan):
            operands, results = ([specs[i] for i in side] for side in (node.inputs, node.outputs))
            if node.primitive and all(algebra.is_defined(x.shape) for x in operands + results):
                work += node.primitive.work(operands, results)
        return Cost(len(self.nodes), nbytes, work)

    def variant_for(self, values: Sequence[Array]) -> Variant:
        if self.variant:
            return self.variant
        specs = list(self._specs)
        for n in self._keyed:
            if values[n].shape is not None:  # a ragged one has no value, and runs op by op
                specs[n] = Spec.of(self._inner.device.download(values[n]).copy())
        return self._find(specs)

    def invoke(self, *values: Array) -> Sequence[Array]:
        variant = self.variant or self.variant_for(values)
        if not variant.is_hot and not variant.refusal:
            variant.is_due |= self._count_run(variant)
            if self._families.count_run(variant) or variant.is_due:
                is_patient = not self._is_eager and self._options.compile == "auto"
                if is_patient and not variant.cost.is_light:
                    self._families.stop_waiting()
                variant.is_hot = bool(self.load(variant, values, variant.is_due, is_patient))
        elif variant.is_shared and (variant.code or self._families.has_outgrown(variant)):
            self._specialise(variant, values)
        self._last_run = variant
        if not variant.is_hot or not variant.executable:
            return self.op_by_op(variant, values)
        if self._options.check == "compiled":
            return self.run_compiled(variant, functools.partial(self._checked, variant), values)
        return self.run_compiled(variant, variant.executable, values)

    @property
    def settled_variant(self) -> Variant | None:
        """The present one, if `invoke` has no more to do for it than to run its executable."""
        variant = self.variant
        is_settled = variant and variant.is_hot and not variant.is_shared
        return variant if is_settled and self._options.check == "off" else None

    def _count_run(self, variant: Variant) -> bool:
        """Returns whether it is time to compile."""
        self._shapes_met += not variant.runs
        variant.runs += 1
        self._streak = self._streak + 1 if variant is self._last_run else 1
        if self._is_eager or self._options.compile == "always":
            return True
        # Lengths mostly change, and the second run shows whether they do.
        if variant.cost.is_heavy and (self._last_run or not self._has_open_length):
            return True
        return should_compile(variant, self._streak, self._shapes_met, self._hints)

    def op_by_op(
        self, variant: Variant, values: Sequence[Array], invoke: Invoke | None = None
    ) -> list[Array]:
        self._hints.tally.tier |= OP_BY_OP
        for index, spec in enumerate(variant.specs):
            self._inner.set_input_spec(index, spec)
        return self._inner.run(values, invoke)

    def run_compiled(
        self,
        variant: Variant,
        step: Callable[[Sequence[Array]], list[Array]],
        values: Sequence[Array],
    ) -> list[Array]:
        self._cache.touch(variant)
        self._hints.tally.tier |= COMPILED
        try:
            results = step(values)
        except StepFailed as failure:
            return self._device.call(self._recover, variant, failure, values)
        except MemoryError as error:
            raise self._out_of_memory(variant, error) from None
        if self._unmarked:
            self._mark_initialized(len(self.nodes))
            if step is variant.executable:  # `profile` takes its writes back
                self._unmarked = []
        return results

    def _recover(
        self, variant: Variant, failure: StepFailed, values: Sequence[Array]
    ) -> list[Array]:
        raise self._error(variant, failure, values) from None

    def run_ahead(self, inputs: Sequence[Array], results: Sequence[Array], steps: range) -> bool:
        """Like `Executable.run_ahead`. The inputs that are no variables or constants are stacks."""
        variant = self.variant
        if not (variant and variant.is_hot and variant.executable) or self._options.check != "off":
            return False
        try:
            return variant.executable.run_ahead(inputs, results, steps)
        except StepFailed as failure:
            values = [x if n in self._fixed else x[failure.step, ...] for n, x in enumerate(inputs)]
            raise self._error(variant, failure, values).in_step(failure.step) from None

    def _checked(self, variant: Variant, values: Sequence[Array]) -> list[Array]:
        assert variant.executable
        compiled = functools.partial(variant.executable, values)
        op_by_op = functools.partial(self._on_copies, variant, values)
        exact = [n for n, spec in enumerate(variant.specs) if spec.value is not None]
        return check_compiled(compiled, op_by_op, values, exact, self._region, self._inner.device)

    def _on_copies(
        self, variant: Variant, values: Sequence[Array], copies: Sequence[Array]
    ) -> list[Array]:
        """Run op by op, and leave the variables among `values` alone."""
        return self.op_by_op(variant, copies)

    def refusal(self, variant: Variant | None) -> str | None:
        """The reason that the segment will not be compiled however hot it gets, if there is one."""
        if self._only_moves and self._options.compile != "always":
            return "it only moves data"
        try:
            self._device.check_compiler()
        except CompileError as error:
            return str(error)
        if not variant or variant.executable:  # a family's, if its own has failed
            return None
        code = variant.code or self._families.code(variant.specs)
        failure = variant.refusal or variant.failure or (code and code.failure)
        return str(failure) if failure else None

    def schedule(self, variant: Variant) -> Schedule:
        if not variant.schedule:
            variant.schedule = self._compile(variant, variant.specs)
        return variant.schedule

    def _compile(
        self, variant: Variant, specs: Sequence[Spec], scope: Scope | None = None
    ) -> Schedule:
        by_value = dict(zip(self._region.inputs, specs, strict=True))
        region = dataclasses.replace(self._region, specs=by_value, scope=scope)
        variant.dump = Dump(self._options.dump, "step") if self._options.dump else None
        observers = [variant.dump.after_pass] if variant.dump else []
        return compile_region(region, self._device.target_for(self._options), *observers)

    @contextlib.contextmanager
    def _compiling(self) -> Iterator[None]:
        start = time.perf_counter()
        try:
            yield
        finally:
            self._hints.tally.compile_seconds += time.perf_counter() - start

    def _build(self, variant: Variant, schedule: Callable[[], Schedule]) -> Code:
        products = [x for x in self.nodes if x.primitive and x.primitive.narrowed_operands]
        with self._compiling():
            self._device.expect(
                {accumulator(self._infos[x.outputs[0]].spec.dtype) for x in products}
            )
            code = self._device.load(schedule(), self._options)
        code.waiting_runs = WAITING_RUNS if variant.cost.is_light else 0
        for name, source in code.sources.items():
            if variant.dump:
                variant.dump.write(name, [source])
        self._hints.tally.compilations += 1
        self._compilations += 1
        if self._compilations == MANY_COMPILATIONS and self._options.compile == "auto":
            names = [self._infos[x].name for x in self._region.inputs]
            if changing := what_changes(names, list(self._variants.values())):
                warn_once(
                    changing,
                    f"a step keeps being compiled again, because {changing} keeps changing",
                )
        return code

    def _bind(
        self, code: Code, sizes: Sequence[int], values: Sequence[Array], is_patient: bool
    ) -> Executable | None:
        if is_patient and code.keeps_waiting():
            return None
        if code.is_bound:
            return code.bind(sizes, values)
        with self._compiling():
            executable = code.bind(sizes, values)
        executable.nbytes += code.nbytes
        code.is_bound = True
        return executable

    def _executable(
        self, variant: Variant, values: Sequence[Array], may_be_exact: bool, is_patient: bool
    ) -> Executable | None:
        def build(specs: Sequence[Spec], scope: Scope) -> Code:
            return self._build(variant, lambda: self._compile(variant, specs, scope))

        if not variant.code and (shared := self._families.load(variant.specs, build)):
            with contextlib.suppress(NotSymbolic):  # a library refuses these sizes
                if executable := self._bind(*shared, values, is_patient):
                    variant.schedule, variant.is_shared = executable.schedule, True
                return executable
        if not variant.code and may_be_exact:
            variant.code = self._build(variant, lambda: self.schedule(variant))
        return self._bind(variant.code, (), values, is_patient) if variant.code else None

    def _specialise(self, variant: Variant, values: Sequence[Array]) -> None:
        """Build a size's own code while it goes on with its family's, and then change over."""

        def exact() -> Executable | None:
            if not variant.code:
                variant.code = self._build(variant, lambda: self._compile(variant, variant.specs))
                variant.code.waiting_runs = WAITING_RUNS
            return self._bind(variant.code, (), values, True)

        if executable := self._install(variant, exact):
            variant.schedule = executable.schedule
        variant.is_shared = not executable and not variant.refusal

    def load(
        self,
        variant: Variant,
        values: Sequence[Array],
        may_be_exact: bool = True,
        is_patient: bool = False,
    ) -> Executable | None:
        """The variant's compiled code, or None if this run is to go op by op."""
        is_idle = self._only_moves and self._options.compile != "always"
        if is_patient and variant.executable and variant.executable.code.keeps_waiting():
            return None  # `profile` has loaded it early
        if variant.executable or variant.refusal or is_idle:
            return variant.executable
        return self._install(
            variant, lambda: self._executable(variant, values, may_be_exact, is_patient)
        )

    def _install(
        self, variant: Variant, make: Callable[[], Executable | None]
    ) -> Executable | None:
        try:
            self._device.check_compiler()
            executable = self._device.call(make) if self._can_load(variant) else None
        except NotLowerable:  # the plan is then cut around what could not be
            return None
        except CompileError as error:
            variant.code = None
            if self._options.compile == "always":
                self._families.clear()
                variant.failure = str(error)
                raise
            how = "keeps its code for any size" if variant.executable else "runs op by op"
            warn_once("compile", f"a step {how}, because {error}")
            variant.refusal = str(error)
            return None
        except MemoryError as error:
            raise self._out_of_memory(variant, error) from None
        if executable:
            variant.executable, variant.failure = executable, None
            self._cache.remember(variant, executable.nbytes)
        return executable

    def _can_load(self, variant: Variant) -> bool:
        """If not, op by op says at once what is wrong."""
        return all(spec.nbytes <= _IMPOSSIBLE_BYTES for spec in variant.results)

    def _error(self, variant: Variant, failure: StepFailed, values: Sequence[Array]) -> OpError:
        """The error for a failed check. A kernel records only which one it was."""
        position, message = self.schedule(variant).checks[failure.code]
        self._mark_initialized(position)
        if not any(isinstance(x.primitive, Store | Exchange) for x in self.nodes[: position + 1]):
            # Nothing has changed and no other rank is needed, so a replay finds the offending value too.
            nodes = [x._replace(kernel=copy.copy(x.kernel)) for x in self.nodes[: position + 1]]
            replay = Runner.of(nodes, self._region.inputs, (), self._infos, self._inner.device)
            try:
                replay.run(values)
            except OpError as error:
                return error
        return self._region.instructions[position].op.error(InvalidArgumentError, message)

    def _out_of_memory(self, variant: Variant, error: MemoryError) -> OutOfMemory:
        schedule = variant.schedule
        if not schedule:
            return OutOfMemory(f"compiling a step ran out of memory: {error}", [])
        passed = sum(schedule.nbytes(x) for x in schedule.buffers if x.role is not Role.RESIDENT)
        wanted = f"{schedule.arena_bytes + passed:,} bytes on {self._device.name}"
        return OutOfMemory(f"a compiled step wants {wanted}: {error}", schedule.array_sizes())

    def _mark_initialized(self, end: int) -> None:
        for position, storage in self._unmarked:
            storage.is_initialized |= position < end

    def free(self) -> None:
        self._families.clear()
        while self._variants:
            self._cache.unload(self._variants.popitem()[1])
