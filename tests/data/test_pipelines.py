"""What tests/oracle cannot hold against TensorFlow: how pipelines run, fail and stop."""

import gc
import gzip
import threading
import time
import zlib

import numpy as np
import pytest

import headrace as hr
import headrace.compat.v1 as tf
from headrace._io import records
from headrace.data import Dataset
from tests.support import open_session, python

X = np.random.default_rng(0).normal(size=(44, 6)).astype("f")


def next_of(dataset):
    return dataset.make_one_shot_iterator().get_next()


def drained(dataset, session=None):
    element, found = next_of(dataset), []
    with session or hr.Session(device="cpu") as session:
        while True:
            try:
                found.append(session.run(element))
            except hr.errors.OutOfRangeError:
                return found


def regression(x):
    w = hr.Variable(np.ones((6, 1), "f"))
    loss = hr.reduce_mean(hr.square(x @ w - 1))
    return w, [loss, hr.train.MomentumOptimizer(0.05, 0.5).minimize(loss)]


def input_threads():
    return [x for x in threading.enumerate() if x.name == "headrace input"]


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def test_a_step_trains_as_if_fed_and_the_end_applies_no_update(session):
    x = next_of(Dataset.from_tensor_slices(X).map(hr.tanh).batch(8).repeat(2).prefetch(1))
    w, step = regression(x)
    session.run(w.initializer), session.run(hr.global_variables_initializer())
    pulled = [session.run(step)[0] for _ in range(12)]
    trained = session.run(w)
    for _ in range(2):
        with pytest.raises(hr.errors.OutOfRangeError):
            session.run(step)
    np.testing.assert_array_equal(session.run(w), trained)
    session.run(hr.global_variables_initializer())
    fed = [session.run(step, {x: np.tanh(X[n : n + 8])})[0] for n in [*range(0, 44, 8)] * 2]
    np.testing.assert_allclose(pulled, fed, 1e-5)


@pytest.mark.parametrize("backend", ["native", "cuda"])
def test_the_step_stays_whole_and_looking_at_it_takes_no_element(backend, gpu):
    x = next_of(Dataset.from_tensor_slices(X).batch(4))
    _, step = regression(x)
    with open_session(backend) as session:
        session.run(hr.global_variables_initializer())
        plan = session.explain(step)
        assert (plan.segments, plan.op_by_op) == (1, [])
        assert session.profile(step, runs=1).kernels
        np.testing.assert_array_equal(session.run(x), X[:4])


def test_a_queue_keeps_the_step_whole_too():
    queue = tf.FIFOQueue(50, hr.float32, [6])
    x = queue.dequeue_many(4)
    with open_session("native") as session:
        session.run(queue.enqueue_many([X]))
        assert session.explain(x * 2).op_by_op == []
        np.testing.assert_array_equal(session.run(x * 2), X[:4] * 2)


def test_a_shared_name_names_one_queue_or_iterator_of_a_graph():
    queue, twin, other = (tf.FIFOQueue(9, hr.int32, [[]], shared_name=x) for x in "aab")
    batch = tf.train.batch([hr.constant(0)], 2, capacity=9, shared_name="a")
    numbers = tf.data.make_initializable_iterator(Dataset.range(3), "numbers")
    same = tf.data.Iterator.from_structure(hr.int64, [], "numbers")
    session = hr.Session()
    session.run([queue.enqueue_many([[1, 2, 3]]), numbers.initializer])
    assert session.run([twin.size(), other.size()]) == [3, 0]
    assert session.run(batch).tolist() == [1, 2]
    assert [session.run(x.get_next()) for x in (numbers, same, numbers)] == [0, 1, 2]
    with pytest.raises(ValueError, match="shared_name 'a' is taken"):
        tf.FIFOQueue(9, hr.float32, shared_name="a")
    tf.RandomShuffleQueue(9, 2, hr.int32, shared_name="c")
    with pytest.raises(ValueError, match="shared_name 'c' is taken"):
        tf.RandomShuffleQueue(9, 3, hr.int32, shared_name="c")
    with hr.Graph().as_default():
        assert hr.Session().run(tf.FIFOQueue(9, hr.float32, shared_name="a").size()) == 0


