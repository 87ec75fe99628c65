"""Real LAMMPS finds the same system in its own data file and in one made from a record."""

import re
from pathlib import Path

import numpy as np
import pytest
from places import INPUTS
from real_lammps import lammps

import molrec_bridge as mrec

pytestmark = [pytest.mark.engines, pytest.mark.usefixtures("here")]

LAMMPS_INPUTS = INPUTS / "lammps"
REPORT = """
thermo_style custom step pe ke pxy c_more
run 0
print "found $(pe) $(ke) $(pxy) $(c_more) $(mass(all)) $(xcm(all,x))"
"""


def found_in(data, before, after="compute more all temp"):
    printed = lammps(f"{before}\nread_data {data}\n{after}\n{REPORT}")
    return np.array(re.search(r"^found (.*)", printed, re.MULTILINE)[1].split(), float)


def through_a_record(data, **keywords):
    mrec.convert(data, "a.mrec")
    mrec.convert("a.mrec", "ours.data", verify=True, **keywords)
    return "ours.data"


@pytest.mark.parametrize(
    ("name", "before", "after"),
    [
        ("unused-last-type", "units metal\npair_style lj/cut 4", ""),
        (
            "unused-middle-type",
            "units metal\npair_style lj/cut 4",
            "pair_coeff * * 0.1 2\ncreate_atoms 2 single 1 4 1",
        ),
        (
            "type-labels",
            "units real\natom_style full\npair_style lj/cut 4\nbond_style harmonic",
            "bond_coeff OH 450 0.9\ncreate_atoms HW single 1 4 1",
        ),
    ],
)
def test_samples_have_the_same_energies(name, before, after):
    data, after = LAMMPS_INPUTS / f"{name}.data", f"{after}\ncompute more all temp"
    expected = found_in(data, before, after)
    assert expected[0] and found_in(through_a_record(data), before, after) == pytest.approx(
        expected
    )


# For each: the styles, what gives the atoms their properties, and what follows read_data.
SYSTEMS = {
    "dipoles": (
        "atom_style hybrid sphere dipole\npair_style lj/cut/dipole/cut 4",
        "mass * 2\nset group all dipole/random 3 0.7 diameter 0.8 density 3 omega 1 2 3",
        "pair_coeff * * 0.5 1\ncompute more all erotate/sphere",
    ),
    "spheres": (
        "atom_style sphere\npair_style lj/cut 4",
        "set group all diameter 0.8 density 3 omega 1 2 3",
        "pair_coeff * * 0.5 1\ncompute more all erotate/sphere",
    ),
    "ellipsoids": (
        "atom_style ellipsoid\npair_style gayberne 1 3 1 4",
        "set group all shape 0.5 0.6 0.9 density 3 quat/random 5 angmom 1 2 3",
        "pair_coeff * * 1 0.5 1 1 1 1 1 1\ncompute more all erotate/asphere",
    ),
}


@pytest.mark.parametrize(
    ("system", "units"),
    [("dipoles", "nano"), ("dipoles", "real"), ("spheres", "si"), ("ellipsoids", "lj")],
)
def test_particles_with_more_columns_have_the_same_energies(system, units):
    styles, properties, after = SYSTEMS[system]
    before = f"units {units}\n{styles}"
    lammps(f"""{before}
region box prism -1 8 0 9 2 11 1 -2 0.5
create_box 3 box
create_atoms 2 random 30 7 NULL overlap 1.2 maxtry 100
{properties}
set atom 1 image 2 0 -1 vx 0.3
{after}
write_data theirs.data nocoeff
""")
    masses_and_positions = Path("theirs.data").read_text()
    named = masses_and_positions.replace("# hybrid", "# hybrid sphere dipole")
    Path("named.data").write_text(named)
    expected = found_in("theirs.data", before, after)
    assert expected.all()
    ours = found_in(through_a_record("named.data"), before, after)
    assert ours == pytest.approx(expected, rel=1e-9, abs=0)
    stored_mass = mrec.open("a.mrec").frame["atoms"]["mass"].sum()
    to_amu = {"nano": 602214.0857, "si": 6.022140857e26}.get(units, 1)
    assert stored_mass == pytest.approx(expected[4] * to_amu)


def test_a_change_of_unit_style_keeps_the_kinetic_energy():
    before = "atom_style full\nbond_style zero nocoeff"
    after = "bond_coeff *\ncompute more all temp"
    text = (LAMMPS_INPUTS / "type-labels.data").read_text()
    Path("a.data").write_text(re.sub(r"Pair Coeffs.*(?=Atoms #)", "", text, flags=re.DOTALL))
    temperature = found_in("a.data", f"units real\n{before}", after)[3]
    mrec.convert("a.data", "a.mrec")
    for units in ("metal", "electron", "si", "nano"):
        mrec.convert("a.mrec", f"{units}.data", lammps_units=units)
        setup = f"units {units}\nneighbor 0 nsq\n{before}"
        assert found_in(f"{units}.data", setup, after)[3] == pytest.approx(temperature, rel=1e-4)


@pytest.mark.parametrize(
    ("style", "setup", "creation"),
    [
        ("template pair", "molecule pair pair.mol", "0 single 4.5 5 0 mol pair 1 rotate 0 0 0 1"),
        ("peri", "atom_modify map yes\nlattice sc 1", "3 single 4 5 0"),
        ("tri", "", "3 single 4 5 0"),
        ("line", "dimension 2", "3 single 4 5 0"),
        ("body nparticle 2 6", "", "3 single 4 5 0"),
    ],
)
def test_the_columns_of_other_styles_are_where_lammps_puts_them(style, setup, creation):
    molecule = "two\n\n2 atoms\n\nCoords\n\n1 0 0 0\n2 1 0 0\n\nTypes\n\n1 3\n2 3\n"
    Path("pair.mol").write_text(molecule)
    masses = "mass * 2" if style.startswith("template") else ""
    lammps(f"""units metal
{setup}
atom_style {style}
region box block 0 9 0 9 -0.5 0.5
create_box 3 box
create_atoms {creation}
{masses}
write_data theirs.data
""")
    mrec.convert("theirs.data", "a.mrec")
    atoms = mrec.open("a.mrec").frame["atoms"]
    assert [atoms[name][0] for name in ("type_id", "x", "y", "z")] == [3, 4, 5, 0]
