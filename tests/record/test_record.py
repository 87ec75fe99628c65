"""Sections, and the lazy trajectory."""

import pickle

import ase.io
import numpy as np
import pytest
from generators import water
from plain_zarr import attributes, read_plain

import molrec_bridge as mrec
import molrec_bridge.mdanalysis as bridge
from molrec_bridge import Block, Frame, Observable
from molrec_bridge.model import Parts
from molrec_bridge.model.transforms import select_atoms


def test_every_kind_of_section(tmp_path):
    path = tmp_path / "a.mrec"
    method = {"type": "ml", "description": "a model", "engine": {"name": "x"}}
    forcefield = Frame({"bond.harmonic": {"k": [450.0]}}, meta={"units": {"energy": "kcal/mol"}})
    with mrec.open(path, "w", units="metal") as record:
        record.meta["author"] = {"name": "A"}
        record.status, record.method, record.forcefield = {"state": "running"}, method, forcefield
        record.status["epoch"] = np.int64(3)
        record.observables["loss"] = Observable(np.array([3, 1], "f4"), "training loss", "eV")
        record["notes"], record["basis"] = {"a": None}, Frame({"shells": {"l": [0, 1]}})
        record["spectra"] = {"gap": Observable(1.5, "the gap")}
        record["path"] = [water(0), water(1, count=2)]
    with mrec.open(path) as record:
        assert (record.system, record.frame, record.trajectory) == (None, None, None)
        assert (record.meta["author"], record.method) == ({"name": "A"}, method)
        assert (record.status, record["notes"]) == ({"state": "running", "epoch": 3}, {"a": None})
        assert (record.forcefield, record["basis"]["shells"]["l"].tolist()) == (forcefield, [0, 1])
        assert list(record["path"]) == [water(0), water(1, count=2)]
        assert (record["spectra"]["gap"].values, record["spectra"]["gap"].kind) == (1.5, "scalar")
        loss = record.observables["loss"]
        assert (loss.values.dtype, loss.unit, loss.description) == ("f4", "eV", "training loss")
        with pytest.raises(KeyError, match="did you mean 'notes'"):
            record["note"]
        with pytest.raises(mrec.InputError, match="open for reading"):
            record.status = {"state": "failed"}
    assert attributes(path, "forcefield") == forcefield.meta
    assert read_plain(path, "observables/loss").tolist() == [3, 1]
    report = mrec.validate(path)  # this force field has neither a name nor styles
    assert not report.departures and {error.split()[1] for error in report.errors} == {"forcefield"}
    for read in (ase.io.read, bridge.universe):
        with pytest.raises(mrec.InputError, match="has no atoms; it holds .*forcefield"):
            read(path)


def test_documents_must_be_complete_and_finite(tmp_path):
    with mrec.open(tmp_path / "a.mrec", "w") as record:
        with pytest.raises(mrec.InputError, match="description and engine.name"):
            record.method = {"type": "ml"}
        with pytest.raises(mrec.InputError, match="finite JSON"):
            record.status = {"state": "running", "loss": float("nan")}


def test_frames_inherit_a_system_that_was_given(tmp_path):
    system = Frame({"atoms": {"element": ["O", "H"]}, "bonds": {"atomi": [0], "atomj": [1]}})
    with mrec.open(tmp_path / "a.mrec", "w") as record:
        record.system = system
        record.trajectory.append(Frame({"atoms": {"x": [0.0, 1.0]}}))
        record.trajectory.append(Frame({"atoms": {"x": [0.0, 2.0], "element": ["O", "H"]}}))
        with pytest.raises(mrec.InputError, match="rows of the system's"):
            record.system = Frame({"atoms": {"element": ["O"]}})
    trajectory = mrec.open(tmp_path / "a.mrec").trajectory
    assert trajectory.layout == "packed"
    assert [(f["bonds"].count, f["atoms"]["element"][1]) for f in trajectory] == [(1, "H")] * 2


def test_hosts_read_the_trajectory_unless_asked_for_the_frame(tmp_path):
    path = tmp_path / "a.mrec"
    with mrec.open(path, "w", units="metal") as record:
        record.trajectory.extend(map(water, range(2)))
        record.frame = water(8)
    assert ase.io.read(path).positions[0, 0] == 1 / 8
    assert ase.io.read(path, section="frame").positions[0, 0] == 1
    assert bridge.universe(path, section="frame").atoms.positions[0, 0] == 1


