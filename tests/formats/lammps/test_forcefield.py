"""LAMMPS's force fields, against energies worked out here."""

import numpy as np
import pytest
from potentials import ethanol_record, record_energy

import molrec_bridge as mrec

DATA = """A chain of four

4 atoms
2 atom types
3 bonds
2 bond types

0 30 xlo xhi
0 30 ylo yhi
0 30 zlo zhi

Masses

1 12
2 16

Pair Coeffs

1 0.1 3.0
2 0.4 2.0

Bond Coeffs

1 10 1.0
2 99 1.0

Atoms # full

1 1 1 0.5 1 1 1
2 1 1 0 2.5 1 1
3 1 1 0 3.5 1 1
4 1 2 -0.2 4.5 1 1

Bonds

1 1 1 2
2 1 2 3
3 1 3 4
"""
SCRIPT = """units real
atom_style full
pair_style lj/cut/coul/cut 12
bond_style harmonic
special_bonds lj 0 0 0.5 coul 0 0 0.25
read_data chain.data
"""
GROUPS = """group most id <= 2
group most id 2:3
group rest subtract all most
group whole molecule <> 1 2
group last intersect rest whole
"""


def expected(k=10, epsilon=0.2, sigma=6**0.5, weights=(0.5, 0.25), product=-0.1):
    lj = 4 * epsilon * ((sigma / 3.5) ** 12 - (sigma / 3.5) ** 6)
    return 4.184 * (k * 0.5**2 + np.dot(weights, (lj, 332.06371 * product / 3.5)))


def convert(folder, script, **keywords):
    (folder / "chain.data").write_text(DATA)
    (folder / "chain.in").write_text(script)
    inputs = [folder / "chain.data", folder / "chain.in"]
    mrec.convert(inputs, folder / "a.mrec", force=True, **keywords)
    return folder / "a.mrec"


@pytest.mark.parametrize(
    ("commands", "values"),
    [
        ("", {}),
        pytest.param("pair_modify mix arithmetic", {"sigma": 2.5}, marks=pytest.mark.slow),
        ("pair_coeff 2 1 0.7 3.1", {"epsilon": 0.7, "sigma": 3.1}),
        ("variable k equal 40\nbond_coeff * ${k} &\n 1.0 # both types", {"k": 40}),
        pytest.param("special_bonds amber", {"weights": (1 / 2, 5 / 6)}, marks=pytest.mark.slow),
        pytest.param("special_bonds coul 0 0 1", {"weights": (0, 1)}, marks=pytest.mark.slow),
        pytest.param("set type 2 charge 0.4", {"product": 0.2}, marks=pytest.mark.slow),
        ("include more.in", {"k": 7}),
        ("labelmap bond 1 CC\nbond_coeff CC 7 1.0", {"k": 7}),
        (f"dielectric 2\nclear\n{SCRIPT}", {}),
        (f"{GROUPS}set group last charge 0.4", {"product": 0.2}),
    ],
)
def test_the_script_decides(tmp_path, commands, values):
    (tmp_path / "more.in").write_text("bond_coeff 1 7 1.0\n")
    path = convert(tmp_path, f"{SCRIPT}{commands}\n")
    assert record_energy(path) == pytest.approx(expected(**values), abs=1e-5)


def test_a_log_serves_as_the_script(tmp_path):
    echo = "bond_coeff 1 ${k} 1.0\nbond_coeff 1 30 1.0\nrun 0\n"
    table = "Per MPI rank memory allocation (min/avg/max) = 1 | 1 | 1 Mbytes\nStep PotEng\n0 1.5\n"
    path = convert(tmp_path, f"LAMMPS (22 Jul 2025)\n{SCRIPT}{echo}{table}Loop time of 1\n")
    assert record_energy(path) == pytest.approx(expected(k=30), abs=1e-5)


@pytest.mark.slow
def test_a_script_alone_is_refused_and_is_not_collected(tmp_path):
    (tmp_path / "chain.in").write_text(SCRIPT)
    with pytest.raises(mrec.InputError, match="give its data file too"):
        mrec.convert(tmp_path / "chain.in", tmp_path / "a.mrec")
    (tmp_path / "argon.xyz").write_text("1\n\nAr 0 0 0\n")
    assert mrec.collect(tmp_path, tmp_path / "set.mrec").skipped == []


def test_nothing_is_invented_without_a_script(tmp_path):
    (tmp_path / "chain.data").write_text(DATA)
    mrec.convert(tmp_path / "chain.data", tmp_path / "a.mrec", lammps_units="real")
    assert mrec.open(tmp_path / "a.mrec").forcefield is None


@pytest.mark.parametrize(
    ("commands", "term"),
    [
        ("pair_style eam/alloy", "pair_style eam/alloy"),
        ("bond_style fene", "bond_style fene"),
        ("bond_coeff 1 ${k} 1.0", "a variable in 'bond_coeff"),
        ("pair_coeff 1 2 0.1 3.0 4.0", "cutoffs that differ"),
        ("fix 1 all wall/lj93 xlo 0 1 1 2", "fix wall/lj93"),
        ("delete_bonds all bond 1", "what 'delete_bonds all bond 1' changes"),
        ("group a region b\nfix 1 a shake 1e-4 20 0 b 1", "fix shake on the group a"),
        ("include gone.in", r"include gone\.in"),
    ],
)
def test_a_term_that_does_not_fit_leaves_the_frame(tmp_path, commands, term):
    with pytest.warns(mrec.LossWarning, match=term):
        record = mrec.open(convert(tmp_path, f"{SCRIPT}{commands}\n"))
    assert (record.forcefield, record.frame["atoms"].count) == (None, 4)


