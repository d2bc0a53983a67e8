"""Damaged files. Each gives one of our errors, or opens."""

import contextlib
import shutil
import struct
import warnings

import numpy as np
import pytest

import headrace as hr
from headrace._tensorflow import messages, tables

ROUNDS = [25, pytest.param(1500, marks=pytest.mark.slow)]
REFUSALS = (
    hr.errors.DataLossError,
    hr.errors.InvalidArgumentError,
    hr.errors.NotFoundError,
    hr.errors.UnimplementedError,
)


def damaged(data, random):
    data = bytearray(data)
    for at in random.integers(len(data), size=random.integers(1, 4)) if data else ():
        data[at : at + random.choice([1, 1, 1, 0, 4])] = random.bytes(random.choice([1, 1, 1, 0]))
    return bytes(data[: None if random.random() < 0.9 else random.integers(len(data) + 1)])


def read_all(prefix):
    return {
        name: hr.train.load_variable(prefix, name)
        for name, _ in hr.train.list_variables(prefix)[:14]
    }


@pytest.mark.parametrize("rounds", ROUNDS)
@pytest.mark.parametrize("name", ["sharded.index", "oldest-sharded-00000-of-00002"])
def test_checkpoints(files, tmp_path, name, rounds):
    """Damage that checksums catch changes no value. Damage beneath them must be survived too."""
    folder, random = (
        shutil.copytree(files / "old/checkpoints", tmp_path / "copy"),
        np.random.default_rng(0),
    )
    path, prefix = (
        folder / name,
        folder / name.removesuffix(".index").removesuffix("-00000-of-00002"),
    )
    whole, table, expected, refused = (
        path.read_bytes(),
        dict(tables.read_table(path)),
        read_all(prefix),
        0,
    )
    for number in range(rounds):
        key = [x for x in table if b"many" not in x][number % 8 % len(table)]
        is_raw = number % 3 == 0
        path.write_bytes(
            damaged(whole, random)
            if is_raw
            else tables.table_of(table | {key: damaged(table[key][:60], random) + table[key][60:]})
        )
        try:
            found = read_all(prefix)
        except REFUSALS:
            refused += 1
        else:
            np.testing.assert_equal(found if is_raw else expected, expected)
    assert refused > rounds / 4


@pytest.mark.parametrize("rounds", [5, pytest.param(500, marks=pytest.mark.slow)])
def test_a_checkpoints_values(files, tmp_path, rounds):
    folder = shutil.copytree(files / "old/checkpoints", tmp_path / "copy")
    shards, random = sorted(folder.glob("sharded.data-*")), np.random.default_rng(0)
    expected = read_all(folder / "sharded")
    for number in range(rounds):
        whole = (path := shards[number % len(shards)]).read_bytes()
        path.write_bytes(damaged(whole, random))
        with contextlib.suppress(hr.errors.DataLossError):
            np.testing.assert_equal(read_all(folder / "sharded"), expected)
        path.write_bytes(whole)


def test_a_compressed_block_is_read(tmp_path):
    import cramjam

    def block(body, is_packed):
        body, kind = (
            (bytes(cramjam.snappy.compress_raw(body)), b"\1") if is_packed else (body, b"\0")
        )
        return body + kind + struct.pack("<I", tables.checksum(body, kind))

    ending = struct.pack("<2I", 0, 1)
    first = block(b"\0\1\100k" + b"v" * 64 + ending, True)
    index = block(b"\0\1\2k\0" + bytes([len(first) - 5]) + ending, False)
    footer = bytes([0, 0, len(first), len(index) - 5]).ljust(40, b"\0") + tables.TABLE_MAGIC
    (tmp_path / "table").write_bytes(first + index + footer)
    assert dict(tables.read_table(tmp_path / "table")) == {b"k": b"v" * 64}


def rewired(nodes, random):
    """Damage that still parses."""
    victim, other = (nodes[n] for n in random.integers(len(nodes), size=2))
    keys = sorted(victim.attr)
    match random.integers(5):
        case 0:
            victim.op = other.op
        case 1 if victim.input:
            victim.input[random.integers(len(victim.input))] = random.choice(
                [other.name, *other.input]
            )
        case 2 if keys:
            del victim.attr[random.choice(keys)]
        case 3 if keys and other.attr:
            victim.attr[random.choice(keys)].CopyFrom(other.attr[random.choice(sorted(other.attr))])
        case _:
            del victim.input[-1:]


@pytest.mark.parametrize("rounds", [8, pytest.param(150, marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    "name",
    [
        "old/graphs/loop in cond.pb",
        "new/graphs/nested maps.pb",
        "old/graphs/convolutions.pb",
        "old/cnn/model-3.meta",
        "eager/module/saved_model.pb",
    ],
)
def test_graphs(files, tmp_path, name, rounds):
    path = shutil.copytree((files / name).parent, tmp_path / "copy") / (files / name).name
    kind = (
        "MetaGraphDef" if name.endswith("meta") else "SavedModel" if "saved" in name else "GraphDef"
    )
    whole, random, refused = path.read_bytes(), np.random.default_rng(0), 0
    for number in range(rounds):
        proto = messages.parse(kind, whole)
        graph_def = (
            proto
            if kind == "GraphDef"
            else (proto.meta_graphs[0] if "saved" in name else proto).graph_def
        )
        for _ in range(3):
            lists = [
                graph_def.node,
                *[x.node_def for x in graph_def.library.function if x.node_def],
            ]
            rewired(lists[random.integers(len(lists))], random)
        path.write_bytes(proto.SerializeToString() if number % 4 else damaged(whole, random))
        with hr.Graph().as_default() as graph, warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)
            try:
                hr.load(path)
            except REFUSALS:
                refused += 1
                assert not graph.get_operations()
    assert refused
