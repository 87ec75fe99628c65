"""Analyses and auxiliaries, kept as observables."""

import MDAnalysis as mda
import numpy as np
import pyedr
import pytest
from MDAnalysis.analysis.base import AnalysisBase, AnalysisFromFunction
from MDAnalysis.analysis.rms import RMSF
from MDAnalysis.coordinates.memory import MemoryReader
from MDAnalysisTests.datafiles import AUX_EDR

import molrec_bridge as mrec
import molrec_bridge.mdanalysis as bridge


def drifting(dt=2.0):
    """Four atoms, which on frame n of four are all at (n, n, n)."""
    universe = mda.Universe.empty(4)
    positions = np.ones((4, 4, 3), "f4") * np.arange(4)[:, None, None]
    universe.load_new(positions, format=MemoryReader, dt=dt)
    return universe


def centres(universe, **frames):
    return AnalysisFromFunction(lambda atoms: atoms.positions.mean(0), universe.atoms).run(**frames)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.mrec"


def test_results_go_beside_the_frames_that_are_being_read(path):
    bridge.save(drifting(), path)
    universe = bridge.universe(path)
    bridge.save_results(centres(universe, start=1, step=2), path, name="centre")
    bridge.save_results(RMSF(universe.atoms).run(), path)
    found = mrec.open(path).observables
    series = found["centre.timeseries"]
    assert series.values.tolist() == [[1, 1, 1], [3, 3, 3]]
    assert (series.times.tolist(), series.extra["analysis"]) == ([2, 6], "centre")
    assert found["centre.frames"].values.tolist() == [1, 3]
    # One value for each atom, though there are as many atoms as frames.
    assert found["RMSF.rmsf"].values == pytest.approx([(3 * 1.25) ** 0.5] * 4)
    assert not found["RMSF.rmsf"].time_dependent
    assert found["RMSF.times"].values.tolist() == [0, 2, 4, 6]
    assert universe.trajectory[3].positions[0, 0] == 3
    assert mrec.validate(path).errors == []


def test_a_cut_record_still_says_which_frames_an_average_is_over(path, tmp_path):
    bridge.save(drifting(), path)
    bridge.save_results(RMSF(drifting().atoms).run(), path)
    bridge.save_results(centres(drifting()), path, name="centre")
    mrec.convert(path, tmp_path / "late.mrec", time="4:")
    found = mrec.open(tmp_path / "late.mrec").observables
    assert found["RMSF.frames"].values.tolist() == [0, 1, 2, 3]
    assert found["centre.frames"].values.tolist() == [2, 3]


def test_times_are_in_the_records_unit(path):
    with mrec.open(path, "w", units="real") as record:
        atoms = {"x": [0.0], "y": [0.0], "z": [0.0]}
        record.trajectory.extend(mrec.Frame({"atoms": atoms}, time=fs) for fs in (0.0, 500.0))
    bridge.save_results(centres(bridge.universe(path)), path, name="c")
    assert mrec.open(path).observables["c.timeseries"].times.tolist() == [0, 500]


class Odd(AnalysisBase):
    def _single_frame(self):
        self.results.update(nested={"mean": 1.5}, ragged=[np.zeros(2), np.ones(3)], thing=object())


def test_odd_results_are_stored_or_named(path):
    with pytest.warns(mrec.LossWarning, match="results.thing is not stored"):
        bridge.save_results(Odd(drifting().trajectory).run(), path)
    found = mrec.open(path).observables
    assert list(found) == [
        f"Odd.{key}" for key in ("frames", "nested.mean", "ragged.0", "ragged.1", "times")
    ]
    assert (found["Odd.nested.mean"].values, found["Odd.ragged.1"].values.sum()) == (1.5, 3)
    assert mrec.validate(path).errors == []
    with pytest.warns(mrec.LossWarning, match="earlier results named 'Odd'"):
        bridge.save_results(RMSF(drifting().atoms).run(), path, name="Odd")
    assert list(mrec.open(path).observables) == ["Odd.frames", "Odd.rmsf", "Odd.times"]


def test_an_analysis_must_have_run(path):
    with pytest.raises(mrec.InputError, match=r"call its run\(\) first"):
        bridge.save_results(RMSF(drifting().atoms), path)
    assert not path.exists()


@pytest.fixture
def pulled(tmp_path):
    """With a force of 10 t, given twice as often as the frames and for longer."""
    table = tmp_path / "pull.xvg"
    table.write_text("".join(f"{time} {10 * time}\n" for time in range(9)))
    universe = drifting()
    universe.trajectory.add_auxiliary("force", str(table), data_selector=1)
    return universe


def test_an_auxiliary_keeps_its_own_times(path, pulled):
    pulled.trajectory[2]
    bridge.save(pulled, path)
    force = mrec.open(path).observables["force"]
    assert force.times.tolist() == list(range(9))
    assert force.values.tolist() == list(range(0, 90, 10))
    assert (pulled.trajectory.ts.aux.force, next(pulled.trajectory).aux.force) == (40, 60)


def test_an_auxiliary_is_cut_and_appended_with_the_frames(path, pulled):
    with mda.Writer(str(path)) as writer:
        for _ in pulled.trajectory[:2]:
            writer.write(pulled)
    assert mrec.open(path).observables["force"].times.tolist() == [0, 1, 2]
    bridge.save(pulled, path, frames=slice(1, 3), append=True)
    assert mrec.open(path).observables["force"].values.tolist() == [0, 10, 20, 30, 40]


def test_an_auxiliary_goes_beside_an_observable_that_it_cannot_continue(path, pulled):
    bridge.save(pulled, path, frames=slice(2))
    with mrec.open(path, "a") as record:
        record.observables["force"] = mrec.Observable(np.ones(2), "", "K", times=[0, 1])
    for frames in slice(2), slice(1, 3):
        bridge.save(pulled, path, frames=frames, append=True)
    found = mrec.open(path).observables
    assert found["force"].values.tolist() == [1, 1]
    assert found["force (2)"].values.tolist() == [0, 10, 20, 30, 40]


@pytest.mark.filterwarnings("ignore:Could not find unit type")
def test_energy_terms_have_their_units(path):
    universe, terms = drifting(dt=0.02), pyedr.edr_to_dict(AUX_EDR)
    universe.trajectory.add_auxiliary({"epot": "Potential", "box": "Box-X"}, AUX_EDR)
    bridge.save(universe, path)
    found = mrec.open(path).observables
    assert found["epot"].values.tolist() == terms["Potential"].tolist()
    assert found["epot"].times.tolist() == terms["Time"].tolist()
    assert found["box"].values == pytest.approx(10 * terms["Box-X"])
    assert (found["epot"].unit, found["box"].unit) == ("kJ/mol", "A")
