"""Strings, lookup tables, files, records and their parsing."""

import os
import sys
import tempfile

import numpy as np
import tensorflow.compat.v1 as tf
from table import case, cases, raises, run_cases
from tensorflow.python.ops import lookup_ops

tf.disable_v2_behavior()
S, train = tf.strings, tf.train
folder = tempfile.TemporaryDirectory()
WORDS = ["a b  c", "", " é,x ", "Hello, World"]
GRID = [["a", "bb", "c"], ["d", "", "f"]]


def path(name, contents=None):
    found = os.path.join(folder.name, name)
    if contents is not None:
        with open(found, "wb") as file:
            file.write(contents)
    return found


def plain(value):
    if isinstance(value, dict):
        return {key: plain(value[key]) for key in sorted(value)}
    if isinstance(value, tuple | list):
        return [plain(x) for x in value]
    array = np.asarray(value, object if isinstance(value, bytes) else None)
    return f"{array.dtype}{list(array.shape)} {array.tolist()}"


def each(*builders):
    """Each builder's static shape and value, or that it is refused, and by which error of a run."""

    def outcome(build):
        try:
            with tf.Graph().as_default(), tf.Session() as sess:
                built = build()
                if "headrace" not in sys.modules and isinstance(built, tf.RaggedTensor):
                    built = built.to_sparse()
                sess.run(tf.tables_initializer())
                shape = str(built.shape) if isinstance(built, tf.Tensor) else ""
                return f"{shape.replace('None', '?')} {plain(sess.run(built))}"
        except (TypeError, ValueError):
            return "refused"
        except tf.errors.OpError as error:
            return type(error).__name__

    return lambda: [outcome(build) for build in builders]


def over(function, *arguments):
    """`function` of each tuple of arguments, whose last may be a dict of keywords."""

    def call(given):
        keywords = given[-1] if isinstance(given[-1], dict) else {}
        return lambda: function(*given[: len(given) - bool(keywords)], **keywords)

    return each(*map(call, arguments))


