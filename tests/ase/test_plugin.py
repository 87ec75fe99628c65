"""`ase.io` finds the format by itself."""

import subprocess
import sys
from pathlib import Path

import ase.io
import numpy as np
import pytest
import zarr
from ase import Atoms
from ase.build import bulk
from ase.cli.main import main as ase_command
from ase.constraints import FixAtoms
from ase.io.bundletrajectory import BundleTrajectory
from comparing import assert_same_images
from MDAnalysisTests.datafiles import GRO_sameresid_diffresname, PDB_small
from plain_zarr import CELL, attributes, files_in, read_plain

import molrec_bridge as mrec

ASE_DATA = Path(ase.__file__).parent / "test" / "testdata"


def run(count=6):
    return [Atoms("CO", [(0, 0, 0), (0, 0, 1 + n)], info={"n": n}) for n in range(count)]


@pytest.mark.parametrize("first", ["ase.io", "molrec_bridge.ase", "molrec_bridge._ase_plugin"])
def test_in_a_fresh_process_whatever_is_imported_first(tmp_path, first):
    ase.io.write(tmp_path / "a.mrec", run())
    script = f"""
import sys, {first}, ase.io
if "{first}" == "ase.io":
    assert sorted(m for m in sys.modules if "molrec" in m or "zarr" in m) == [
        "molrec_bridge", "molrec_bridge._ase_plugin"]
print(ase.io.read("a.mrec@2").info, "MDAnalysis" in sys.modules)
"""
    output = subprocess.check_output(
        [sys.executable, "-W", "error::UserWarning", "-c", script], cwd=tmp_path, text=True
    )
    assert output.strip() == "{'n': 2} False"


@pytest.mark.parametrize(
    "name", ["a.mrec", "a.mrec.zip", "POSCAR.mrec", "OUTCAR_2.mrec.zip", "A.MREC", "é 1.mrec"]
)
def test_names(tmp_path, name):
    for _ in range(2):
        ase.io.write(tmp_path / name, run())
    assert len(mrec.open(tmp_path / name).trajectory) == 6
    assert_same_images(ase.io.read(tmp_path / name, ":"), run())
    assert [entry.name for entry in tmp_path.iterdir()] == [name]


def test_indices(tmp_path):
    path = tmp_path / "a.mrec"
    ase.io.write(path, iter(run()))
    for index, expected in {"::2": [0, 2, 4], "::-2": [5, 3, 1], "-2:": [4, 5], "9:": []}.items():
        assert [atoms.info["n"] for atoms in ase.io.read(f"{path}@{index}")] == expected
        assert [atoms.info["n"] for atoms in ase.io.iread(path, index)] == expected
    assert [ase.io.read(f"{path}/", index).info["n"] for index in (None, 0, -3)] == [5, 0, 3]
    with pytest.raises(IndexError, match="6 frames"):
        list(ase.io.iread(path, 6))


def test_empty_list_then_append(tmp_path):
    path = tmp_path / "a.mrec"
    ase.io.write(path, [])
    assert ase.io.read(path, ":") == []
    ase.io.write(path, run()[:2], append=True)
    ase.io.write(path, run()[2:], append=True)
    assert_same_images(ase.io.read(path, ":"), run())
    assert mrec.open(path).trajectory.layout == "packed"


def test_real_bundles_still_work(tmp_path):
    bundle = BundleTrajectory(str(tmp_path / "bundle"), "w")
    bundle.write(bulk("Cu"))
    bundle.close()
    ase.io.write(tmp_path / "bundle", bulk("Cu"), append=True)
    assert [str(atoms.symbols) for atoms in ase.io.read(tmp_path / "bundle", ":")] == ["Cu", "Cu"]
    assert (tmp_path / "bundle" / "metadata.json").exists()