def test_labels_that_the_data_file_does_not_number_leave_the_frame(tmp_path):
    (tmp_path / "chain.data").write_text(DATA.replace("3 1 3 4", "3 CO 3 4"))
    (tmp_path / "chain.in").write_text(SCRIPT)
    with pytest.warns(mrec.LossWarning, match="bond type labels, and no section"):
        mrec.convert([tmp_path / "chain.data", tmp_path / "chain.in"], tmp_path / "a.mrec")
    assert mrec.open(tmp_path / "a.mrec").forcefield is None


@pytest.mark.filterwarnings("error::molrec_bridge.LossWarning")
def test_a_slab_comes_back_with_the_walls_that_pppm_needs(tmp_path):
    script = "boundary p p f\n" + SCRIPT.replace("coul/cut", "coul/long")
    mrec.convert(convert(tmp_path, script), tmp_path / "out.data")
    commands = (tmp_path / "out.in").read_text().splitlines()
    assert {"boundary p p f", "kspace_modify slab 3.0"} <= set(commands)


def test_its_own_types_and_cutoffs_come_back(tmp_path):
    mrec.convert(convert(tmp_path, SCRIPT), tmp_path / "out.data")
    assert "Bond Coeffs # harmonic\n\n1 10 1\n2 99 1\n" in (tmp_path / "out.data").read_text()
    commands = (tmp_path / "out.in").read_text().splitlines()
    assert {"pair_style lj/cut/coul/cut 12 12", "read_data out.data"} <= set(commands)
    (tmp_path / "out.data").unlink()
    with pytest.raises(mrec.RecordExistsError, match=r"out\.in"):
        mrec.convert(tmp_path / "a.mrec", tmp_path / "out.data")


@pytest.mark.filterwarnings("ignore:.*does not hold")
@pytest.mark.parametrize("units", ["real", pytest.param("metal", marks=pytest.mark.slow)])
def test_rigid_water_and_pairs_of_their_own_go_out_and_come_back(tmp_path, units):
    own_pairs = "[ pairtypes ]\nHC OH 1 0.25 0.3\n[ bondtypes ]"
    path = ethanol_record(tmp_path, "[ bondtypes ]", own_pairs)
    mrec.convert(path, tmp_path / "out.data", lammps_units=units)
    mrec.convert([tmp_path / "out.data", tmp_path / "out.in"], tmp_path / "b.mrec")
    assert record_energy(tmp_path / "b.mrec") == pytest.approx(record_energy(path), abs=1e-4)
    lengths = mrec.open(tmp_path / "b.mrec").forcefield.style("constraint.fixed").table["r0"]
    assert lengths == pytest.approx([1.0, 1.6])


@pytest.mark.filterwarnings("ignore:.*does not hold")
def test_without_a_force_field_relations_are_typed_by_their_atoms(tmp_path):
    atoms = {"element": list("HOCOH"), "x": range(5), "y": [0] * 5, "z": [0] * 5}
    bonds = {"atomi": range(4), "atomj": range(1, 5)}
    angles = {"atomi": range(3), "atomj": range(1, 4), "atomk": range(2, 5)}
    with mrec.open(tmp_path / "a.mrec", "w", units="real") as record:
        blocks = {"atoms": atoms, "bonds": bonds, "angles": angles}
        record.frame = mrec.Frame(blocks, box=mrec.Box(9 * np.eye(3)))
    mrec.convert(tmp_path / "a.mrec", tmp_path / "out.data", lammps_units="real")
    text = (tmp_path / "out.data").read_text()
    assert "# bond types\n# 1 H-O\n# 2 O-C\n" in text
    assert "Bonds\n\n1 1 1 2\n2 2 2 3\n3 2 3 4\n4 1 4 5\n" in text
    assert "Angles\n\n1 1 1 2 3\n2 2 2 3 4\n3 1 3 4 5\n" in text


@pytest.mark.filterwarnings("ignore:.*does not hold")
@pytest.mark.parametrize(("phase", "count"), [("180.0000001", 1), ("30", 0)])
def test_an_improper_that_cvff_cannot_hold_becomes_a_dihedral(tmp_path, phase, count):
    path = ethanol_record(tmp_path, "#ifdef POSRES", f"1 6 5 8 4 {phase} 4 2\n#ifdef POSRES")
    mrec.convert(path, tmp_path / "out.data")
    mrec.convert([tmp_path / "out.data", tmp_path / "out.in"], tmp_path / "b.mrec")
    assert (tmp_path / "out.in").read_text().count("improper_style cvff") == count
    assert record_energy(tmp_path / "b.mrec") == pytest.approx(record_energy(path), abs=1e-4)


def test_atoms_without_names_get_their_elements_in_a_top(tmp_path):
    """grompp's `constraints = h-bonds` goes by the names."""
    mrec.convert(convert(tmp_path, SCRIPT), tmp_path / "out.top")
    lines = (tmp_path / "out.top").read_text().partition("[ atoms ]\n")[2].splitlines()
    assert {(line.split()[4], line.split()[7]) for line in lines[:4]} == {("C", "12"), ("O", "16")}
