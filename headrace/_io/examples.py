"""The `Example` messages. Their pool is private, so they cannot clash with TensorFlow's own."""

from __future__ import annotations

import functools
from typing import Any

from .._src.shape.extras import require
from .messages import LazyMessage

_PACKAGE = "tensorflow"


@functools.cache
def _pool() -> Any:
    descriptors = require("google.protobuf.descriptor_pb2", "data", "an Example")
    file = descriptors.FileDescriptorProto(name="example.proto", package=_PACKAGE, syntax="proto3")

    def add(owner: Any, name: str, label: str, **fields: str) -> Any:
        message = owner.add(name=name)
        for number, (field, kind) in enumerate(fields.items(), 1):
            typed = {"type_name": kind} if kind[0].isupper() else {"type": f"TYPE_{kind.upper()}"}
            message.field.add(name=field, number=number, label=f"LABEL_{label}", **typed)
        return message

    top, lists = file.message_type, {}
    for kind in ("bytes", "float", "int64"):
        lists[f"{kind}_list"] = add(top, f"{kind.title()}List", "REPEATED", value=kind).name
    feature = add(top, "Feature", "OPTIONAL", **lists)
    feature.oneof_decl.add(name="kind")
    for field in feature.field:
        field.oneof_index = 0
    add(top, "FeatureList", "REPEATED", feature="Feature")
    for item, field in (("Feature", "feature"), ("FeatureList", "feature_list")):
        owner = add(top, f"{item}s", "REPEATED", **{field: f"{item}Entry"})
        entry = add(owner.nested_type, f"{item}Entry", "OPTIONAL", key="string", value=item)
        entry.options.map_entry = True
    add(top, "Example", "OPTIONAL", features="Features")
    add(top, "SequenceExample", "OPTIONAL", context="Features", feature_lists="FeatureLists")
    pool = require("google.protobuf.descriptor_pool", "data", "an Example").DescriptorPool()
    pool.Add(file)
    return pool


@functools.cache
def message_class(name: str) -> Any:
    factory = require("google.protobuf.message_factory", "data", "an Example")
    return factory.GetMessageClass(_pool().FindMessageTypeByName(f"{_PACKAGE}.{name}"))


def _lazy(name: str, doc: str) -> LazyMessage:
    return LazyMessage(functools.partial(message_class, name), doc)


BytesList = _lazy("BytesList", "A message whose `value` is a list of bytes.")
FloatList = _lazy("FloatList", "A message whose `value` is a list of float32.")
Int64List = _lazy("Int64List", "A message whose `value` is a list of int64.")
Feature = _lazy("Feature", "A message with a `bytes_list`, a `float_list` or an `int64_list`.")
Features = _lazy("Features", "A message whose `feature` maps names to `Feature`s.")
FeatureList = _lazy("FeatureList", "A message whose `feature` is a list of `Feature`s.")
FeatureLists = _lazy("FeatureLists", "A message whose `feature_list` maps names to `FeatureList`s.")
Example = _lazy("Example", "A message with `features`: the usual record of a TFRecord file.")
SequenceExample = _lazy("SequenceExample", "A message with a `context` and `feature_lists`.")
