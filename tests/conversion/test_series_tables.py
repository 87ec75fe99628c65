"""Observables on their way out: tables, statistics, and runs that stay apart."""

import csv
import json
from pathlib import Path

import ase.io
import numpy as np
import pytest
from ase import Atoms
from numpy.testing import assert_allclose
from run_files import frame, write_record

import molrec_bridge as mrec
from molrec_bridge import Observable

pytestmark = pytest.mark.usefixtures("here")


def record_with(observables, frames=0):
    states = [frame([[n, 0, 0]], step=10 * n, time=1000.0 * n) for n in range(frames)]
    return write_record("run.mrec", states, "real", **observables)


def timed(values, unit=None, every=1000):
    return Observable(np.array(values), "", unit, times=every * np.arange(len(values)))


def cells(path="e.csv"):
    return list(csv.reader(Path(path).read_text("utf-8-sig").splitlines()))


def write_xvg(path, start, values, state=None):
    header = '@ xaxis label "Time (ps)"\n@ s0 legend "dH/d\\xl\\f{} vdw-lambda"\n'
    if state is not None:
        header += f'@ title "dH/d\\xl\\f{{}}"\n@ subtitle "T = 300 (K) state {state}"\n'
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text(header + "".join(f"{t} {v}\n" for t, v in enumerate(values, start)))
    return path


def stored(path="run.mrec"):
    return sorted(each.values.tolist() for each in mrec.open(path).observables.values())


def test_series_on_different_clocks_share_a_table_in_picoseconds(command):
    per_frame = Observable(np.array([[1, 2], [3, 4], [5, 6]]), "", "nm", True)
    record_with({"E": timed([0.1, 0.2, 0.3, 0.4, 0.5], "eV", 500), "r": per_frame}, frames=3)
    command("convert", "run.mrec", "e.csv", "--time", "1ps:")
    assert cells() == [
        ["Time (ps)", "E (eV)", "r[0] (nm)", "r[1] (nm)"],
        ["1.0", "0.3", "3", "4"],
        ["1.5", "0.4", "", ""],
        ["2.0", "0.5", "5", "6"],
    ]


@pytest.mark.parametrize("table", ["e.csv", "e.xvg", "e.xvg.gz"])
def test_chosen_columns_read_back_exactly(command, table):
    given = {"P": timed([1 / 3, 2e-30], "bar"), "ΔH (0, 1)": timed([5.0, np.nan], "kJ/mol")}
    record_with(given | {"other": timed([1, 2])})
    command("convert", "run.mrec", table, "--observables", "ΔH (0, 1),P")
    command("convert", table, "back.mrec")
    back = mrec.open("back.mrec").observables
    assert set(back) == set(given)
    for name, series in given.items():
        np.testing.assert_array_equal(back[name].values, series.values)
        assert (back[name].unit, back[name].times.tolist()) == (series.unit, [0, 1])


def test_names_stay_text(command):
    names = ["=1+1", "@SUM(A1)", "-x", "1-4", "MAR1", "1e5", "TRUE"]
    record_with(
        {name: timed([1]) for name in [*names, "a;=b", "E"]} | {"1-4 EEL": timed([1], "eV")}
    )
    command("convert", "run.mrec", "e.csv")
    assert set(cells()[0]) == {"Time (ps)", "1-4 EEL (eV)", "a;=b", "E", *(f"'{n}" for n in names)}
    assert '"a;=b"' in Path("e.csv").read_text()


def test_metrics_and_the_values_of_frames_are_exported(command):
    with mrec.open("fit.mrec", "w") as record:
        record.metrics.log("loss", 0.5, 1), record.metrics.log("loss", 0.25, 2)
        record.metrics.log("error", 3, 2)
    command("convert", "fit.mrec", "e.csv", "--observables", "loss,error")
    assert cells() == [["Step", "loss", "error"], ["1", "0.5", ""], ["2", "0.25", "3.0"]]
    state = frame([[0, 0, 0]], step=4, time=2.0)
    state.meta["pe"] = -1.5
    command("convert", write_record("md.mrec", [state], "metal"), "md.csv")
    assert cells("md.csv") == [["Time (ps)", "Step", "pe (eV)"], ["2.0", "4", "-1.5"]]


def test_the_time_of_frames_from_ase_is_exported_once(command):
    clocks = [{"time": time, "time_unit": "ps", "gap": 1.5} for time in (0.5, 1.0)]
    ase.io.write("md.mrec", [Atoms("H", info=clock) for clock in clocks])
    command("convert", "md.mrec", "md.csv")
    assert Path("md.csv").read_text().splitlines()[0] == "Time (ps),Step,gap"