LONG = ["x" * n for n in (0, 1, 7, 8, 9, 16, 17, 33, 65, 200)] + [b"\xff\0", "é"]
REALS = np.float32([0, -1.5, 1e-7, 123456789, np.inf, np.nan])
cases(
    split=over(
        S.split,
        (WORDS,),
        (WORDS, ","),
        (WORDS, " ", 1),
        (WORDS, None, 1),
        (WORDS, ", ", 0),
        ("a b",),
        (GRID, "b"),
    ),
    string_split=over(
        tf.string_split,
        (WORDS,),
        (WORDS, ", "),
        (WORDS, ""),
        (WORDS, " ", False),
        (WORDS, ", ", False),
        (["a^]-b"], {"delimiter": "^]-"}),
    ),
    bytes_split=over(S.bytes_split, (WORDS,), ("ab",)),
    unicode_split=over(
        S.unicode_split,
        (WORDS, "UTF-8"),
        ([b"a\xffb"], "UTF-8"),
        ([b"a\xffb"], "UTF-8", "ignore"),
        ([b"\xff"], "UTF-8", "strict"),
    ),
    unicode_decode=over(S.unicode_decode, (WORDS, "UTF-8"), ("é€", "UTF-8")),
    unicode_encode=over(
        S.unicode_encode, ([[97, 8364], [233, 0xD800]], "UTF-8"), ([97], "UTF-16-BE")
    ),
    ngrams=over(
        S.ngrams,
        (GRID, 2),
        (GRID[0], [1, 3], "_", ("<", ">")),
        (GRID[0], 3, " ", "#", 1),
        (GRID[0], 5, {"preserve_short_sequences": True}),
    ),
    join=over(tf.string_join, ([GRID, "x", GRID], "-"), (["a", "b"],)),
    reduce_join=over(
        tf.reduce_join,
        (GRID,),
        (GRID, 0),
        (GRID, -1, True, "-"),
        (GRID, [0, 1]),
        (GRID, [1, 0]),
        (GRID, []),
        (GRID, 2),
    ),
    strip=over(tf.string_strip, (["\t a b\r\n", "\x0b\x0c", ""],)),
    length=over(S.length, (WORDS,), (WORDS, {"unit": "UTF8_CHAR"})),
    substr=over(
        tf.substr,
        (WORDS, 0, 2),
        ("héllo", -4, 2, {"unit": "UTF8_CHAR"}),
        ("abc", 3, 1),
        ("abc", 4, 1),
        ("abc", 1, -1),
        (["abc", "def"], [0, -1], [2, 5]),
    ),
    lower=over(S.lower, (["ÉA"],), (["ÉA"], "utf-8")),
    upper=over(S.upper, (["éa"],), (["éaß"], "utf-8")),
    regex_replace=over(
        tf.regex_replace,
        (WORDS, r"(\w)(\w)", r"\2\1\0\\"),
        (WORDS, " +", "_", False),
        (["abxé", ""], "x*", "-"),
        (WORDS, r"[[:punct:]]|\p{Lu}", ""),
        (WORDS, "(", ""),
        (WORDS, "^.|$", "#"),
    ),
    regex_full_match=over(S.regex_full_match, (WORDS, ".*,.*"), (["é", "ab"], ".")),
    to_number=over(
        tf.string_to_number,
        ([" 1.5 ", "-inf", "1e3", "0x10", "nan", "1e50"],),
        (["-7", "+3"], tf.int64),
        ("1.0", tf.int32),
        ("3000000000", tf.int32),
        ("1_0",),
        ("",),
    ),
    as_string=over(
        tf.as_string,
        (REALS,),
        (REALS, 2),
        (REALS, 3, True),
        (REALS, -1, False, True),
        (np.float64([1 / 3, 1e20, 2]),),
        (REALS[:2], {"width": 12}),
        ([1, -20], {"width": 4, "fill": "0"}),
        ([True, False],),
        (["a"], {"width": 3}),
    ),
    format=each(
        lambda: S.format("{} and {}", [tf.range(10), tf.constant("a")]),
        lambda: S.format("<%>", tf.reshape(tf.range(24), [2, 3, 4]), "%", 1),
        lambda: S.format("{}", tf.constant([0.1, 2, 1e-8]), summarize=-1),
        lambda: S.format(
            "{}{}{}", [tf.constant(GRID), tf.constant([True]), tf.constant(1 / 3, tf.float64)]
        ),
        lambda: S.format("{} {}", [tf.constant(1)]),
    ),
    hash_bucket=over(tf.string_to_hash_bucket, (LONG, 2**62 + 1)),
    hash_bucket_fast=over(tf.string_to_hash_bucket_fast, (LONG, 2**62 + 1), (GRID, 5)),
    hash_bucket_strong=over(tf.string_to_hash_bucket_strong, (LONG, 2**62 + 1, [123, 2**40])),
    decode_raw=over(
        tf.decode_raw,
        (["abcd", "efg\0"], tf.int16),
        ("abcd", tf.int32, False),
        ("", tf.uint8),
        ("abc", tf.int16),
        (["a", "bc"], tf.uint8),
        ("\0\0\0@", tf.float32),
    ),
    decode_csv=over(
        tf.decode_csv,
        (['1,2.5,"a,""b"""', ",, c"], [[7], [0.5], [""]]),
        ("1;NA;3", [[0], [9]], ";", {"na_value": "NA", "select_cols": [1, 2]}),
        ("1,2", [[0]]),
        ("x", [[0]]),
        ('a"b', [[""]]),
        ('a"b', [[""]], ",", False),
        ("1,", [[0], np.int32([])]),
        ("1, 2", [0, 0]),
    ),
    encode_base64=over(tf.encode_base64, ([b"\xfb\xff", b""],), (b"a", True)),
    decode_base64=over(tf.decode_base64, (["-_8", "YQ==", ""],), ("+/8",), ("Y",)),
    read_file=each(lambda: tf.read_file(path("r", b"a\0\r\n")), lambda: tf.read_file(path("none"))),
)


def pairs(keys, values):
    return tf.lookup.KeyValueTensorInitializer(keys, values, value_dtype=tf.int64)


