"""Observables through a conversion: energies on their own clock, and values for each frame."""

from pathlib import Path

import numpy as np
import pytest
from MDAnalysisTests import datafiles
from numpy.testing import assert_allclose, assert_array_equal
from run_files import copy_sample_run, frame, write_record, write_xtc

import molrec_bridge as mrec

pytestmark = [
    pytest.mark.usefixtures("here"),
    pytest.mark.filterwarnings("error::molrec_bridge.AssumptionWarning"),
    pytest.mark.filterwarnings("ignore:.*has coordinates but no topology"),
]


def write_xvg(path, times, mark, unit="ps"):
    header = f'@ xaxis label "Time ({unit})"\n@ yaxis label "(kJ/mol)"\n@ s0 legend "Kinetic En."\n'
    Path(path).write_text(header + "".join(f"{time} {mark}\n" for time in times))
    return path


def stored(name="Kinetic En.", path="run.mrec"):
    return mrec.open(path).observables[name]


def record_of(path, times, units="metal", **observables):
    frames = [frame([[time, 0, 0]], step=10 * time, time=float(time)) for time in times]
    return write_record(path, frames, units, **observables)


def per_frame(values, unit="angstrom"):
    return mrec.Observable(np.array(values), "a value for each frame", unit, time_dependent=True)


def test_energies_alone_make_a_valid_record_that_takes_frames_later(command):
    said = command("convert", write_xvg("a.xvg", [0, 1, 2], 5), "run.mrec", "--verify")
    assert "1 observable" in said and "atom" not in said.splitlines()[0]
    command("validate", "run.mrec")
    command("convert", "run.mrec", "late.mrec", "--time", "1:")
    assert stored(path="late.mrec").times.tolist() == [1, 2]
    mrec.convert(write_xtc("a.xtc", [0, 500]), "run.mrec", append=True, join="time")
    assert (stored().values.tolist(), stored().unit) == ([5, 5, 5], "kJ/mol")
    assert len(mrec.open("run.mrec").trajectory) == 2


def test_parts_join_across_units_of_time():
    parts = write_xvg("b.xvg", [0.002, 0.003, 0.004], 2, "ns"), write_xvg("a.xvg", range(4), 1)
    done = mrec.convert([*parts, write_xtc("a.xtc", [0, 500])], "run.mrec", join="time")
    assert_allclose(stored().times, [0, 1, 2, 3, 4])
    assert stored().values.tolist() == [1, 1, 2, 2, 2]
    assert (done.observables, done.dropped_samples, done.dropped) == (1, 2, 0)


def test_without_the_flag_parts_go_end_to_end_with_a_warning():
    parts = write_xvg("a.xvg", [0, 1, 2], 1), write_xvg("b.xvg", [1, 2], 2)
    with pytest.warns(mrec.AssumptionWarning, match="--join time"):
        mrec.convert(parts, "run.mrec")
    assert stored().times.tolist() == [0, 1, 2, 1, 2]


def test_energies_are_appended_in_the_time_unit_of_the_record():
    record_of("run.mrec", [0, 1000], "real")
    mrec.convert(write_xvg("a.xvg", [0, 1, 2], 1), "run.mrec", append=True)
    mrec.convert(write_xvg("b.xvg", [1, 2, 3], 2), "run.mrec", append=True, join="time")
    assert_allclose(stored().times, [0, 1000, 2000, 3000])
    assert stored().values.tolist() == [1, 2, 2, 2]
    assert len(mrec.open("run.mrec").trajectory) == 2


@pytest.mark.parametrize(
    ("keywords", "first", "last"),
    [
        ({"time": "1.5:3.5"}, 1.5, 3.5),
        ({"frames": "1:3"}, 1, 2),
        ({"frames": "2:"}, 2, 4.5),
        ({"frames": "::3"}, 0, 4.5),
        ({"frames": "-2::-1"}, 0, 3),
    ],
)
def test_energies_are_cut_with_the_frames(keywords, first, last):
    times = np.arange(10) / 2
    energy = mrec.Observable(times * 100, "", times=times)
    mrec.convert(record_of("in.mrec", range(5), energy=energy), "run.mrec", **keywords)
    assert_array_equal(stored("energy").times, np.arange(first, last + 0.1, 0.5))
    assert_array_equal(stored("energy").values, stored("energy").times * 100)


def test_a_series_with_steps_alone_is_cut_by_the_steps_of_the_frames_or_given_times():
    energy = mrec.Observable(np.arange(10.0), "", steps=np.arange(0, 50, 5))
    record_of("in.mrec", range(5), energy=energy)
    mrec.convert("in.mrec", "run.mrec", time="1:2")
    assert stored("energy").steps.tolist() == [10, 15, 20]
    mrec.convert("in.mrec", "timed.mrec", timestep="2fs", time="40fs:70fs")
    assert_allclose(stored("energy", "timed.mrec").times, [0.04, 0.05, 0.06, 0.07])


