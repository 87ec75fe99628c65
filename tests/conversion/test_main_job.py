"""Real simulation output, to a record and back."""

import json
from pathlib import Path

import ase.io
import MDAnalysis as mda
import numpy as np
import pytest
import zarr
from ase.build import bulk
from comparing import assert_same_images
from MDAnalysisTests import datafiles as md
from plain_zarr import attributes, read_plain

import molrec_bridge as mrec
import molrec_bridge.mdanalysis as bridge

ASE_DATA = Path(ase.__file__).parent / "test" / "testdata"

pytestmark = pytest.mark.filterwarnings("ignore::molrec_bridge.AssumptionWarning")


@pytest.fixture(scope="module")
def adk(tmp_path_factory):
    path = tmp_path_factory.mktemp("adk") / "adk.mrec"
    done = mrec.convert(md.XTC, path, topology=md.TPR, verify=True)
    assert (done.frames, done.atoms, done.layout) == (10, (47681, 47681), "packed")
    return path


def test_plain_zarr_finds_the_sections(adk):
    assert attributes(adk, "meta")["molrec_version"] == 1
    assert not {"x", "y", "z", "xyz"} & set(zarr.open_group(adk, path="system/atoms", mode="r"))
    assert read_plain(adk, "system/bonds/atomi").dtype == np.uint64
    assert read_plain(adk, "trajectory/atoms/x").shape == (10, 47681)
    assert read_plain(adk, "trajectory/step").tolist() == list(range(0, 500_000, 50_000))
    assert read_plain(adk, "trajectory/time") == pytest.approx(range(0, 1000, 100), abs=1e-3)


def test_universe_and_its_protein_in_ase(adk, tmp_path):
    source, universe = mda.Universe(md.TPR, md.XTC), mda.Universe(f"{adk}/")
    assert np.array_equal(universe.bonds.indices, source.bonds.indices)
    assert np.array_equal(universe.atoms.resindices, source.atoms.resindices)
    assert universe.residues.resnames.tolist() == source.residues.resnames.tolist()
    assert np.array_equal(
        universe.trajectory.timeseries(), source.trajectory.timeseries(order="fac")
    )
    universe.select_atoms("protein").write(tmp_path / "protein.mrec", frames="all")
    images = ase.io.read(tmp_path / "protein.mrec", ":")
    source.trajectory[9]
    assert len(images) == 10 and images[9].get_chemical_formula() == "C1040H1685N289O320S7"
    assert np.array_equal(images[9].positions, source.atoms.positions[:3341])


def test_back_to_dcd_and_extended_xyz(adk, command):
    printed = command("convert", adk, "adk.dcd", "--verify")
    assert "warning" not in printed
    source = mda.Universe(md.XTC)
    for got, given in zip(mda.Universe("adk.dcd").trajectory, source.trajectory, strict=True):
        assert np.array_equal(got.positions, given.positions)
        assert got.dimensions == pytest.approx(given.dimensions, abs=1e-4)
        assert got.time == pytest.approx(given.time, abs=1e-2)
    command("convert", adk, "adk.xyz", "-n", "-1")
    atoms = ase.io.read("adk.xyz")
    assert np.abs(atoms.positions - source.trajectory[-1].positions).max() < 1e-7
    assert atoms.cell.cellpar() == pytest.approx(source.dimensions, abs=1e-4)


@pytest.mark.parametrize("name", ["OUTCAR_example_1", "vasprun_pstress.xml"])
def test_vasp_keeps_energy_forces_and_stress(command, name):
    if name == "vasprun_pstress.xml" and not (ASE_DATA / "vasp" / name).exists():
        pytest.skip("older versions of ASE do not ship this sample")
    given = ase.io.read(ASE_DATA / "vasp" / name)
    command("convert", ASE_DATA / "vasp" / name, "vasp.mrec", "--verify")
    command("convert", "vasp.mrec", "vasp.xyz", "--verify")
    given.info["converged"] = True
    assert_same_images([ase.io.read("vasp.mrec")], [given])
    results = ase.io.read("vasp.xyz").calc.results
    for key in ("energy", "forces", "stress"):
        assert np.allclose(results[key], given.calc.results[key], rtol=0, atol=1e-7)


def assert_same_atoms(universe, source):
    """MDAnalysis rounds a file's decimals to float32, and counts a PSF's atoms from 0."""
    for name in ("names", "types", "resindices", "resids", "resnames", "segids", "chainIDs"):
        if hasattr(source.atoms, name):
            assert getattr(universe.atoms, name).tolist() == getattr(source.atoms, name).tolist()
    for name in ("masses", "charges", "tempfactors"):
        if hasattr(source.atoms, name):
            np.testing.assert_allclose(
                getattr(universe.atoms, name), getattr(source.atoms, name), rtol=1e-6, atol=1e-7
            )
    for name in ("bonds", "angles", "dihedrals", "impropers"):
        if len(getattr(source, name, ())):
            assert np.array_equal(getattr(universe, name).indices, getattr(source, name).indices)


