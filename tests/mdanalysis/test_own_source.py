"""Writing to the record that a Universe reads from, and to records with strides."""

import MDAnalysis as mda
import numpy as np
import pytest
from MDAnalysis.transformations import translate
from MDAnalysisTests import datafiles

import molrec_bridge as mrec
import molrec_bridge.mdanalysis as bridge


@pytest.fixture
def universe(here):
    bridge.save(mda.Universe("solvated.pdb", "solvated.xtc"), "a.mrec")
    return bridge.universe("a.mrec")


def test_a_writer_without_frames_replaces_nothing(universe):
    writer = mda.Writer("a.mrec")
    with pytest.raises(mrec.InputError, match="reads its frames from"):
        writer.write(universe.atoms)
    writer.flush()
    writer.close()
    mda.Writer("a.mrec")  # collected at once
    assert len(bridge.universe("a.mrec").trajectory) == 10


@pytest.mark.parametrize("change", ["order", "transformation"])
def test_the_universe_never_mixes_old_atoms_with_new_frames(universe, change):
    if change == "transformation":
        universe.trajectory.add_transformations(translate([1, 0, 0]))
    before = universe.trajectory[3].positions.copy()
    bridge.save(universe.atoms[:: -1 if change == "order" else 1], "a.mrec")
    assert (universe.trajectory[3].positions == before).all()


def test_results_stay_while_the_run_is_the_same(universe):
    with mrec.open("a.mrec", "a") as record:
        record.observables["q"] = mrec.Observable(np.arange(10), "q", time_dependent=True)
    universe.atoms[0].name = "Z"
    bridge.save(universe, "a.mrec")
    assert bridge.universe("a.mrec").atoms[0].name == "Z"
    assert mrec.open("a.mrec").observables["q"].values.tolist() == list(range(10))
    with pytest.raises(mrec.InputError, match="would lose its observables"):
        bridge.save(universe, "a.mrec", frames=slice(5))
    assert len(mrec.open("a.mrec").trajectory) == len(mrec.open("a.mrec").observables["q"].values)


def test_attachments_stay_with_any_part_of_the_run(universe, command):
    command("attach", "a.mrec", "solvated.pdb")
    command("convert", "a.mrec", "a.mrec.zip")
    bridge.save(bridge.universe("a.mrec").atoms[:5], "a.mrec", frames=slice(5))
    with pytest.raises(mrec.InputError, match="would lose its attachments, since it is a zip"):
        bridge.save(bridge.universe("a.mrec.zip"), "a.mrec.zip")
    for path, frames in ("a.mrec", 5), ("a.mrec.zip", 10):
        record = mrec.open(path)
        assert (list(record.attachments), len(record.trajectory)) == (["solvated.pdb"], frames)
    command("validate", "a.mrec")


def test_a_list_of_frames_and_a_stride_backwards(universe):
    bridge.save(universe, "b.mrec", frames=[-1, 7])
    frames = bridge.universe("b.mrec").trajectory
    assert [ts.time for ts in frames] == pytest.approx([0.018, 0.014])
    assert frames.dt == pytest.approx(0.004)


def test_a_stride_over_a_source_without_dt(here):
    bridge.save(mda.Universe(datafiles.PDB_multiframe), "a.mrec", frames=slice(None, None, 5))
    frames = bridge.universe("a.mrec").trajectory
    assert frames.dt == frames[1].time == 5


def test_a_reader_in_its_own_units_is_refused(here):
    with pytest.raises(mrec.InputError, match="length is in nm"):
        bridge.save(mda.Universe("solvated.xtc", convert_units=False), "a.mrec")