@pytest.fixture(scope="module", params=["packed", "ragged"])
def trajectory(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("run") / "a.mrec"
    with mrec.open(path, "w", layout=request.param) as record:
        record.trajectory.extend(water(n, count=300) for n in range(40))
    return mrec.open(path).trajectory


def test_indexing_and_views(trajectory):
    assert trajectory[np.int32(-1)] == water(39, 300)
    view = pickle.loads(pickle.dumps(trajectory[5::10][::-1]))
    assert [frame.step for frame in view] == view.steps.tolist() == [350, 250, 150, 50]
    assert trajectory[[3, -1]].times.tolist() == [0.75, 9.75]
    with pytest.raises(IndexError, match="no frame 40 among 40"):
        trajectory[40]
    trajectory[0]["atoms"]["x"][:] = 99
    assert trajectory[0]["atoms"]["x"][1] == 1


@pytest.mark.parametrize(
    "index",
    [
        np.s_[:],
        np.s_[::10, :100],
        np.s_[-1],
        np.s_[3, 7],
        np.s_[::-3, [9, 2]],
        np.s_[[4, 1], 5],
        np.s_[:0],
    ],
)
def test_columns(trajectory, index):
    expected = np.arange(300) + np.arange(40)[:, None] / 8
    assert np.array_equal(trajectory.column("atoms", "x")[index], expected[index])


def test_batches(trajectory):
    batch = trajectory[[7, 2]].batch(["y", "element"], ["pe"])
    assert (batch.offsets.tolist(), batch.keys["pe"].tolist()) == ([0, 300, 600], [-7, -2])
    assert (batch.columns["y"][300], batch.columns["element"][300]) == (1.25, "O")
    assert [frame.box.vectors[0, 0] for frame in trajectory[1:3]] == [11, 12]
    with pytest.raises(mrec.InputError, match="did you mean 'element'"):
        trajectory.column("atoms", "elements")


def test_mistyped_options(tmp_path):
    with pytest.raises(mrec.InputError, match="did you mean 'precision'"):
        mrec.open(tmp_path / "a.mrec", "w", precison=0.1)
    with pytest.raises(mrec.InputError, match="did you mean 'ragged'"):
        mrec.open(tmp_path / "a.mrec", "w", layout="raged")
    assert not list(tmp_path.iterdir())


def test_selecting_atoms_renumbers_every_reference_or_refuses():
    frame = Frame(
        {
            "atoms": {"name": ["a", "b", "c", "d"]},
            "bonds": {"atomi": [0, 1, 2], "atomj": [1, 2, 3]},
            "labels": Block({"bond": [0, 2], "text": ["ab", "cd"]}, targets={"bond": "bonds"}),
            "spins": Block({"s": [0, 1, 2, 3]}, aligned_with="atoms"),
        }
    )
    cut = select_atoms(Parts(None, frame), np.array([3, 2, 1])).state
    assert (cut["bonds"]["atomi"].tolist(), cut["bonds"]["atomj"].tolist()) == ([2, 1], [1, 0])
    assert (cut["labels"]["bond"].tolist(), cut["labels"]["text"].tolist()) == ([1], ["cd"])
    assert cut["spins"]["s"].tolist() == [3, 2, 1]
    frame["atoms"] = Block({"parent": [0, 0, 1, 2]}, targets={"parent": "atoms"})
    with pytest.raises(mrec.InputError, match="leaves out"):
        select_atoms(Parts(None, frame), np.array([3, 2, 1]))


def test_appending_refuses_other_units(tmp_path):
    path = tmp_path / "a.mrec"
    with mrec.open(path, "w", units={"length": "nm"}) as record:
        record.trajectory.append(water(0))
    with pytest.raises(mrec.InputError, match="length in nm, not angstrom"):
        mrec.open(path, "a", units="metal")
    with mrec.open(path, "a", units={"length": "nanometer"}) as record:
        record.trajectory.append(water(1))
    record = mrec.open(path)
    assert len(record.trajectory) == 2 and record.meta["units"] == {"length": "nm"}
