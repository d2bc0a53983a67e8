"""`Dataset`. As in TensorFlow, each is an op, so it may depend on feeds and be made inside a function."""

from __future__ import annotations

import builtins
import functools
import itertools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from .. import distribute
from .._io.files import matching
from .._src.engine.runtime.callback import as_op_error, as_result
from .._src.engine.runtime.resources import Resources
from .._src.graph import ops
from .._src.graph.graph import get_default_graph
from .._src.graph.ops.constants import integers, zero_of
from .._src.graph.ops.host import ALL_RESOURCES, host_op
from .._src.graph.ops.random import op_seed
from .._src.graph.primitive import CheckFailed
from .._src.graph.tensor import Symbolic, Tensor
from .._src.shape import algebra, dtypes
from .._src.shape.foreign import as_numpy
from .._src.shape.tensor_shape import as_dims
from . import _batches, _streams, _threads
from ._cache import Cache
from ._functions import ElementFunction
from ._iterator import Iterator, make_initializable_iterator, make_one_shot_iterator
from ._streams import Opener, Stream
from ._structure import (
    VARIANT,
    DatasetSpec,
    Described,
    Source,
    TensorSpec,
    common,
    element_of,
    flatten,
    flatten_like,
    from_legacy,
    map_leaves,
    pack,
    taken_apart,
)

AUTOTUNE = -1
_USUAL_PARALLELISM = 4  # not the machine's, on which random values and order would then depend


def derive(
    kind: str, prepare: Callable[..., Opener], inputs: Sequence[Any], structure: Any
) -> Dataset:
    """`prepare` gets the resources and the values of `inputs` whenever an iterator is initialized."""

    def make(resources: Resources, *values: Any) -> Opener:
        pairs = zip(inputs, values, strict=True)
        opener = prepare(resources, *[y[()] if isinstance(x, Source) else y for x, y in pairs])

        def blamed() -> Stream:
            try:
                for element in opener():
                    yield element if type(element) is tuple else as_op_error(op, element)
            except Exception as error:
                yield as_op_error(op, error)

        return blamed

    tensors = [x._variant if isinstance(x, Source) else x for x in inputs]
    op = host_op(f"{kind}Dataset", make, tensors, [VARIANT], resource=ALL_RESOURCES)
    dataset: Dataset = Dataset._of(op.results[0], structure)
    return dataset


def plain(stream: Callable[..., Any], **options: Any) -> Callable[..., Opener]:
    """The `prepare` of a stream that takes only the values."""
    return lambda resources, *values: functools.partial(stream, *values, **options)


def scalar(value: Any, what: str, dtype: dtypes.DType = dtypes.int64) -> Tensor:
    is_whole = isinstance(value, Symbolic) and value.dtype.is_integer and dtype.is_integer
    x = ops.cast(value, dtype) if is_whole else ops.convert_to_tensor(value, dtype)
    if x.dims not in (None, ()):
        raise ValueError(f"{what} must be a scalar, but got {x.spec}")
    return x


def _seed(seed: Any) -> Tensor:
    """Empty if there is none."""
    if isinstance(seed, Symbolic):
        return ops.stack([ops.cast(seed, dtypes.uint64), np.uint64(op_seed(0) or 0)])
    key = op_seed(seed)
    return ops.constant(np.array([] if key is None else [key], np.uint64))


def _generators(seed: Any, is_fresh: bool = True) -> Callable[[], np.random.Generator]:
    """One for each pass."""
    entropy, passes = np.random.SeedSequence(seed.tolist() or None).entropy, itertools.count()
    return lambda: np.random.default_rng(
        np.random.SeedSequence(entropy, spawn_key=[next(passes) * is_fresh])
    )


def _parallelism(value: Any) -> int:
    return (
        _USUAL_PARALLELISM if value == AUTOTUNE else _streams.at_least(1, value, "a count of calls")
    )