def test_a_prefetched_batch_is_on_the_gpu_before_its_step(simulator, monkeypatch):
    big = np.random.default_rng(0).normal(size=(6, 1 << 15)).astype("f")
    x = next_of(Dataset.from_tensor_slices(big).prefetch(2))
    y = hr.reduce_sum(x * 2)
    with open_session("cuda") as session:
        session.run(y)
        before = simulator.counts.copy()
        np.testing.assert_allclose(session.run(y), big[1].sum() * 2, 1e-3)
        assert (simulator.counts - before)["graph launches"] == 1
        resources = session._executor.resources
        assert not isinstance(resources.stage(big[0]), np.ndarray)
        np.testing.assert_array_equal(session.run(x), big[2])
        np.testing.assert_allclose(session.run_steps(y, steps=3), big[3:].sum(1) * 2, 1e-3)


def test_strings_stay_on_the_host_of_any_back_end(session):
    names, x = hr.placeholder(hr.string, [None]), hr.placeholder(hr.float32, [None])
    best = hr.gather(names, hr.argmax(x * x))
    marked = hr.map_fn(lambda name: name + "!", names)
    count = hr.reduce_sum(hr.cast(hr.equal(names, "b"), hr.float32) * x)
    found = session.run([best, marked, count], {names: ["a", "b"], x: [1, -2]})
    assert (found[0], found[1].tolist(), found[2]) == (b"b", [b"a!", b"b!"], -2)


def test_run_steps_says_at_which_step_the_data_ended(session):
    count = hr.Variable(np.int64(0))
    step = count.assign_add(next_of(Dataset.range(1, 6)))
    session.run(count.initializer)
    assert session.run_steps(step, steps=3).tolist() == [1, 3, 6]
    with pytest.raises(hr.errors.OutOfRangeError) as caught:
        session.run_steps(step, steps=9)
    assert (caught.value.step, session.run(count)) == (2, 15)


def test_nobody_can_change_a_datasets_arrays():
    rows = hr.placeholder(hr.float32, [None, 6])
    iterator = Dataset.from_tensors(rows).repeat().make_initializable_iterator()
    element, fed = iterator.get_next(), X.copy()
    with hr.Session() as session:
        session.run(iterator.initializer, {rows: fed})
        fed[:] = 0
        session.run(element)[:] = 0
        np.testing.assert_array_equal(session.run(element), X)


def test_a_map_reads_a_variable_for_each_element_and_may_not_write_one():
    shift = hr.Variable(np.int64(10))
    element = next_of(Dataset.range(9).map(lambda n: n + shift).batch(1))
    with hr.Session() as session:
        session.run(shift.initializer)
        assert [session.run(x) for x in (element, shift.assign_add(100), element)] == [10, 110, 111]
    with pytest.raises(ValueError, match="writes a variable"):
        Dataset.range(9).map(shift.assign_add)


@pytest.mark.parametrize("calls", [None, 3])
@pytest.mark.parametrize("shape", [[], [None]])
def test_random_values_differ_by_element_and_repeat_with_a_seed(calls, shape):
    def values():
        with hr.Graph().as_default():
            hr.set_random_seed(1)
            zeros = Dataset.from_generator(
                lambda: [np.zeros([1] * len(shape))] * 12, "float32", shape
            )
            noisy = zeros.map(lambda x: x + hr.random_uniform([]), calls).shuffle(5).batch(4)
            return np.ravel(drained(noisy)).tolist()

    first = values()
    assert first == values() and len(set(first)) == 12


@pytest.mark.parametrize("finish", [lambda x: x, lambda x: x.map(abs, 2).prefetch(2)])
def test_an_error_surfaces_in_run_with_its_cause_and_its_line(finish):
    def numbers():
        yield 1
        raise KeyError("the second")

    element = next_of(finish(Dataset.from_generator(numbers, hr.int32)))
    with hr.Session() as session:
        assert session.run(element) == 1
        with pytest.raises(
            hr.errors.UnknownError, match=r"(?s)the second.*test_pipelines"
        ) as caught:
            session.run(element)
    assert isinstance(caught.value.__cause__, KeyError)


