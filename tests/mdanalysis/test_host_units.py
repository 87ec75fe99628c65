"""Numbers reach each host in its own units, or unchanged where the units are reduced."""

import ase.io
import numpy as np
import pytest

import molrec_bridge as mrec
import molrec_bridge.mdanalysis as bridge
from molrec_bridge.ase import to_atoms, to_frame

KJ_PER_MOL = 1 / 96.48533288249877  # in eV


def argon(**labels):
    columns = {"element": ["Ar"], "x": [1.0], "y": [2.0], "z": [3.0], "mass": [2.0]}
    columns |= {"vx": [0.5], "vy": [0.0], "vz": [0.0], "fx": [4.0], "fy": [0.0], "fz": [0.0]}
    block = mrec.Block(columns, units=labels)
    return mrec.Frame({"atoms": block}, box=mrec.Box(5 * np.eye(3)), meta={"pe": 6.0}, time=7.0)


def written(path, frame, units, section="trajectory"):
    with mrec.open(path, "w", units=units) as record:
        if section == "frame":
            record.frame = frame
        else:
            record.trajectory.extend([frame, frame])
    return path


GROMACS = {"length": "nm", "time": "ps", "energy": "kJ/mol", "force": "kJ/mol/nm", "mass": "amu"}


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("section", ["trajectory", "frame"])
def test_a_frame_from_a_record_is_converted_from_its_units(tmp_path, section):
    record = mrec.open(written(tmp_path / "a.mrec", argon(y="pm"), GROMACS, section))
    frame = record.frame or record.trajectory[0]
    assert frame.units == GROMACS
    atoms = to_atoms(frame)
    assert atoms.positions[0] == pytest.approx([10, 0.02, 30])
    assert atoms.cell.lengths().tolist() == [50] * 3
    assert atoms.get_forces()[0, 0] == pytest.approx(0.4 * KJ_PER_MOL)
    assert atoms.get_potential_energy() == pytest.approx(6 * KJ_PER_MOL)
    overridden = to_atoms(frame, units={"length": "angstrom"})
    assert overridden.positions[0] == pytest.approx([1, 0.02, 3])
    assert overridden.get_potential_energy() == pytest.approx(6 * KJ_PER_MOL)


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_frame_without_units_is_in_ases_but_for_its_labelled_columns():
    atoms = to_atoms(argon(x="nm"))
    assert atoms.positions.tolist() == [[10, 2, 3]]
    assert atoms.get_forces()[0, 0] == 4
    assert to_frame(atoms).units["energy"] == "eV"


def test_reduced_units_reach_ase_unchanged(tmp_path):
    path = written(tmp_path / "a.mrec", argon(), "lj")
    for read in (lambda: ase.io.read(path), lambda: to_atoms(mrec.open(path).trajectory[0])):
        with pytest.warns(mrec.AssumptionWarning, match="reduced"):
            atoms = read()
        assert atoms.positions.tolist() == [[1, 2, 3]]
        assert atoms.get_velocities().tolist() == [[0.5, 0, 0]]
        assert atoms.get_kinetic_energy() == 2 * 0.5**2 / 2
        assert (atoms.get_forces()[0, 0], atoms.get_potential_energy()) == (4, 6)
        assert (atoms.info["time"], atoms.info["time_unit"]) == (7, "lj")


def test_reduced_units_reach_mdanalysis_unchanged(tmp_path):
    with pytest.warns(mrec.AssumptionWarning, match="reduced"):
        universe = bridge.universe(written(tmp_path / "a.mrec", argon(), "lj"))
    ts = universe.trajectory.ts
    assert universe.trajectory.timeseries().tolist() == [[[1, 2, 3]]] * 2
    assert (ts.velocities[0, 0], ts.forces[0, 0], ts.time, ts.data["pe"]) == (0.5, 4, 7, 6)
    assert (ts.dimensions[0], universe.atoms.masses[0]) == (5, 2)


@pytest.mark.filterwarnings("ignore:.*reduced")
def test_reduced_units_stay_reduced_through_mdanalysis(tmp_path):
    universe = bridge.universe(written(tmp_path / "a.mrec", argon(), "lj"))
    bridge.save(universe, tmp_path / "saved.mrec")
    for append in (False, True):
        with universe.trajectory.Writer(tmp_path / "written.mrec", append=append) as writer:
            writer.write(universe)
    for name in ("saved.mrec", "written.mrec"):
        frame = mrec.open(tmp_path / name).trajectory[1]
        assert (frame.units["energy"], frame["atoms"]["fx"][0], frame.time) == ("lj", 4, 7)
    assert universe.atoms.convert_to("ASE").get_forces()[0, 0] == 4


def test_a_records_units_may_name_other_quantities():
    with pytest.warns(mrec.AssumptionWarning, match="units has no 'dipole'"):
        atoms = to_atoms(argon(), units=GROMACS | {"dipole": "debye"})
    assert atoms.positions[0, 0] == 10