def test_values_for_each_frame_follow_them_through_merges_and_slices():
    record_of("a.mrec", [0, 1, 2, 3], rg=per_frame([10, 11, 12, 13]))
    record_of("b.mrec", [2, 3, 4], rg=per_frame([2.2, 2.3, 2.4], "nm"))
    record_of("c.mrec", [5], rg=per_frame([35]))
    mrec.convert(["a.mrec", "b.mrec"], "run.mrec", join="time", verify=True)
    assert_allclose(stored("rg").values, [10, 11, 22, 23, 24])
    mrec.convert(["a.mrec", "c.mrec"], "end.mrec", frames="::-2")
    assert stored("rg", "end.mrec").values.tolist() == [35, 12, 10]
    mrec.convert("run.mrec", "span.mrec", time="1:3")
    assert_allclose(stored("rg", "span.mrec").values, [11, 22, 23])
    mrec.convert("c.mrec", "run.mrec", append=True)
    record_of("d.mrec", [1], rg=per_frame([41]))
    with pytest.warns(mrec.AssumptionWarning, match="end before run.mrec does"):
        mrec.convert("d.mrec", "run.mrec", append=True, join="time")
    assert_allclose(stored("rg").values, [10, 41, 22, 23, 24, 35])


def test_frames_without_a_value_get_nan_and_a_warning():
    record_of("run.mrec", [0, 1, 2], rg=per_frame([10, 11, 12]))
    with pytest.warns(mrec.LossWarning, match="'rg' has no value for 2 of the 4 frames"):
        mrec.convert(record_of("b.mrec", [2, 3]), "run.mrec", append=True, join="time")
    assert_array_equal(stored("rg").values, [10, 11, np.nan, np.nan])


def test_series_that_cannot_be_one_are_both_kept():
    record_of("a.mrec", [0], e=mrec.Observable(np.array([1.0]), "", "eV", times=[0]))
    record_of("b.mrec", [1], e=mrec.Observable(np.array([2.0]), "", "K", times=[1]))
    with pytest.warns(mrec.AssumptionWarning, match=r"stored as 'e \(b.mrec\)'"):
        mrec.convert(["a.mrec", "b.mrec"], "run.mrec")
    assert (stored("e").unit, stored("e (b.mrec)").unit) == ("eV", "K")


def test_observables_go_with_the_frames_or_the_write_says_so(command):
    record_of("a.mrec", [0]), record_of("b.mrec", [1], rdf=mrec.Observable(np.ones(3), ""))
    mrec.convert(["a.mrec", "b.mrec"], "run.mrec", strict=True)
    assert_array_equal(stored("rdf (b.mrec)").values, np.ones(3))
    inputs = write_xtc("a.xtc", [0]), write_xvg("a.xvg", [0], 1)
    assert "not the observables of a.xvg" in command.fails("convert", *inputs, "o.xtc", "--strict")
    assert "not the observables of b.mrec" in command.fails(
        "convert", "b.mrec", "o.xtc", "--strict"
    )


def test_what_needs_frames_is_refused_for_energies_alone(command):
    write_xvg("a.xvg", [0, 1], 1)
    assert "only a record can hold" in command.fails("convert", "a.xvg", "out.xtc")
    assert "no use for --whole" in command.fails("convert", "a.xvg", "out.mrec", "--whole")
    assert "picks none" in command.fails("convert", "a.xvg", "out.mrec", "--time", "5:6")


def test_a_log_without_a_table_leaves_the_record_as_it_was(command):
    record_of("run.mrec", [0])
    Path("log.lammps").write_text("LAMMPS (2 Aug 2023)\nunits metal\nERROR: Unknown command\n")
    assert "log.lammps" in command.fails("convert", "log.lammps", "run.mrec", "--append")


def test_the_sample_run_keeps_the_energies_of_the_restart(command):
    copy_sample_run()
    said = command(
        "convert", *Path().glob("md.part*"), "run.mrec", "-t", "md.tpr", "--join", "time"
    )
    assert "dropped 11 frames and 21 samples" in said and "warning" not in said
    command("convert", "md.part0002.edr", "late.mrec")
    assert stored().steps.tolist() == list(range(0, 601, 5))
    assert_array_equal(stored().values[50:], stored(path="late.mrec").values)


def test_the_summary_names_pcodec_only_for_a_record_that_has_grown(command):
    assert "--compression pcodec" in command(
        "convert", datafiles.XTC, "run.mrec", "--compression", "none"
    )
    assert "pcodec" not in command("convert", "run.mrec", "copy.mrec")


def test_attachments_go_with_the_frames_of_every_record(command):
    for name, files in (("a", {"md.mdp": "dt = 0.002"}), ("b", {"md.mdp": "", "notes": "b"})):
        for file, text in files.items():
            Path(file).write_text(text)
        flags = [word for file in files for word in ("--attach", file)]
        command("convert", write_xtc(f"{name}.xtc", [0, 10]), f"{name}.mrec", *flags)
    mrec.convert(["a.mrec", "b.mrec", "b.mrec"], "run.mrec", frames=":2")
    expected = {"md.mdp": b"dt = 0.002", "md (2).mdp": b"", "notes": b"b"}
    assert dict(mrec.open("run.mrec").attachments) == expected
    assert "no such file" in command.fails("convert", "a.xtc", "c.mrec", "--attach", "absent")
    assert "is a record" in command.fails("convert", "a.xtc", "c.xtc", "--attach", "notes")


def test_a_series_that_cannot_continue_the_record_leaves_the_one_there_alone():
    record_of("run.mrec", [0], e=mrec.Observable(np.array([1.0]), "", "eV", times=[0]))
    record_of("b.mrec", [1], e=mrec.Observable(np.array([2.0]), "", "K", times=[1]))
    with pytest.warns(mrec.AssumptionWarning, match="stored as"):
        mrec.convert("b.mrec", "run.mrec", append=True, join="time")
    assert (stored("e").values, stored("e (b.mrec)").values) == (1, 2)
