"""Strings, images, tables and summaries, and the ops that are left out.

A model's file must not read other files, write them or run Python, so its input pipeline and its saver
are not imported. Each such op keeps its name and can be fed, and running it is an error.
"""

from __future__ import annotations

import contextlib
import re
from collections.abc import Sequence
from typing import Any

from ... import image, io, strings, summary
from ..._importing.refusals import unsupported
from ..._importing.sizes import value_of
from ..._ops.printing import Print as printing
from ..._src.graph import ops
from ..._src.graph.operation import Operation
from ..._src.graph.ops.control import Unavailable
from ..._src.graph.ops.host import host_op
from ..._src.graph.scopes import graph_of
from ..._src.graph.tensor import Symbolic, Tensor
from ..._src.shape import dtypes
from ..._src.shape.algebra import Dims
from ..._src.shape.dtypes import DType
from ..._src.shape.errors import UnimplementedError
from ..._src.shape.spec import Spec
from ...lookup._tables import StaticHashTable, _Table
from ..nodes import Node
from .common import Site, converts, plain

LEFT_OUT = re.compile(
    r"""Save(V2|Slices)? | Restore(V2|Slice)? | MergeV2Checkpoints | Sharded\w+ | (Read|Write)File
    | MatchingFiles | \w*Queue\w* | \w*Reader\w* | \w*Dataset\w* | \w*Iterator\w* | \w*PyFunc\w*
    | Parse(Single|\w*Sequence)Example\w* | (Image|Audio|Tensor)Summary\w*
    | InitializeTableFromTextFile\w*""",
    re.VERBOSE,
)
_TYPE_LISTS = ("output_types", "component_types", "Tout", "dtypes")


def _result_types(node: Node) -> Sequence[DType | None]:
    if node.op.startswith(("IteratorGetNext", "QueueDequeue", "RestoreV2")) or "PyFunc" in node.op:
        return next((node.attr(x) for x in _TYPE_LISTS if x in node.attrs), ())
    if node.op.startswith("Parse"):
        sparse = node.attr("sparse_types", [])
        indices = [dtypes.int64] * len(sparse)
        return [*indices, *sparse, *indices, *node.attr("Tdense", [])]
    if node.op.startswith(("QueueSize", "ReaderNum")):
        return [dtypes.int32 if "Queue" in node.op else dtypes.int64]
    return (
        [node.attr("dt")] if "dt" in node.attrs else [None] * (2 if "ReaderRead" in node.op else 1)
    )


def stand_in(node: Node) -> Operation:
    """Handles and text are strings."""
    specs = []
    with contextlib.suppress(UnimplementedError):
        shapes = node.attr("_output_shapes")
        if shapes is None and node.op.startswith("IteratorGetNext"):
            shapes = node.attr("output_shapes")
        types = _result_types(node)[: None if shapes is None else len(shapes)]
        dims = [*(shapes or ()), *[None] * len(types)]
        specs = [Spec(x or dtypes.string, shape) for x, shape in zip(types, dims, strict=False)]
    return graph_of([]).add_op(Unavailable(node.op, tuple(specs)))


def as_tensors(values: Sequence[Any]) -> list[Tensor]:
    """What a node's name can be fetched as. A list or a handle cannot be, nor what follows one."""
    tensors = []
    for value in values:
        if isinstance(value, summary._Summary):
            text = [Spec(dtypes.string, ())]
            run = value.assemble
            (value,) = host_op("Summary", lambda *xs, f=run: f(xs), value.components, text).results
        if not isinstance(value, Symbolic):
            break
        tensors.append(ops.convert_to_tensor(value))
    return tensors


@converts("ScalarSummary HistogramSummary")
def _summary(tag: Tensor, x: Any, *, site: Site) -> Any:
    record = summary.SAVED_KINDS[site.node.op.removesuffix("Summary").lower()]
    tags, x = value_of(tag, "a tag"), ops.identity(x)
    values = ops.unstack(ops.reshape(x, [tags.size])) if tags.ndim else [x]
    pairs = zip(tags.flat, values, strict=True)
    return summary._Summary([(text.decode(errors="replace"), y, record) for text, y in pairs])


@converts("MergeSummary")
def _merge(*inputs: Any) -> Any:
    """Those of images, sounds and text are left out."""
    kept = [x for x in inputs if isinstance(x, summary._Summary)]
    return summary.merge(kept) if kept else ops.constant(b"")