def ids(values):
    return tf.constant(values, tf.int64)


def asked(table):
    return [table.lookup(tf.constant(GRID)), table.size()]


def vocabulary():
    return path("vocabulary", b"a\r\nbb\nd\n")


cases(
    tables=each(
        lambda: asked(tf.lookup.StaticHashTable(pairs(["a", "d", "a"], [5, 6, 5]), -2)),
        lambda: asked(tf.lookup.StaticHashTable(pairs(["a", "a"], [5, 6]), -2)),
        lambda: asked(tf.lookup.StaticVocabularyTable(pairs(["a", "d"], [0, 1]), 100)),
        lambda: asked(tf.lookup.StaticVocabularyTable(None, 100)),
        lambda: tf.lookup.StaticVocabularyTable(pairs(ids([4]), [0]), 100).lookup(ids([4, 5, -6])),
        lambda: lookup_ops.index_table_from_tensor(["a", "c"]).lookup(tf.string_split(WORDS)),
        lambda: lookup_ops.index_table_from_tensor(["a"]).lookup(ids([1])),
        lambda: lookup_ops.index_to_string_table_from_tensor(["a", "c"]).lookup(ids([1, 2])),
    ),
    tables_from_files=each(
        lambda: asked(lookup_ops.index_table_from_file(vocabulary())),
        lambda: asked(lookup_ops.index_table_from_file(vocabulary(), 9, 2)),
        lambda: asked(
            lookup_ops.index_table_from_file(
                vocabulary(), 9, hasher_spec=lookup_ops.StrongHashSpec([1, 2])
            )
        ),
        lambda: asked(lookup_ops.index_table_from_file(vocabulary(), vocab_size=4)),
        lambda: asked(lookup_ops.index_table_from_file(path("blank", b"a\n\nb\n"))),
        lambda: asked(lookup_ops.index_table_from_file(path("none"))),
        lambda: asked(
            lookup_ops.index_table_from_file(
                path("columns", b"7,a\n9,f"),
                key_column_index=1,
                value_column_index=0,
                delimiter=",",
            )
        ),
        lambda: lookup_ops.index_to_string_table_from_file(vocabulary()).lookup(ids([[1, 3]])),
    ),
)


@case
def mutable_table():
    table = tf.lookup.experimental.MutableHashTable(tf.string, tf.float32, [0.0, -1.0])
    with tf.Session() as sess:
        sess.run(table.insert(["a", "b", "a"], [[1.0, 2.0], [3.0, 4.0], [5.0, 6.0]]))
        sess.run(table.remove(tf.constant(["b", "z"])))
        return plain(
            sess.run([table.lookup(tf.constant(["a", "b"])), table.size(), table.export()])
        )


@case
def table_in_a_dataset():
    table = lookup_ops.index_table_from_file(vocabulary(), 3)
    words = tf.data.Dataset.from_tensor_slices(WORDS).map(lambda x: tf.string_split([x]).values)
    iterator = tf.data.make_initializable_iterator(words.map(table.lookup).padded_batch(4, [None]))
    with tf.Session() as sess:
        early = raises(tf.errors.FailedPreconditionError, sess.run, table.lookup(tf.constant("a")))
        sess.run(tf.tables_initializer())
        sess.run([tf.tables_initializer(), iterator.initializer])
        return early, plain(sess.run(iterator.get_next()))


def feature(values):
    if isinstance(values[0], bytes):
        return train.Feature(bytes_list=train.BytesList(value=values))
    if isinstance(values[0], float):
        return train.Feature(float_list=train.FloatList(value=values))
    return train.Feature(int64_list=train.Int64List(value=values))


def features(**named):
    return train.Features(feature={key: feature(values) for key, values in named.items()})


def example(**named):
    return train.Example(features=features(**named)).SerializeToString(deterministic=True)