def test_an_interrupted_iterator_does_not_pass_for_a_finished_one():
    def numbers():
        yield 1
        raise KeyboardInterrupt

    iterator = Dataset.from_generator(numbers, hr.int32).make_initializable_iterator()
    element = iterator.get_next()
    with hr.Session() as session:
        session.run(iterator.initializer)
        session.run(element)
        with pytest.raises(KeyboardInterrupt):
            session.run(element)
        with pytest.raises(hr.errors.FailedPreconditionError, match="interrupted"):
            session.run(element)
        session.run(iterator.initializer)
        assert session.run(element) == 1


@pytest.mark.parametrize("ending", ["close", "initialize", "drop"])
def test_threads_end_with_their_iterator(ending):
    iterator = Dataset.range(9).repeat().map(abs, 2).prefetch(3).make_initializable_iterator()
    session, earlier = hr.Session(), input_threads()
    session.run(iterator.initializer)
    session.run(iterator.get_next())
    threads = set(input_threads()) - set(earlier)
    assert len(threads) == 3
    if ending == "close":
        session.close()
    elif ending == "initialize":
        session.run(iterator.initializer)
    else:
        del session
        gc.collect()
    wait_until(lambda: not any(x.is_alive() for x in threads))


def test_closing_a_session_cancels_a_run_that_waits():
    queue, session, errors = tf.FIFOQueue(1, hr.int32), hr.Session(), []
    element = queue.dequeue()

    def wait():
        with pytest.raises(hr.errors.CancelledError) as caught:
            session.run(element)
        errors.append(caught.value)

    (thread := threading.Thread(target=wait)).start()
    wait_until(lambda: session._executor.resources[queue.queue_ref]._wanted)
    session.close()
    thread.join()
    assert len(errors) == 1


def test_nothing_hangs_on_ctrl_c_after_a_fork_or_at_exit():
    script = """
import os, signal, threading, time, headrace.compat.v1 as tf
def stuck():
    yield 1
    time.sleep(1000)
element = tf.data.Dataset.from_generator(stuck, tf.int32).prefetch(1).make_one_shot_iterator().get_next()
busy = tf.data.Dataset.range(9).repeat().map(tf.square, 2).prefetch(10**9).make_one_shot_iterator().get_next()
batch = tf.train.batch([tf.random_normal([3])], 2, num_threads=2)
session = tf.Session(device="cpu")
session.run(element)
if not os.fork():
    try:
        session.run(element)
    except tf.errors.FailedPreconditionError:
        print("forked", flush=True)
    os._exit(0)
tf.train.start_queue_runners(session)
session.run([busy, batch])
time.sleep(1.5)
threading.Timer(0.1, os.kill, [os.getpid(), signal.SIGINT]).start()
try:
    session.run(element)
except KeyboardInterrupt:
    print("interrupted")
"""
    done = python("-W", "ignore::DeprecationWarning", "-c", script)
    assert (sorted(done.stdout.split()), done.stderr) == (["forked", "interrupted"], "")


def test_threads_that_share_an_iterator_get_each_element_once():
    doubled, found = next_of(Dataset.range(400).prefetch(2)) * 2, []

    def work():
        found.extend(session.run(doubled) for _ in range(100))

    with open_session("native") as session:
        threads = [threading.Thread(target=work) for _ in range(4)]
        for start in (threading.Thread.start, threading.Thread.join):
            list(map(start, threads))
    assert sorted(found) == list(range(0, 800, 2))


def test_ranks_get_equal_shares(monkeypatch):
    monkeypatch.setattr(hr.distribute, "size", lambda: 3)
    for rank in range(3):
        monkeypatch.setattr(hr.distribute, "rank", lambda rank=rank: rank)
        assert drained(Dataset.range(8).shard()) == [rank, rank + 3]


