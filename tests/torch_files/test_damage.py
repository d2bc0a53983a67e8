"""A `.pt2` file is untrusted."""

import io
import json
import pickle
import random
import zipfile

import pytest

import headrace as hr

from .answers import STORED

GRAPH, WEIGHTS = "archive/models/model.json", "archive/data/weights/model_weights_config.json"
ODD = [None, True, -1, 0, 1, 3, 2**31, 2**62, 10**30, 0.5, "", "x", [], [1], {}, {"as_int": -7}]


def entries_of(name):
    with zipfile.ZipFile(STORED / f"{name}.pt2") as file:
        return {entry: file.read(entry) for entry in file.namelist()}


def zipped(entries, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(data := io.BytesIO(), "w", compression) as file:
        for name, contents in entries.items():
            file.writestr(name, contents)
    return data.getvalue()


def edited(entry, edit, name="tied"):
    entries = entries_of(name)
    edit(description := json.loads(entries[entry]))
    return entries | {entry: json.dumps(description)}


def loads(data):
    """Whether it does. Any error but ours fails the test."""
    with hr.Graph().as_default() as graph:
        try:
            return bool(hr.torch.load(data, trainable=True))
        except hr.errors.OpError:
            assert graph.get_operations() == []
            return False


def slots(tree):
    for key, value in tree.items() if isinstance(tree, dict) else enumerate(tree):
        yield tree, key
        if isinstance(value, dict | list):
            yield from slots(value)


def mutant(name, seed):
    source = random.Random(seed)
    entry = GRAPH if seed % 5 else WEIGHTS

    def edit(description):
        is_node = entry == GRAPH and seed % 2
        places = list(
            slots(description["graph_module"]["graph"]["nodes"] if is_node else description)
        )
        parent, key = source.choice(places)
        if source.random() < 0.2:
            del parent[key]
        else:
            alike = [a[b] for a, b in places if b == key]
            parent[key] = json.loads(json.dumps(source.choice(source.choice([ODD, alike]))))

    return zipped(edited(entry, edit, name))


@pytest.mark.parametrize("name", ["tied", "branches"])
def test_a_changed_description_loads_or_is_refused(name):
    assert {loads(mutant(name, seed)) for seed in range(50)} == {False, True}


@pytest.mark.slow
@pytest.mark.parametrize("name", sorted(path.stem for path in STORED.glob("*.npz")))
def test_many_changed_descriptions_load_or_are_refused(name):
    assert {loads(mutant(name, seed)) for seed in range(100)} == {False, True}


def test_changed_bytes_load_or_are_refused():
    whole, source = (STORED / "tied.pt2").read_bytes(), random.Random(0)
    assert not any(loads(whole[:length]) for length in range(0, len(whole), 97))
    places = source.choices(range(len(whole)), k=100)
    assert {loads(whole[:n] + source.randbytes(1) + whole[n + 1 :]) for n in places} == {
        False,
        True,
    }


def test_neither_a_pickle_nor_an_expression_is_run(tmp_path):
    class Writer:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    def mark(config):
        config["config"]["head.bias"] |= {"use_pickle": True, "path_name": "p"}

    entries = edited(WEIGHTS, mark) | {"archive/data/weights/p": pickle.dumps(Writer())}
    with pytest.raises(hr.errors.UnimplementedError, match=r"head\.bias, stored as a pickle"):
        hr.torch.load(zipped(entries))
    with pytest.raises(hr.errors.DataLossError, match="it is a pickle"):
        hr.torch.load(zipped({"archive/data.pkl": pickle.dumps(Writer())}))

    def plant(description):
        code = f"open({str(tmp_path / 'ran')!r}, 'w')"
        description["guards_code"] = [code]
        for parent, key in slots(description):
            if key == "expr_str":
                parent[key] = code

    sample = {"archive/data/sample_inputs/model.pt": pickle.dumps(Writer())}
    assert loads(zipped(edited(GRAPH, plant) | sample))
    assert not (tmp_path / "ran").exists()


def test_a_small_file_cannot_ask_for_much_memory():
    def stretch(config):
        meta = config["config"]["head.bias"]["tensor_meta"]
        meta["sizes"], meta["strides"] = [{"as_int": 2**40}], [{"as_int": 0}]

    bomb = entries_of("tied") | {"archive/data/weights/weight_0": bytes(70 << 20)}
    for data in (zipped(bomb, zipfile.ZIP_DEFLATED), zipped(edited(WEIGHTS, stretch))):
        with pytest.raises(hr.errors.InvalidArgumentError, match="32 times its size"):
            hr.torch.load(data)


def test_other_things_are_told_apart(tmp_path):
    pytest.raises(hr.errors.NotFoundError, hr.torch.load, tmp_path / "none.pt2")
    pytest.raises(TypeError, hr.torch.load, object()).match("torch.export.export")
    newer = edited(GRAPH, lambda description: description["schema_version"].update(major=9))
    pytest.raises(hr.errors.UnimplementedError, hr.torch.load, zipped(newer)).match("not 9")