def test_what_cannot_be_exported_is_refused(command):
    record_with({"Potential": timed([1, 2])})
    assert "Potential" in command.fails(
        "convert", "run.mrec", "e.csv", "--observables", "potential"
    )
    assert "sample" in command.fails("convert", "run.mrec", "e.csv", "--time", "5:")
    assert ".csv" in command.fails("convert", "run.mrec", "e.mrec", "--observables", "Potential")


def test_stats_of_a_record_without_frames(command):
    record_with({"line": timed(np.arange(101.0), "K"), "short": timed([1, np.nan, 3])})
    found = json.loads(command("stats", "run.mrec", "--json"))["observables"]
    line = [found["line"][key] for key in ("mean", "error", "std", "drift")]
    block_means = [10, 30.5, 50.5, 70.5, 90.5]
    assert_allclose(line, [50, np.std(block_means, ddof=1) / 5**0.5, 850**0.5, 100])
    assert (found["short"]["mean"], found["short"]["error"]) == (2, None)
    assert "29.1548" in command("stats", "run.mrec")


@pytest.mark.parametrize("flags", [[], ["--join", "time"]])
def test_replicas_stay_apart_and_each_takes_its_own_parts(command, flags):
    first = [write_xvg("a/1.xvg", 0, [0, 1]), write_xvg("b/1.xvg", 0, [0, 5])]
    later = [write_xvg("b/2.xvg", 2, [6]), write_xvg("a/2.xvg", 2, [2])]
    assert "(b/1.xvg)" in command("convert", *first, *later, "run.mrec", *flags)
    assert stored() == [[0, 1, 2], [0, 5, 6]]
    command("convert", write_xvg("3.xvg", 2, [6, 7]), "run.mrec", "--append", "--join", "time")
    assert stored() == [[0, 1, 2], [0, 5, 6, 7]]


def test_windows_stay_apart_even_if_their_times_follow_on(command):
    windows = write_xvg("a.xvg", 0, [1, 2], state=3), write_xvg("b.xvg", 2, [3, 4], state=4)
    command("convert", *windows, "run.mrec", "--join", "time")
    assert stored() == [[1, 2], [3, 4]]
    assert "dhdl3 or dhdl4" in command.fails("convert", "run.mrec", "dhdl.xvg")
    command("convert", "run.mrec", "dhdl.xvg", "--observables", "dhdl4")
    text = Path("dhdl.xvg").read_text()
    assert "state 4" in text and text.endswith('"dH/d\\xl\\f{} vdw-lambda"\n2.0 3.0\n3.0 4.0\n')


@pytest.mark.parametrize("flags", [[], ["--join", "time"]])
@pytest.mark.parametrize("order", [1, -1])
def test_replicas_that_start_at_different_times_stay_apart(command, flags, order):
    replicas = write_xvg("a.xvg", 0, [1, 2, 3, 4, 5]), write_xvg("b.xvg", 1, [6, 7, 8, 9])
    command("convert", *replicas[::order], "run.mrec", *flags)
    assert stored() == [[1, 2, 3, 4, 5], [6, 7, 8, 9]]


@pytest.mark.parametrize(
    ("start", "values", "joined"),
    [(1, [2, 7, 8, 9], [1, 2, 7, 8, 9]), (3, [6, 7, 8], [1, 2, 3, 6, 7, 8])],
    ids=["repeats a sample", "has parted by its first sample"],
)
def test_a_restart_is_no_replica(command, start, values, joined):
    parts = write_xvg("a.xvg", 0, [1, 2, 3, 4, 5]), write_xvg("b.xvg", start, values)
    command("convert", *parts, "run.mrec", "--join", "time")
    assert stored() == [joined]


def test_a_run_from_step_0_inside_another_stays_apart(command):
    Path("a.csv").write_text("Step,Time (ps),E\n0,0,1\n3,3,2\n4,4,3\n")
    Path("b.csv").write_text("Step,Time (ps),E\n0,3,7\n1,4,8\n")
    command("convert", "a.csv", "b.csv", "run.mrec", "--join", "time")
    assert stored() == [[1, 2, 3], [7, 8]]


def test_times_in_single_precision_share_the_rows_of_exact_ones(command):
    times = np.array([0.2, 0.4])
    rounded = times.astype(np.float32).astype(np.float64)
    given = {"E": Observable([1, 2], "", times=times), "r": Observable([3, 4], "", times=rounded)}
    command("convert", write_record("run.mrec", [], "metal", **given), "e.csv")
    assert cells()[1:] == [["0.2", "1", "3"], ["0.4", "2", "4"]]