def _checked(datasets: Iterable[Any]) -> list[Dataset]:
    found = list(datasets)
    if not found or not all(isinstance(x, Dataset) for x in found):
        raise TypeError(f"expected one or more datasets, but got {found!r:.200}")
    return found


class Dataset(Source, Described):
    """A sequence of elements, which an iterator feeds to steps. Each method returns a new dataset."""

    _mapping: tuple[Dataset, ElementFunction] | None = None  # if it is the result of `map`
    _prefetching: tuple[Dataset, Tensor] | None = None

    def __repr__(self) -> str:
        return f"<Dataset of {self.element_spec}>"

    def __iter__(self) -> Any:
        raise RuntimeError(
            "iterating over a dataset needs eager execution, which headrace does not have; "
            "run `data.make_one_shot_iterator(dataset).get_next()` in a session"
        )

    # Sources

    @staticmethod
    def from_tensors(tensors: Any, name: str | None = None) -> Dataset:
        """One element."""
        inputs, structure = taken_apart(tensors)
        specs = flatten(structure)
        return derive(
            "Tensor", lambda _, *x: _streams.listed([element_of(specs, x)]), inputs, structure
        )

    @staticmethod
    def from_tensor_slices(tensors: Any, name: str | None = None) -> Dataset:
        """The slices of tensors along their first axis."""
        whole = Dataset.from_tensors(tensors)
        lengths = {x._dims[0] for x in flatten(whole.element_spec) if x._dims} - {None}
        if len(lengths) > 1:
            raise ValueError(f"needs first axes of one length, but got {whole.element_spec}")
        return whole.unbatch()

    @staticmethod
    def range(*args: Any, output_type: Any = dtypes.int64, name: str | None = None) -> Dataset:
        """The numbers of Python's `range`."""
        if not 1 <= len(args) <= 3:
            raise ValueError(f"range takes one to three arguments, but got {args}")
        spec = TensorSpec((), output_type)

        def numbers(*bounds: Any) -> Stream:
            return zip(map(spec.dtype.as_numpy_dtype, builtins.range(*bounds)))

        return derive("Range", plain(numbers), [scalar(x, "a bound") for x in args], spec)

    @staticmethod
    def from_generator(
        generator: Callable[..., Iterable[Any]],
        output_types: Any = None,
        output_shapes: Any = None,
        args: Any = None,
        output_signature: Any = None,
        name: str | None = None,
    ) -> Dataset:
        """What `generator(*args)` yields. It is called for each pass, with `args` as arrays."""
        if not callable(generator):
            raise TypeError(f"from_generator needs a function to call, but got {generator!r}")
        if (output_types is None) == (output_signature is None):
            raise TypeError("from_generator needs either `output_types` or `output_signature`")
        structure = output_signature or from_legacy(output_types, output_shapes)

        def converted(spec: TensorSpec, value: Any) -> Any:
            if len(parts := spec._parts()) > 1:
                return spec._value(
                    as_result(x, y.dtype).copy() for x, y in zip(value, parts, strict=True)
                )
            value = as_numpy(value)
            if not (spec.dtype.is_complex or spec.dtype.is_host_only) and np.iscomplexobj(value):
                raise CheckFailed(f"its generator gave complex numbers for {spec}")
            array = as_result(value, spec.dtype).copy()  # a generator may reuse its buffer
            if not algebra.compatible(array.shape, spec._dims):
                raise CheckFailed(f"its generator gave shape {list(array.shape)} for {spec}")
            return array

        def element(item: tuple[Any]) -> Any:
            return tuple(map(converted, flatten(structure), flatten_like(structure, *item)))

        def elements(*values: Any) -> Stream:
            for item in generator(*[x.copy()[()] for x in values]):
                yield _streams.attempt(element, (item,))

        inputs = [ops.convert_to_tensor(x) for x in (() if args is None else args)]
        return derive("Generator", plain(elements), inputs, structure)

    @staticmethod
    def list_files(
        file_pattern: Any, shuffle: bool | None = None, seed: Any = None, name: str | None = None
    ) -> Dataset:
        """The files that match one or more patterns, shuffled unless `shuffle` is False."""

        def prepare(resources: Resources, patterns: Any) -> Opener:
            if not (paths := matching(patterns.flat)).size:
                raise CheckFailed(f"no file matches {patterns.tolist()!r}")
            return _streams.listed(_batches.slices((paths,)))

        patterns = ops.convert_to_tensor(file_pattern, dtypes.string)
        files = derive("Files", prepare, [patterns], TensorSpec((), dtypes.string))
        return files if shuffle is False else files.shuffle(2**62, seed)

    @staticmethod
    def zip(*args: Any, datasets: Any = None, name: str | None = None) -> Dataset:
        """Tuples or dicts of the elements of several datasets, until one ends."""
        nest = datasets or (args[0] if len(args) == 1 else args)
        nest = tuple(nest) if isinstance(nest, list) else nest
        parts = _checked(flatten(nest))
        return derive(
            "Zip", plain(_streams.zipped), parts, pack(nest, [x.element_spec for x in parts])
        )

    @staticmethod
    def sample_from_datasets(
        datasets: Sequence[Dataset],
        weights: Any = None,
        seed: Any = None,
        stop_on_empty_dataset: bool = False,
    ) -> Dataset:
        """Each element from a dataset that is drawn at random."""
        parts = _checked(datasets)
        shares = ops.convert_to_tensor([1.0] * len(parts) if weights is None else weights)

        def prepare(resources: Resources, shares: Any, seed: Any, *sources: Opener) -> Opener:
            generators = _generators(seed)
            return lambda: _streams.sampled(sources, shares, stop_on_empty_dataset, generators())

        return derive("Sample", prepare, [shares, _seed(seed), *parts], _common(parts))

    @staticmethod
    def choose_from_datasets(
        datasets: Sequence[Dataset], choice_dataset: Dataset, stop_on_empty_dataset: bool = True
    ) -> Dataset:
        """Each element from the dataset whose number `choice_dataset` gives."""

        def elements(choices: Opener, *sources: Opener) -> Stream:
            return _streams.chosen(choices(), sources, stop_on_empty_dataset)

        parts = _checked([choice_dataset, *datasets])
        return derive("Choose", plain(elements), parts, _common(parts[1:]))

    # Transformations

    def _same(self, kind: str, prepare: Callable[..., Opener], *inputs: Any) -> Dataset:
        return derive(kind, prepare, [self, *inputs], self.element_spec)

    def _trace(self, func: Callable[..., Any], structure: Any = None) -> ElementFunction:
        graph = get_default_graph()
        graph = graph if graph.outer else self._variant.graph
        return ElementFunction(func, self.element_spec if structure is None else structure, graph)

    def _applying(
        self, kind: str, stream: Callable[..., Stream], function: ElementFunction, structure: Any
    ) -> Dataset:
        def prepare(resources: Resources, source: Opener, *captured: Any) -> Opener:
            return functools.partial(stream, source, function.bind(resources, captured))

        return derive(kind, prepare, [self, *function.captures], structure)

    def map(
        self,
        map_func: Callable[..., Any],
        num_parallel_calls: Any = None,
        deterministic: bool | None = None,
        name: str | None = None,
    ) -> Dataset:
        """`map_func` of each element, in order. It builds ops once, which then run on the CPU."""
        function = self._trace(map_func)

        def prepare(resources: Resources, source: Opener, count: Any, *captured: Any) -> Opener:
            lanes = [
                function.bind(resources, captured, n) for n in range(min(_parallelism(count), 64))
            ]
            if len(lanes) == 1:
                return functools.partial(_streams.mapped, source, lanes[0])
            threads = _threads.threads_within_quota(len(lanes)) if count == AUTOTUNE else len(lanes)
            return functools.partial(_threads.mapped_in_parallel, resources, source, lanes, threads)

        count = scalar(
            1 if num_parallel_calls is None else num_parallel_calls, "num_parallel_calls"
        )
        result = derive("Map", prepare, [self, count, *function.captures], function.result)
        result._mapping = self, function
        return result

    def _testing(self, kind: str, predicate: Callable[..., Any], stops: bool) -> Dataset:
        function = self._trace(predicate)
        if function.result not in (TensorSpec((), dtypes.bool_), TensorSpec(None, dtypes.bool_)):
            raise ValueError(f"a predicate must give a scalar bool, but gave {function.result}")
        stream = functools.partial(_streams.filtered, stops=stops)
        return self._applying(kind, stream, function, self.element_spec)

    def filter(self, predicate: Callable[..., Any], name: str | None = None) -> Dataset:
        """The elements for which `predicate` holds."""
        return self._testing("Filter", predicate, False)

    def take_while(self, predicate: Callable[..., Any], name: str | None = None) -> Dataset:
        """The elements before the first for which `predicate` fails."""
        return self._testing("TakeWhile", predicate, True)

    def scan(
        self, initial_state: Any, scan_func: Callable[..., Any], name: str | None = None
    ) -> Dataset:
        """`scan_func(state, element)` gives the next state and an element."""
        first, state = taken_apart(initial_state)
        while True:  # until its shapes hold for every step
            function = self._trace(scan_func, (state, self.element_spec))
            if not isinstance(function.result, tuple) or len(function.result) != 2:
                raise TypeError(f"scan needs a state and an element, but got {function.result}")
            if (wider := common(state, function.result[0], "scan's state")) == state:
                break
            state = wider

        def prepare(resources: Resources, source: Opener, *values: Any) -> Opener:
            apply = function.bind(resources, values[len(first) :])
            return functools.partial(
                _streams.scanned, source, apply, element_of(flatten(state), values)
            )

        return derive("Scan", prepare, [self, *first, *function.captures], function.result[1])

    def interleave(
        self,
        map_func: Callable[..., Dataset],
        cycle_length: Any = None,
        block_length: Any = None,
        num_parallel_calls: Any = None,
        deterministic: bool | None = None,
        name: str | None = None,
    ) -> Dataset:
        """Blocks from `cycle_length` of the datasets that `map_func` makes of the elements, in turn."""
        datasets = self.map(map_func)
        if not isinstance(spec := datasets.element_spec, DatasetSpec):
            raise TypeError(f"the function must return a Dataset, but returned {spec}")

        def elements(openers: Opener, cycle: Any, block: Any) -> Stream:
            return _streams.interleaved(openers(), _parallelism(cycle), block)

        cycle = scalar(AUTOTUNE if cycle_length is None else cycle_length, "cycle_length")
        block = scalar(1 if block_length is None else block_length, "block_length")
        return derive("Interleave", plain(elements), [datasets, cycle, block], spec.element_spec)

    def flat_map(self, map_func: Callable[..., Dataset], name: str | None = None) -> Dataset:
        """The datasets that `map_func` makes of the elements, one after another."""
        return self.interleave(map_func, 1, 2**62)

    def batch(
        self,
        batch_size: Any,
        drop_remainder: Any = False,
        num_parallel_calls: Any = None,
        deterministic: bool | None = None,
        name: str | None = None,
    ) -> Dataset:
        """Stacks of `batch_size` elements. The last may be shorter, unless it is dropped."""
        size, drops, length = _batching(batch_size, drop_remainder)
        structure = map_leaves(lambda spec: spec._batched(length), self.element_spec)
        if self._mapping and (whole := self._mapping[1].over_a_batch):
            batches = self._mapping[0].batch(size, drops)
            return batches._applying("MapAndBatch", _streams.mapped, whole, structure)
        return derive(
            "Batch", plain(_streams.batched, join=_batches.stacked), [self, size, drops], structure
        )

    def padded_batch(
        self,
        batch_size: Any,
        padded_shapes: Any = None,
        padding_values: Any = None,
        drop_remainder: Any = False,
        name: str | None = None,
    ) -> Dataset:
        """Like `batch`, with each element padded at its ends. A size of None is the batch's largest."""
        size, drops, length = _batching(batch_size, drop_remainder)
        structure, specs = self.element_spec, flatten(self.element_spec)
        if any(type(spec) is not TensorSpec for spec in specs):
            raise TypeError(f"padded_batch takes only dense tensors, but got {structure}")
        shapes = flatten_like(
            structure, self.output_shapes if padded_shapes is None else padded_shapes
        )
        is_one = not isinstance(padding_values, tuple | dict)
        values = (
            [padding_values] * len(specs) if is_one else flatten_like(structure, padding_values)
        )
        sizes = list(map(_padded_sizes, shapes, specs))
        fillers = [
            scalar(zero_of(spec.dtype) if x is None else x, "a padding value", spec.dtype)
            for x, spec in zip(values, specs, strict=True)
        ]

        def batches(source: Opener, size: Any, drops: Any, *rest: Any) -> Stream:
            join = functools.partial(
                _batches.padded, sizes=rest[: len(specs)], fillers=rest[len(specs) :]
            )
            return _streams.batched(source, size, drops, join)

        dims = [x.spec.entries() for x in sizes]
        padded = [
            spec._reshaped(x and [None if n == -1 else n for n in x])._batched(length)
            for spec, x in zip(specs, dims, strict=True)
        ]
        inputs = [self, size, drops, *sizes, *fillers]
        return derive("PaddedBatch", plain(batches), inputs, pack(structure, padded))

    def unbatch(self, name: str | None = None) -> Dataset:
        """The slices of each element along its first axis."""
        structure = map_leaves(lambda spec: spec._unbatched(), self.element_spec)
        return derive(
            "Unbatch", plain(_streams.flattened, split=_batches.slices), [self], structure
        )

    def window(
        self,
        size: Any,
        shift: Any = None,
        stride: Any = 1,
        drop_remainder: Any = False,
        name: str | None = None,
    ) -> Dataset:
        """Elements that hold a dataset of `size` values in the place of each tensor."""
        numbers = [
            scalar(x, "a window's size") for x in (size, size if shift is None else shift, stride)
        ]
        inputs = [self, *numbers, scalar(drop_remainder, "drop_remainder", dtypes.bool_)]
        structure = map_leaves(lambda spec: DatasetSpec(spec, Dataset), self.element_spec)
        return derive("Window", plain(_streams.windows), inputs, structure)

    def group_by_window(
        self,
        key_func: Callable[..., Any],
        reduce_func: Callable[[Tensor, Dataset], Dataset],
        window_size: Any = None,
        window_size_func: Callable[[Tensor], Any] | None = None,
        name: str | None = None,
    ) -> Dataset:
        """The datasets that `reduce_func(key, window)` makes of windows whose elements share a key."""
        if (window_size is None) == (window_size_func is None):
            raise ValueError("group_by_window needs either `window_size` or `window_size_func`")
        size_of, number = (
            window_size_func or (lambda key: window_size),
            TensorSpec((), dtypes.int64),
        )
        key = self._trace(lambda *x: scalar(key_func(*x), "a key"))
        size = self._trace(lambda x: scalar(size_of(x), "a window's size"), number)

        def prepare(resources: Resources, source: Opener, *captured: Any) -> Opener:
            count = len(key.captures)
            functions = (
                key.bind(resources, captured[:count]),
                size.bind(resources, captured[count:]),
            )
            return functools.partial(_streams.keyed_windows, source, *functions)

        structure = number, DatasetSpec(self.element_spec, Dataset)
        windows = derive("GroupByWindow", prepare, [self, *key.captures, *size.captures], structure)
        return windows.flat_map(reduce_func)

    def bucket_by_sequence_length(
        self,
        element_length_func: Callable[..., Any],
        bucket_boundaries: Sequence[int],
        bucket_batch_sizes: Sequence[int],
        padded_shapes: Any = None,
        padding_values: Any = None,
        pad_to_bucket_boundary: bool = False,
        no_padding: bool = False,
        drop_remainder: bool = False,
        name: str | None = None,
    ) -> Dataset:
        """Padded batches of elements whose lengths lie between the same two boundaries."""
        if len(bucket_batch_sizes) != len(bucket_boundaries) + 1:
            raise ValueError("there must be one more batch size than there are boundaries")
        bounds, sizes = (
            np.array(bucket_boundaries, np.int64),
            np.array(bucket_batch_sizes, np.int64),
        )
        shapes = flatten_like(
            self.element_spec, self.output_shapes if padded_shapes is None else padded_shapes
        )

        def bucket(*element: Any) -> Tensor:
            length = ops.cast(element_length_func(*element), dtypes.int64)
            return ops.reduce_sum(ops.cast(length >= bounds, dtypes.int64))

        def batches(key: Tensor, window: Dataset) -> Dataset:
            if no_padding:
                return window.batch(ops.gather(sizes, key), drop_remainder)
            longest = ops.gather(bounds, key) - 1 if pad_to_bucket_boundary else None
            filled = [[longest if n is None else n for n in as_dims(x) or ()] for x in shapes]
            padded = pack(self.element_spec, filled)
            return window.padded_batch(
                ops.gather(sizes, key), padded, padding_values, drop_remainder
            )

        return self.group_by_window(bucket, batches, None, lambda key: ops.gather(sizes, key))

    def shuffle(
        self,
        buffer_size: Any,
        seed: Any = None,
        reshuffle_each_iteration: bool | None = None,
        name: str | None = None,
    ) -> Dataset:
        """Each element is drawn from the next `buffer_size`. With a seed, each initialization starts over."""

        def prepare(resources: Resources, source: Opener, size: Any, seed: Any) -> Opener:
            generators = _generators(seed, reshuffle_each_iteration is not False)
            return lambda: _streams.shuffled(source, size, generators())

        return self._same("Shuffle", prepare, scalar(buffer_size, "buffer_size"), _seed(seed))

    def repeat(self, count: Any = None, name: str | None = None) -> Dataset:
        """`count` passes, or with None or -1, no end of them."""
        return self._same(
            "Repeat", plain(_streams.repeated), scalar(-1 if count is None else count, "count")
        )

    def take(self, count: Any, name: str | None = None) -> Dataset:
        """The first `count` elements, or with -1, all."""
        return self._same("Take", plain(_streams.taken), scalar(count, "count"))

    def skip(self, count: Any, name: str | None = None) -> Dataset:
        """All but the first `count` elements, or with -1, none."""
        return self._same("Skip", plain(_streams.skipped), scalar(count, "count"))

    def shard(self, num_shards: Any = None, index: Any = None, name: str | None = None) -> Dataset:
        """Every `num_shards`th element from `index` on.

        With no arguments it is this rank's share. A last round that is too short for all ranks is
        then dropped, so that they end together.
        """
        if (num_shards is None) != (index is None):
            raise TypeError("shard takes both `num_shards` and `index`, or neither")
        place = (distribute.size(), distribute.rank()) if index is None else (num_shards, index)
        stream = plain(_streams.sharded, is_even=index is None)
        return self._same("Shard", stream, *[scalar(x, "a shard") for x in place])

    def enumerate(self, start: Any = 0, name: str | None = None) -> Dataset:
        """Pairs of a number and an element."""
        structure = TensorSpec((), dtypes.int64), self.element_spec
        return derive(
            "Enumerate", plain(_streams.numbered), [self, scalar(start, "start")], structure
        )

    def concatenate(self, dataset: Dataset, name: str | None = None) -> Dataset:
        """These elements, and then those of `dataset`."""
        parts = _checked([self, dataset])

        def elements(*sources: Opener) -> Stream:
            return itertools.chain.from_iterable(map(operator.call, sources))

        return derive("Concatenate", plain(elements), parts, _common(parts))

    def unique(self, name: str | None = None) -> Dataset:
        """The first of each set of equal scalars."""
        if type(self.element_spec) is not TensorSpec or self.element_spec._dims:
            raise TypeError(f"unique takes scalars, but got {self.element_spec}")

        def elements(source: Opener) -> Stream:
            seen = set()
            for element in source():
                if (key := element[0].item() if type(element) is tuple else element) not in seen:
                    seen.add(key)
                    yield element

        return self._same("Unique", plain(elements))

    def ignore_errors(self, log_warning: bool = False, name: str | None = None) -> Dataset:
        """The elements that could be made."""
        return self._same("IgnoreErrors", plain(_streams.without_errors, warns=log_warning))

    def cache(self, filename: Any = "", name: str | None = None) -> Dataset:
        """Keeps the first whole pass until the next initialization: in memory, or in `filename`'s folder."""
        path = scalar(filename, "filename", dtypes.string)
        return self._same("Cache", lambda _, source, path: Cache(source, path.item()), path)

    def prefetch(self, buffer_size: Any, name: str | None = None) -> Dataset:
        """A thread makes up to `buffer_size` elements ahead. If this comes last, it uploads them too."""
        size = scalar(AUTOTUNE if buffer_size is None else buffer_size, "buffer_size")
        result = self._prefetched(size, False)
        result._prefetching = self, size
        return result

    def _prefetched(self, size: Tensor, uploads: bool) -> Dataset:
        def prepare(resources: Resources, source: Opener, size: Any) -> Opener:
            def staged(element: Any) -> Any:
                return tuple([resources.stage(x) if type(x) is np.ndarray else x for x in element])

            count = 2 if size == AUTOTUNE else _streams.at_least(0, size, "buffer_size")
            ahead = functools.partial(
                _threads.prefetched, resources, source, count, staged if uploads else tuple
            )
            return ahead if count else source

        return self._same("Prefetch", prepare, size)

    def _for_iterator(self) -> Tensor:
        source, size = self._prefetching or (self, None)
        return (self if size is None else source._prefetched(size, True))._variant

    def apply(self, transformation_func: Callable[[Dataset], Dataset]) -> Dataset:
        """`transformation_func(self)`."""
        return _checked([transformation_func(self)])[0]

    def make_one_shot_iterator(self) -> Iterator:
        """See `data.make_one_shot_iterator`."""
        return make_one_shot_iterator(self)

    def make_initializable_iterator(self, shared_name: str | None = None) -> Iterator:
        """See `data.make_initializable_iterator`."""
        return make_initializable_iterator(self, shared_name)


