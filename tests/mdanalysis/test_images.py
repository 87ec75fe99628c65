"""`unwrap_images=True`."""

import pickle

import MDAnalysis as mda
import numpy as np
import pytest

import molrec_bridge as mrec
import molrec_bridge.mdanalysis as bridge

# As rows: a along x and b in the xy plane, and the same cell turned a quarter about z.
TILTED = np.array([[4.0, 0, 0], [1, 5, 0], [-1, 2, 6]])
TURNED = np.array([[0, 4.0, 0], [-5, 1, 0], [-2, -1, 6]])
#: Where two atoms really are on each of three frames, in fractions of the lattice vectors.
PATHS = np.array([0.25, 0.5])[:, None] + np.arange(3)[:, None, None] * np.array([0.75, -1.25, 2.5])


def wrapped_record(path, cell, flags=True):
    with mrec.open(path, "w", units="metal") as record:
        for fractions in PATHS:
            images = np.floor(fractions)
            columns = dict(zip("xyz", ((fractions - images) @ cell).T, strict=True))
            if flags:
                columns |= dict(zip(("ix", "iy", "iz"), images.T, strict=True))
            record.trajectory.append(mrec.Frame({"atoms": columns}, box=mrec.Box(cell.T)))
    return str(path)


@pytest.mark.parametrize("cell", [TILTED, TURNED], ids=["tilted", "turned"])
def test_atoms_follow_their_true_paths(tmp_path, cell):
    path = wrapped_record(tmp_path / "a.mrec", cell)
    universe = mda.Universe(path, unwrap_images=True, to_guess=())
    for each in (
        universe,
        universe.copy(),
        pickle.loads(pickle.dumps(universe)),
        bridge.universe(path, unwrap_images=True, in_memory=True),
    ):
        positions = np.array([ts.positions.copy() for ts in each.trajectory])
        assert positions == pytest.approx(PATHS @ TILTED, abs=1e-5)
    assert universe.trajectory.timeseries() == pytest.approx(PATHS @ TILTED, abs=1e-5)
    assert bridge.universe(path).trajectory.timeseries() == pytest.approx(
        PATHS % 1 @ TILTED, abs=1e-5
    )


def test_unwrapped_atoms_are_not_unwrapped_again(tmp_path):
    path = wrapped_record(tmp_path / "a.mrec", TILTED)
    bridge.save(mda.Universe(path, unwrap_images=True, to_guess=()), tmp_path / "b.mrec")
    with pytest.raises(mrec.InputError, match="no image flags"):
        mda.Universe(str(tmp_path / "b.mrec"), unwrap_images=True, to_guess=())


def test_flags_survive_a_save_from_mdanalysis(tmp_path):
    bridge.save(bridge.universe(wrapped_record(tmp_path / "a.mrec", TILTED)), tmp_path / "b.mrec")
    universe = mda.Universe(str(tmp_path / "b.mrec"), unwrap_images=True, to_guess=())
    assert universe.trajectory[2].positions == pytest.approx(PATHS[2] @ TILTED, abs=1e-5)


def test_a_record_without_flags_is_refused(tmp_path):
    path = wrapped_record(tmp_path / "a.mrec", TILTED, flags=False)
    with pytest.raises(mrec.InputError, match=r"frame 0 has no image flags \(ix, iy, iz\)"):
        mda.Universe(path, unwrap_images=True, to_guess=())
