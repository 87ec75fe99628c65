import json
import math
import multiprocessing
import os
import shutil
import signal
import sys

import numpy as np
import pytest
import zarr

import molrec_bridge as mrec

NOW = "2026-03-01T09:30:00Z"


@pytest.fixture
def run(tmp_path):
    path = tmp_path / "run.mrec"
    with mrec.open(path, "w") as record:
        for step, loss in [(1, 0.5), (2, 0.25), (3, math.nan), (2, 0.125)]:
            record.metrics.log("train/loss", np.float32(loss), step=np.int64(step))
        record.metrics.log("__lr", 3)
    return path


def add_text(path, text):
    with open(path / "metrics/metrics.jsonl", "a") as file:
        file.write(text)


def event(**fields):
    return json.dumps({"t": "scalar", "k": "train/loss", "s": 9, "w": NOW, "v": 1} | fields) + "\n"


def test_the_layout_is_molrecs(run):
    root, text = zarr.open_group(run, mode="r"), (run / "metrics/metrics.jsonl").read_bytes()
    np.testing.assert_array_equal(root["metrics/series/train%2Floss"][:], [0.5, 0.125, np.nan])
    assert root["metrics/steps/train%2Floss"][:].tolist() == [1, 2, 3]
    assert root["metrics/series/%5F_lr"].dtype == np.float64
    assert root["metrics"].attrs["wal"] == {"lines": 5, "bytes": len(text)}
    assert root["metrics"].attrs["series"]["__lr"]["latest_step"] is None
    assert [json.loads(line)["v"] for line in text.splitlines()] == [0.5, 0.25, "NaN", 0.125, 3]
    with mrec.open(run) as record:
        assert record.sections == ["meta", "metrics", "status"]
        assert record.status == {"state": "succeeded"}
        assert record.metrics["__lr"].steps is None
    assert mrec.validate(run) == mrec.Report()


def test_lines_after_the_arrays_count_and_an_unfinished_one_is_cut_off(run):
    add_text(run, event() + "\n" + event(s=1, v="-Infinity") + event(t="image", k="x") + '{"t":')
    loss = mrec.open(run).metrics["train/loss"]
    assert loss.steps.tolist() == [1, 2, 3, 9] and loss.values[0] == -math.inf
    with mrec.open(run, "a") as record:
        record.metrics.log("train/loss", 2.0, step=10)
    assert zarr.open_array(run / "metrics/steps/train%2Floss")[:].tolist() == [1, 2, 3, 9, 10]
    assert json.loads((run / "metrics/metrics.jsonl").read_text().splitlines()[-2])["k"] == "x"


def test_a_reader_follows_a_live_run_and_a_hard_linked_copy_does_not(run):
    copy = shutil.copytree(run, run.with_name("copy.mrec"), copy_function=os.link)
    metrics = mrec.open(run).metrics
    with mrec.open(run, "a") as record:
        for step in range(4, 8):
            record.metrics.log("train/loss", 1.0, step)
            assert metrics["train/loss"].steps[-1] == record.metrics["train/loss"].steps[-1] == step
            if step == 5:
                record.flush()
    assert len(mrec.open(copy).metrics["train/loss"].values) == 3


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
@pytest.mark.parametrize("name", ["a.mrec", "a.mrec.zip"])
def test_points_survive_a_kill(tmp_path, name):
    def job():
        record = mrec.open(tmp_path / name, "w")
        for step in range(50):
            record.metrics.log("loss", step / 2, step)
        os.kill(os.getpid(), signal.SIGKILL)

    process = multiprocessing.get_context("fork").Process(target=job)
    process.start()
    process.join()
    with mrec.open(tmp_path / name) as record:
        assert record.metrics["loss"].values.tolist() == [step / 2 for step in range(50)]
        assert record.status["state"] == "running"
    assert mrec.validate(tmp_path / name) == mrec.Report()


@pytest.mark.parametrize(
    ("point", "message"),
    [
        (("train/loss", 1.0), "all its points or on none"),
        (("Train/Loss", 1.0, 1), "letter case"),
        (("", 1.0), "cannot name"),
        (("a", "1"), "one real number"),
        (("a", np.ones(2)), "one real number"),
        (("a", 1.0, 1.5), "an integer"),
        (("/" * 90, 1.0), "too long"),
    ],
)
def test_a_bad_point_is_refused_and_logging_goes_on(run, point, message):
    with mrec.open(run, "a") as record:
        with pytest.raises(mrec.InputError, match=message):
            record.metrics.log(*point)
        record.metrics.log("b", 1.0)
    assert list(mrec.open(run).metrics) == ["__lr", "b", "train/loss"]


@pytest.mark.parametrize("line", ["{]\n", event(w="2026-03-01T09:30"), event(v="1"), "[]\n"])
def test_a_bad_line_is_damage_and_the_arrays_are_salvaged(run, line):
    add_text(run, line)
    assert "line 6 of metrics/metrics.jsonl is damaged" in mrec.validate(run).errors[0]
    saved = run.with_name("saved.mrec")
    with pytest.warns(mrec.LossWarning, match="metrics.jsonl"):
        mrec.convert(run, saved, salvage=True)
    assert mrec.open(saved).metrics["train/loss"].steps.tolist() == [1, 2, 3]


def test_the_arrays_outlive_the_text(run):
    (run / "metrics/metrics.jsonl").unlink()
    with pytest.warns(mrec.ChangeWarning, match="cut short or missing"):
        assert len(mrec.open(run).metrics["train/loss"].values) == 3
    assert not mrec.validate(run).ok


def test_the_status_says_how_the_run_ended(tmp_path):
    with pytest.raises(ZeroDivisionError), mrec.open(tmp_path / "a.mrec", "w") as record:
        record.metrics.log("loss", 1.0)
        record.metrics.log("loss", 1 / 0)
    assert mrec.open(tmp_path / "a.mrec").status["state"] == "failed"
    with mrec.open(tmp_path / "a.mrec", "a") as record:
        record.metrics.log("loss", 2.0)
        record.status = {"state": "cancelled", "epoch": 3}
    assert mrec.open(tmp_path / "a.mrec").status == {"state": "cancelled", "epoch": 3}


def test_a_point_costs_the_same_however_many_came_before(tmp_path):
    def calls_for_one_point(step):
        events = []
        sys.setprofile(lambda *_: events.append(None))
        record.metrics.log("loss", 1.0, step)
        sys.setprofile(None)
        return len(events)

    with mrec.open(tmp_path / "a.mrec", "w") as record:
        counts = [calls_for_one_point(step) for step in range(300)]
    assert min(counts[-10:]) == min(counts[1:10])


def test_the_commands_know_metrics(run, command):
    assert "train/loss 3" in command("info", run)
    command("plot", run, "train/loss", "-o", "loss.png")
    command("convert", run, "run.mrec.zip")
    assert mrec.open("run.mrec.zip").metrics["train/loss"].steps.tolist() == [1, 2, 3]
