"""Steps, times and image flags where one input's meet another's, or `--timestep`."""

from pathlib import Path

import ase.io
import numpy as np
import pytest
from ase import Atoms
from numpy.testing import assert_allclose
from run_files import frame, frames_of, vectors, write_record, write_trr, write_xtc

import molrec_bridge as mrec

pytestmark = [
    pytest.mark.usefixtures("here"),
    pytest.mark.filterwarnings("error::UserWarning"),
    pytest.mark.filterwarnings("ignore:.*has coordinates but no topology"),
]

CELL = [[10, 0, 0], [2, 10, 0], [0, 0, 10]]


def test_image_flags_fit_the_positions_of_the_stream_that_wins():
    path = np.array([[3.123456, 11.123456, -9.123456]])
    flags = {"ix": [0], "iy": [1], "iz": [-1]}
    wrapped = (path - [[0, 1, -1]] @ np.array(CELL)).round(2)
    write_record("coarse.mrec", [frame(wrapped, CELL, step=50, **flags)])
    write_record("fine.mrec", [frame(path, CELL, step=50, vx=[1.0], vy=[0.0], vz=[0.0])])
    mrec.convert(["coarse.mrec", "fine.mrec"], "run.mrec", join="time", unwrap=True)
    assert_allclose(vectors(frames_of("run.mrec")[0]), path)


def test_streams_that_count_steps_differently_get_a_warning():
    counted = write_xtc("a.xtc", range(3), timestep=0.2)
    with pytest.warns(mrec.AssumptionWarning, match="different steps for the same time"):
        mrec.convert([counted, write_trr("a.trr", [0, 200])], "run.mrec", join="time")


def test_times_from_steps_that_only_count_frames_get_a_warning():
    write_record("a.mrec", [frame([[0, 0, 0]], time=time) for time in (0.0, 10.0)])
    mrec.convert("a.mrec", "same.mrec", timestep="10ps")
    with pytest.warns(mrec.AssumptionWarning, match="may only count its frames"):
        mrec.convert("a.mrec", "b.mrec", timestep="2fs")


@pytest.mark.parametrize("info", [{}, {"time": 7.0, "time_unit": "ps"}])
def test_ase_sees_the_times_that_were_made_from_steps(info):
    ase.io.write("a.extxyz", [Atoms("H", info=info | {"step": step}) for step in (100, 200)])
    mrec.convert("a.extxyz", "a.mrec", timestep="2fs")
    mrec.convert("a.mrec", "b.extxyz")
    for path in ("a.mrec", "b.extxyz"):
        found = [atoms.info for atoms in ase.io.read(path, ":")]
        assert [each["time"] for each in found] == pytest.approx([0.2, 0.4])
        assert found[0]["time_unit"] == "ps"


def test_a_series_without_steps_is_named_when_the_frames_get_other_times():
    series = mrec.Observable(np.zeros(2), "an analysis", times=[0, 1])
    frames = [frame([[0, 0, 0]], step=500 * time, time=float(time)) for time in (0, 1)]
    write_record("a.mrec", frames, rmsd=series)
    mrec.convert("a.mrec", "same.mrec", timestep="2fs")
    with pytest.warns(mrec.LossWarning, match="that have no steps keep their own"):
        mrec.convert("a.mrec", "b.mrec", timestep="1fs")


def test_a_series_in_reduced_time_does_not_go_with_frames_in_picoseconds():
    series = mrec.Observable(np.zeros(2), "an energy", times=[0, 1])
    write_record("energies.mrec", [], "lj", energy=series)
    with pytest.raises(mrec.InputError, match="energies.mrec has its times in lj units"):
        mrec.convert([write_xtc("a.xtc", [0, 500]), "energies.mrec"], "run.mrec")
    assert not Path("run.mrec").exists()