@pytest.mark.parametrize("is_on_disk", [False, True])
def test_a_cache_makes_each_element_once(is_on_disk, tmp_path):
    made = []

    def numbers():
        for n in range(3):
            made.append(n)
            yield n

    cached = Dataset.from_generator(numbers, hr.int32).cache(
        tmp_path / "cache" if is_on_disk else ""
    )
    assert (drained(cached.repeat(3)), made) == ([0, 1, 2] * 3, [0, 1, 2])


def test_sampling_follows_the_weights_and_uses_up_every_dataset():
    parts = [Dataset.from_tensors(n).repeat(300) for n in range(2)]
    found = drained(Dataset.sample_from_datasets(parts, [0.8, 0.2], seed=0))
    assert sum(found) == 300 and 30 < sum(found[:300]) < 90


@pytest.mark.parametrize(
    ("kind", "pack"), [("", bytes), ("gzip", gzip.compress), ("ZLIB", zlib.compress)]
)
def test_every_damage_to_a_record_file_is_a_data_loss(kind, pack, tmp_path):
    contents, path = [b"first", b"", b"third\0"], tmp_path / "records"
    whole = b"".join(map(records.framed, contents))
    path.write_bytes(pack(whole))
    assert drained(hr.data.TFRecordDataset(path, kind)) == contents
    flipped = [
        pack(whole[:n] + bytes([whole[n] ^ 0x80]) + whole[n + 1 :]) for n in range(len(whole))
    ]
    for damaged in [*flipped, pack(whole)[:-1], pack(whole[:5])]:
        path.write_bytes(damaged)
        with pytest.raises(hr.errors.DataLossError, match="records' is damaged"):
            list(records.tf_records(path, kind))
    with pytest.raises(hr.errors.DataLossError):
        drained(hr.data.TFRecordDataset(path, kind).prefetch(1))


def test_text_files_as_people_save_them(tmp_path):
    (path := tmp_path / "lines").write_bytes("a\r\n\r\nb\r\n".encode("utf-8-sig"))
    assert drained(hr.data.TextLineDataset(path)) == [b"a", b"", b"b"]
    path.write_bytes("a\n".encode("utf-16"))
    with pytest.raises(hr.errors.DataLossError, match="UTF-16"):
        drained(hr.data.TextLineDataset(path))
    with pytest.raises(hr.errors.NotFoundError, match="absent"):
        drained(hr.data.TextLineDataset(tmp_path / "absent"))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda x: x.batch(0), "batch_size must be at least 1"),
        (lambda x: x.shuffle(0), "buffer_size must be at least 1"),
        (lambda x: x.shard(2, 2), "no shard 2"),
        (lambda x: x.map(hr.range).padded_batch(3, [1]), r"cannot pad the shape \[2\]"),
        (lambda x: Dataset.list_files("/nowhere/*"), "no file matches"),
        (lambda x: Dataset.from_generator(lambda: [[1]], hr.int32, []), "gave shape"),
    ],
)
def test_bad_values_are_named(make, message):
    with pytest.raises(hr.errors.InvalidArgumentError, match=message):
        drained(make(Dataset.range(3)))


def test_a_saved_model_leaves_the_pipeline_out(tmp_path):
    x = hr.placeholder(hr.int64, [])
    pulled = next_of(Dataset.from_tensor_slices(["a"]).map(hr.size))
    with hr.Session() as session:
        with pytest.warns(UserWarning, match="not saved"):
            hr.save(tmp_path / "model", [x], [x + 1], session)
        for output in (pulled, hr.constant("a")):
            with pytest.raises(hr.errors.UnimplementedError):
                hr.save(tmp_path / "other", [x], [output], session)


def test_a_generators_bad_element_does_not_end_the_data():
    rows = Dataset.from_generator(lambda: [[1], [2, 2], [3]], hr.int32, [1])
    batch = next_of(rows.apply(tf.data.experimental.ignore_errors()).batch(9))
    assert open_session("numpy").run(batch).tolist() == [[1], [3]]