BATCH = [example(i=[3, -2, 1, 0], f=[0.5, 2.0], s=[b"a\0"], at=[4, 1]), example(i=[5, 6], s=[b""])]
STEPS = train.FeatureList(feature=[feature([1, 2]), feature([3, 4])])
SEQUENCE = train.SequenceExample(
    context=features(n=[2]), feature_lists=train.FeatureLists(feature_list={"x": STEPS})
).SerializeToString()
Fixed, Varying, Steps = tf.FixedLenFeature, tf.VarLenFeature, tf.FixedLenSequenceFeature


def parsing(function, serialized, *wanted):
    return each(*(lambda one=one: function(serialized, one) for one in wanted))


cases(
    serialized=lambda: [
        repr(x)
        for x in (*BATCH, SEQUENCE, str(train.Example.FromString(BATCH[1]).features.feature["i"]))
    ],
    parse_example=parsing(
        tf.parse_example,
        BATCH,
        {
            "s": Fixed([], tf.string),
            "f": Fixed([2], tf.float32, [7.0, 8.0]),
            "i": Varying(tf.int64),
        },
        {
            "i": Steps([2], tf.int64, True, -1),
            "z": Steps([], tf.string, True),
            "y": Varying(tf.float32),
        },
        {"x": tf.SparseFeature("at", "f", tf.float32, 6)},
        {"f": Fixed([2], tf.float32)},
        {"i": Fixed([2], tf.int64)},
        {"i": Varying(tf.float32)},
        {"i": Steps([3], tf.int64, True)},
        {"i": Steps([], tf.int64)},
        {},
    ),
    parse_single_example=parsing(
        tf.parse_single_example,
        BATCH[0],
        {"i": Fixed([2, 2], tf.int64), "s": Fixed([], tf.string), "z": Fixed([], tf.string, "")},
        {"f": Varying(tf.float32), "i": Steps([], tf.int64, True)},
    ),
    no_example=parsing(tf.parse_single_example, b"no example", {"i": Varying(tf.int64)}),
    parse_sequence=parsing(
        lambda x, lists: tf.parse_single_sequence_example(x, {"n": Fixed([], tf.int64)}, lists),
        SEQUENCE,
        {"x": Steps([2], tf.int64), "z": Steps([], tf.float32, True)},
        {"x": Varying(tf.int64), "z": Varying(tf.string)},
        {"z": Steps([], tf.int64)},
        {"x": Steps([], tf.int64)},
    ),
)


@case
def records():
    """The plain file's very bytes, which shows that each side reads the other's."""
    found = []
    for kind in ("GZIP", tf.python_io.TFRecordCompressionType.ZLIB, ""):
        options = tf.io.TFRecordOptions(kind, compression_level=3)
        with tf.python_io.TFRecordWriter(path("records"), options) as writer:
            writer.write(b"one")
            writer.flush()
            writer.write(b"")
        found.append(repr(list(tf.python_io.tf_record_iterator(path("records"), options))))
    with tf.gfile.GFile(path("records"), "rb") as file:
        whole = file.read()
    damaged = tf.io.tf_record_iterator(path("damaged", whole.replace(b"one", b"two")))
    return found, repr(whole), raises(tf.errors.DataLossError, list, damaged)


@case
def files():
    gfile, first, second = tf.gfile, path("d/e/one"), path("d/two")
    with tf.Session() as sess:
        sess.run(tf.write_file(first, "é\r\nb"))
        gfile.Copy(first, second)
        matches = sess.run(tf.matching_files([path("d/t*"), path("d/*/o*")]))
    with gfile.Open(second, "a") as file:
        file.write(b"c")
    with gfile.GFile(second) as file:
        found = [file.readline(), file.tell(), list(file), file.size(), gfile.Stat(first).length]
    found += [raises(tf.errors.AlreadyExistsError, gfile.Rename, first, second)]
    found += [
        [os.path.basename(x).decode() for x in matches],
        [x[1:] for x in gfile.Walk(path("d"))],
    ]
    gfile.MkDir(path("d"))
    gfile.DeleteRecursively(path("d"))
    found += [tf.io.gfile.exists(path("d")), raises(tf.errors.NotFoundError, gfile.Remove, first)]
    return str([*found, tf.compat.as_bytes("é"), tf.compat.as_str(b"a"), tf.compat.as_str_any(1)])


run_cases()