@pytest.mark.parametrize(
    "names",
    [
        *("GRO_velocity", "COORDINATES_TOPOLOGY COORDINATES_TRR", "PRM TRJ_bz2", "PRMncdf NCDF"),
        *("PSF DCD", "CRD", "COORDINATES_TOPOLOGY COORDINATES_H5MD", "PDB_multiframe"),
        *("mol2_molecule", "PSF_cmap", "DLP_CONFIG_minimal", "DLP_HISTORY_order"),
    ],
)
def test_what_mdanalysis_reads(command, names):
    paths = [getattr(md, name) for name in names.split()]
    keywords = {"format": names.split("_")[1]} if names.startswith("DLP") else {}
    flags = ["-t", paths[0]] * (len(paths) - 1) + ["--engine", "mdanalysis"] * bool(keywords)
    command("convert", paths[-1], "a.mrec", "--verify", *flags)
    source, universe = mda.Universe(*paths, to_guess=(), **keywords), bridge.universe("a.mrec")
    assert_same_atoms(universe, source)
    for got, given in zip(universe.trajectory, getattr(source, "trajectory", []), strict=True):
        assert np.array_equal(got.positions, given.positions)


@pytest.mark.parametrize(
    "name", ["a.cif", "a.xyz", "a.traj", "a.db", "POSCAR", "XDATCAR", "a.json"]
)
def test_what_ase_reads(command, name):
    images = ase.io.read("copper.xyz", ":1" if name == "POSCAR" else ":3")
    ase.io.write(name, [bulk("NaCl", "rocksalt", 5.6)] if name == "a.cif" else images)
    command("convert", name, "a.mrec", "--verify")
    assert_same_images(ase.io.read("a.mrec", ":"), ase.io.read(name, ":"))


@pytest.mark.parametrize("kind", ["castep-md", "castep-geom", "castep-castep"])
def test_castep(command, kind):
    """ASE converts these files with the constants of 2002, so the last digits differ."""
    name = ASE_DATA / "castep/md.castep"
    if kind != "castep-castep":
        name = kind.replace("castep-", "a.")
        ase.io.write(name, ase.io.read("copper.xyz", ":3"), kind)
    command("convert", name, "a.mrec", "--verify")
    for ours, theirs in zip(ase.io.read("a.mrec", ":"), ase.io.read(name, ":", kind), strict=True):
        assert ours.numbers.tolist() == theirs.numbers.tolist()
        for get in ("get_positions", "get_cell", "get_forces"):
            assert np.allclose(getattr(ours, get)(), getattr(theirs, get)(), rtol=1e-6, atol=0)


@pytest.mark.parametrize("name", ["a.xtc", "a.trr", "a.ncdf", "a.h5md", "a.pdb", "a.trz", "a.traj"])
def test_what_the_hosts_write(command, name):
    command("convert", "solvated.xtc", "a.mrec", "-t", "solvated.pdb")
    command("convert", "a.mrec", name, "--verify")
    given = mda.Universe("solvated.pdb", "solvated.xtc").trajectory.timeseries(order="fac")
    if name == "a.traj":
        got = [atoms.positions for atoms in ase.io.read(name, ":")]
    else:
        got = [ts.positions.copy() for ts in mda.Universe("solvated.pdb", name).trajectory]
    assert np.abs(got - given).max() < 1e-3


def test_summary_info_and_validate(command):
    printed = command("convert", "solvated.xtc", "a.mrec", "-t", "solvated.pdb")
    size = sum(path.stat().st_size for path in Path("a.mrec").rglob("*") if path.is_file())
    assert printed == f"a.mrec: 10 frames, 79 atoms, packed, {size / 1000:.1f} kB\n"
    facts = json.loads(command("info", "a.mrec", "--json"))
    times = [ts.time for ts in mda.Universe("solvated.xtc").trajectory]
    assert (facts["frames"], facts["layout"], facts["size_bytes"]) == (10, "packed", size)
    assert facts["time_span"] == [times[0], times[-1]] and not facts["molrs_readable"]
    assert facts["sections"]["system"]["blocks"]["residues"]["count"] == 27
    assert facts["source"] == "solvated.xtc" and facts["units"]["energy"] == "kJ/mol"
    assert "x y z: float32" in command("info", "a.mrec")
    assert command("validate", "a.mrec") == "valid, 0 departures from the conventions\n"
    assert command("convert", "a.mrec", "b.mrec", "--layout", "ragged", "-q") == ""
    assert json.loads(command("info", "b.mrec", "--json"))["molrs_readable"]
    assert "mrec convert run.xtc" in command("convert", "--help")


def test_precision_is_in_the_units_of_the_record_as_the_help_says(command):
    x = np.linspace(0, 1, 50)
    with mrec.open("nm.mrec", "w", units={"length": "nm"}) as record:
        record.trajectory.extend([mrec.Frame({"atoms": {"x": x, "y": x, "z": x}})] * 2)
    command("convert", "nm.mrec", "rounded.mrec", "--precision", "0.01")
    with mrec.open("rounded.mrec") as record:
        assert 0.0005 < abs(record.trajectory[0]["atoms"]["x"] - x).max() <= 0.005
    assert "The units are the record's" in " ".join(command("convert", "--help").split())