@converts("Print")
def _print(x: Any, *data: Any, message: str = "", first_n: int = -1, summarize: int = 3) -> Tensor:
    return printing(x, data, message, first_n, summarize)


@converts("ParseExample ParseExampleV2")
def _parse(
    records: Any,
    names: Any,
    *rest: Tensor,
    site: Site,
    dense_shapes: Sequence[Dims] = (),
    sparse_types: Sequence[DType] = (),
    num_sparse: int = 0,
) -> list[Tensor]:
    """The inputs are the sparse keys, the dense keys, and then each of those's default."""
    split = len(rest) - len(dense_shapes)
    keys = [key.decode() for x in rest[:split] for key in value_of(x, "a key").flat]
    features: dict[str, Any] = dict(zip(keys, map(io.VarLenFeature, sparse_types), strict=False))
    for key, dims, x in zip(keys[len(sparse_types) :], dense_shapes, rest[split:], strict=True):
        default = value_of(x, "a default")
        if dims and dims[0] is None:
            features[key] = io.FixedLenSequenceFeature(dims[1:], x.dtype, True, default.item())
        else:
            features[key] = io.FixedLenFeature(dims, x.dtype, default if default.size else None)
    if site.scope.depth and sparse_types:
        unsupported("sparse features, within a function")
    found = (io.parse_single_example if records.dims == () else io.parse_example)(records, features)
    sparse = [found[key] for key in keys[: len(sparse_types)]]
    parts = [getattr(x, part) for part in ("indices", "values", "dense_shape") for x in sparse]
    return [*parts, *[found[key] for key in keys[len(sparse_types) :]]]


@converts("DecodeJpeg")
def _jpeg(
    contents: Any,
    *,
    channels: int = 0,
    ratio: int = 1,
    fancy_upscaling: bool = True,
    acceptable_fraction: float = 1,
    dct_method: str = "",
) -> Any:
    return image.decode_jpeg(contents, channels, ratio, fancy_upscaling, dct_method=dct_method)


@converts("DecodePng")
def _png(contents: Any, *, channels: int = 0, dtype: DType = dtypes.uint8) -> Any:
    return image.decode_png(contents, channels, dtype)


@converts("DecodeImage")
def _any_image(
    contents: Any, *, channels: int = 0, dtype: DType = dtypes.uint8, expand_animations: bool = True
) -> Any:
    return image.decode_image(contents, channels, dtype, expand_animations=expand_animations)


@converts("DecodeRaw")
def _raw(data: Any, *, out_type: DType, little_endian: bool = True) -> Any:
    return io.decode_raw(data, out_type, little_endian)


@converts("StringJoin")
def _join(*inputs: Any, separator: str = "") -> Any:
    return strings.join(list(inputs), separator)


@converts("StringToNumber")
def _to_number(x: Any, *, out_type: DType = dtypes.float32) -> Any:
    return strings.to_number(x, out_type)


@converts("StringToHashBucketFast")
def _hash(x: Any, *, num_buckets: int) -> Any:
    return strings.to_hash_bucket_fast(x, num_buckets)


@converts("StringLower")
def _lower(x: Any, *, encoding: str = "") -> Any:
    return strings.lower(x, encoding)


class _ImportedTable(StaticHashTable):
    """The op that fills it comes later."""

    def __init__(self, keys: DType, values: DType, name: str) -> None:
        default = ops.constant(b"" if values is dtypes.string else 0, values)
        _Table.__init__(self, keys, values, default, name, starts_empty=False)

    def fill(self, *entries: Any) -> Operation:
        inputs = list(map(ops.convert_to_tensor, entries))
        return host_op("LookupTableImportV2", self._fill, inputs, [], None, self._resource)


@converts("HashTable HashTableV2")
def _table(*, site: Site, key_dtype: DType, value_dtype: DType) -> _ImportedTable:
    if site.scope.depth:
        unsupported("its place within a function")
    return _ImportedTable(key_dtype, value_dtype, "table")


plain(
    {
        "InitializeTable InitializeTableV2 LookupTableImport LookupTableImportV2": _ImportedTable.fill,
        "LookupTableFind LookupTableFindV2": lambda table, keys, other: table._find(
            keys, other, None
        ),
        "LookupTableSize LookupTableSizeV2": lambda table: table.size(),
    }
)