def _common(datasets: Sequence[Dataset]) -> Any:
    specs = [x.element_spec for x in datasets]
    return functools.reduce(functools.partial(common, what="joining datasets"), specs)


def _batching(batch_size: Any, drop_remainder: Any) -> tuple[Tensor, Tensor, int | None]:
    """Also the size of every batch, if that is known."""
    size, drops = (
        scalar(batch_size, "batch_size"),
        scalar(drop_remainder, "drop_remainder", dtypes.bool_),
    )
    length = ops.get_static_value(size) if ops.get_static_value(drops) else None
    return size, drops, None if length is None or length < 1 else int(length)


def _padded_sizes(shape: Any, spec: TensorSpec) -> Tensor:
    if not isinstance(shape, Symbolic):
        items = shape if isinstance(shape, list | tuple | np.ndarray) else as_dims(shape)
        if items is None:
            raise ValueError(f"padding {spec} needs its rank; give it in `padded_shapes`")
        items = [getattr(x, "value", x) for x in items]
        shape = [scalar(-1 if x is None else x, "a padded size") for x in items]
    sizes = ops.cast(integers(shape), dtypes.int64)
    wanted = sizes.spec.entries()
    if None not in (wanted, spec._dims) and (
        len(wanted or ()) != len(spec._dims or ())
        or any(
            a is not None and 0 <= a < (b or 0)
            for a, b in zip(wanted or (), spec._dims or (), strict=True)
        )
    ):
        raise ValueError(f"cannot pad {spec} to {algebra.show(wanted)}")
    return sizes
