import sys

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import headrace as hr
from tests.support import floats, open_session


def test_tensorboard_reads_scalars_histograms_and_the_graph(session, tmp_path):
    x = floats([None], "x")
    with hr.name_scope("train"):
        hr.summary.scalar("mean value", hr.reduce_mean(x))
    hr.summary.histogram("values", x)
    hr.summary.scalar("other", 1, collections=["elsewhere"])
    merged, writer = (
        hr.summary.merge_all(),
        hr.summary.FileWriter(tmp_path / "logs é", session.graph),
    )
    for step in range(3):
        writer.add_summary(session.run({"log": merged}, {x: [step, 2, 4]})["log"], np.int64(step))
    writer.add_summary(hr.Summary(value=[hr.Summary.Value(tag="by hand", simple_value=5)]), 9)
    events = EventAccumulator(
        writer.get_logdir(), {"histograms": 0}
    ).Reload()  # with no flush or close
    assert events.Tags()["scalars"] == ["train/mean_value", "by hand"]
    assert [(e.step, round(e.value * 3)) for e in events.Scalars("train/mean_value")] == [
        (0, 6),
        (1, 7),
        (2, 8),
    ]
    last = events.Histograms("values")[-1].histogram_value
    assert (last.min, last.max, last.num, last.sum, sum(last.bucket)) == (2, 4, 3, 8, 3)
    assert {node.name: node.input for node in events.Graph().node}["train/Mean"] == ["x"]
    writer.close()


def test_a_summary_does_not_break_up_a_compiled_step():
    x = floats([3])
    fetches = [hr.summary.histogram("y", hr.tanh(x)), hr.summary.scalar("total", hr.reduce_sum(x))]
    assert open_session("native").explain(fetches, {x: [1, 2, 3]}).tier == "compiled"


def test_mistakes_are_named(tmp_path, monkeypatch):
    session, x = open_session("numpy"), floats()
    assert hr.summary.merge_all() is None
    pytest.raises(ValueError, hr.summary.scalar, "vector", [1.0, 2.0])
    spread = hr.summary.histogram("spread", x)
    pytest.raises(hr.errors.InvalidArgumentError, spread.eval, {x: [np.nan]}, session).match(
        "'spread' has a NaN"
    )
    with hr.summary.FileWriter(tmp_path) as writer:
        pytest.raises(TypeError, writer.add_summary, spread).match("run the summary")
    monkeypatch.setitem(sys.modules, "tensorboard.compat.proto.event_pb2", None)
    pytest.raises(ImportError, hr.summary.FileWriter, tmp_path).match(r"headrace\[tensorboard\]")


def test_an_outlier_does_not_move_the_median_that_tensorboard_shows(tmp_path):
    values = np.append(np.random.default_rng(0).normal(0, 0.01, 10_000), 100)
    with hr.summary.FileWriter(tmp_path) as writer:
        writer.add_summary(open_session("numpy").run(hr.summary.histogram("x", values)))
    (event,) = EventAccumulator(str(tmp_path)).Reload().CompressedHistograms("x")
    shown = dict(event.compressed_histogram_values)
    assert abs(shown[5000]) < 1e-3 and 0.009 < shown[8413] < 0.011


def test_files_of_one_second_sort_in_the_order_of_their_making(tmp_path, monkeypatch):
    monkeypatch.setattr(hr.summary, "_files", iter(range(8, 12)))
    for step in range(4):
        with hr.summary.FileWriter(tmp_path) as writer:
            writer.add_summary(hr.Summary(), step)
    files = sorted(tmp_path.iterdir())
    assert [list(hr.summary.summary_iterator(x))[-1].step for x in files] == [0, 1, 2, 3]