def test_ase_convert_and_gui(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ase.io.write("a.traj", run())
    ase_command(args=["convert", "a.traj", "a.mrec"])
    ase_command(args=["convert", "-n", "1::2", "a.mrec", "b.traj"])
    assert [atoms.info["n"] for atoms in ase.io.read("b.traj", ":")] == [1, 3, 5]
    ase_command(args=["gui", "a.mrec@:3", "--terminal", "--output", "c.traj"])
    assert [atoms.positions[1, 2] for atoms in ase.io.read("c.traj", ":")] == [1, 2, 3]


def test_a_traj_file_under_our_suffix_is_explained_and_kept(tmp_path):
    ase.io.write(tmp_path / "a.mrec", run(), format="traj")
    before = files_in(tmp_path)
    with pytest.raises(mrec.FormatError, match="ASE .traj file"):
        ase.io.read(tmp_path / "a.mrec")
    with pytest.raises(mrec.RecordExistsError, match="ASE .traj file"):
        ase.io.write(tmp_path / "a.mrec", run())
    assert files_in(tmp_path) == before


def test_physics_on_disk(tmp_path):
    atoms = Atoms("HeAr", [(1, 2, 3), (4, 5, 6)], cell=CELL, pbc=(True, False, True))
    # One Å/ps is 1/98.2269... of ASE's unit of velocity.
    atoms.set_velocities(np.array([(1, 0, 0), (0, -2, 0)]) * 0.010180505671156725)
    atoms.set_constraint(FixAtoms([1]))
    atoms.info = {"temp": 300.0, "label": "x", "virial": np.eye(3), "tries": 2}
    ase.io.write(tmp_path / "a.mrec", [atoms, atoms])

    def stored(key):
        return read_plain(tmp_path / "a.mrec", key)

    assert stored("trajectory/box/vectors")[1].tolist() == [[9, 1.5, -2], [0, 8, 0.5], [0, 0, 7]]
    assert stored("trajectory/box/boundary")[1].tolist() == [True, False, True]
    np.testing.assert_allclose(stored("trajectory/atoms/vx")[1], [1, 0], 1e-15)
    np.testing.assert_allclose(stored("trajectory/atoms/vy")[1], [0, -2], 1e-15)
    assert stored("system/atoms/free").tolist() == [True, False]
    assert not (tmp_path / "a.mrec/system/atoms/mass").exists()
    typed = {key: stored(f"trajectory/meta/{key}")[1] for key in atoms.info}
    assert [np.asarray(v).tolist() for v in typed.values()] == [
        300,
        "x",
        [1, 0, 0, 0, 1, 0, 0, 0, 1],
        2,
    ]
    assert attributes(tmp_path / "a.mrec", "meta")["units"]["energy"] == "eV"


def test_edited_velocities_win_over_their_correction(tmp_path):

    atoms = bulk("Cu") * 3
    atoms.set_momenta(np.random.default_rng(0).normal(size=(27, 3)))
    ase.io.write(tmp_path / "a.mrec", atoms)
    assert read_plain(tmp_path / "a.mrec", "frame/atoms/ase_momenta_ulp")[:, 0].any()
    zarr.open_array(tmp_path / "a.mrec/frame/atoms/vx", mode="r+")[:] = 0
    assert not ase.io.read(tmp_path / "a.mrec").get_momenta()[:, 0].any()


@pytest.mark.parametrize("source", [PDB_small, GRO_sameresid_diffresname])
def test_names_and_residues_fill_the_conventional_columns(tmp_path, source):
    atoms = ase.io.read(source)
    ase.io.write(tmp_path / "a.mrec", atoms)
    assert_same_images([ase.io.read(tmp_path / "a.mrec")], [atoms])
    for column, key in {
        "name": "atomtypes",
        "res_name": "residuenames",
        "res_id": "residuenumbers",
    }.items():
        stored = read_plain(tmp_path / "a.mrec", f"frame/atoms/{column}").tolist()
        assert list(map(str, stored)) == [str(value).strip() for value in atoms.arrays[key]]


def test_lammps_strings_become_real_blocks(tmp_path):
    atoms = Atoms("H4", np.eye(4, 3))
    atoms.arrays |= {
        "id": np.array([4, 5, 6, 7]),
        "type": np.array([1, 2, 2, 1]),
        "mol-id": np.array([1, 1, 1, 1]),
        "bonds": np.array(["1(1)", "2(2)", "3(1)", "_"]),
        "angles": np.array(["_", "0-2(3)", "_", "_"]),
        "dihedrals": np.array(["1-2-3(5)", "_", "_", "_"]),
    }
    real = ase.io.read(ASE_DATA / "lammpsdata_input.data", format="lammps-data", units="real")
    ase.io.write(tmp_path / "a.mrec", [atoms, real, atoms[:2]])
    assert_same_images(ase.io.read(tmp_path / "a.mrec", ":"), [atoms, real, atoms[:2]])
    frame = mrec.open(tmp_path / "a.mrec").trajectory[0]
    rows = {
        n: [tuple(r) for r in zip(*(c.tolist() for c in b.values()), strict=True)]
        for n, b in frame.items()
    }
    assert rows["bonds"] == [(0, 1, "1"), (1, 2, "2"), (2, 3, "1")]
    assert (rows["angles"], rows["dihedrals"]) == ([(0, 1, 2, "3")], [(0, 1, 2, 3, "5")])
    assert (frame["atoms"]["type"].tolist(), frame["atoms"]["type_id"].tolist()) == (
        list("1221"),
        [1, 2, 2, 1],
    )


def test_atoms_that_are_read_share_nothing(tmp_path):
    atoms = bulk("Cu")
    atoms.calc = ase.calculators.singlepoint.SinglePointCalculator(atoms, energy=1.0)
    ase.io.write(tmp_path / "a.mrec", [atoms, atoms])
    first, second = ase.io.read(tmp_path / "a.mrec", ":")
    assert (
        vars(first).keys() == vars(atoms).keys()
        and vars(first.calc).keys() >= vars(atoms.calc).keys()
    )
    first.cell[0, 0], first.pbc[0], first.numbers[0], first.info["a"] = 9, False, 1, 1
    first.constraints.append(FixAtoms([0]))
    first.calc.parameters["a"] = 1
    first.set_celldisp([1, 2, 3])
    assert_same_images([second, ase.io.read(tmp_path / "a.mrec")], [atoms, atoms])
    assert set(first.calc.check_state(first)) == {"cell", "pbc", "numbers"}
