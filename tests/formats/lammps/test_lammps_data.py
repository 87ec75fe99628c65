"""Types, styles and units of LAMMPS data files, on the way in and out."""

import json
import math
from pathlib import Path

import ase.io
import pytest
from places import INPUTS

import molrec_bridge as mrec

pytestmark = [pytest.mark.usefixtures("here"), pytest.mark.filterwarnings("error::UserWarning")]

LABELLED = (INPUTS / "lammps/type-labels.data").read_text()


def data_file(style, *rows, units="metal", more=""):
    return (
        f"by hand, units = {units}\n\n{len(rows)} atoms\n3 atom types\n\n"
        f"0 9 xlo xhi\n0 9 ylo yhi\n0 9 zlo zhi\n\nAtoms {style}\n\n"
        + "\n".join(rows)
        + f"\n{more}"
    )


def stored(text, **keywords):
    Path("a.data").write_text(text)
    mrec.convert("a.data", "a.mrec", verify=True, force=True, **keywords)
    return mrec.open("a.mrec").frame


def exported(**keywords):
    """The first line, and by title the words of each row of each section."""
    mrec.convert("a.mrec", "b.data", force=True, **keywords)
    first, *lines = Path("b.data").read_text().splitlines()
    sections, rows = {}, []
    sections["header"] = rows
    for line in filter(None, lines):
        if line[0].isalpha():
            sections[line] = rows = []
        else:
            rows.append(line.partition("#")[0].split())
    return first, sections


@pytest.mark.parametrize(
    ("name", "masses"), [("last", [12, 12, 12]), ("middle", [63.5, 39.95, 16])]
)
def test_unused_types_keep_their_masses(name, masses):
    stored((INPUTS / f"lammps/unused-{name}-type.data").read_text())
    first, sections = exported()
    assert first.endswith("units = metal") and ["3", "atom", "types"] in sections["header"]
    assert [float(mass) for _, mass in sections["Masses"]] == masses


def test_labels_and_the_unit_style_are_kept_and_used():
    frame = stored(LABELLED)
    assert frame["atoms"]["type"].tolist() == ["OW", "HW"] and frame.meta["lammps_units"] == "real"
    assert json.loads(frame.meta["lammps_types"])["bond"] == {"count": 1, "labels": ["OH"]}
    first, sections = exported()
    assert first.endswith("timestep = 0, units = real")
    assert sections["Atom Type Labels"] == [["1", "OW"], ["2", "HW"]]
    assert sections["Bond Type Labels"] == [["1", "OH"]]
    assert sections["Bond Coeffs # harmonic"] == [["1", "450", "1"]]
    assert float(sections["Velocities"][0][1]) == pytest.approx(0.001)


def test_types_survive_a_selection_and_a_passage_through_ase():
    stored(LABELLED)
    _, sections = exported(select="type OW")
    assert sections["Masses"] == [["1", "16.0"], ["2", "1.0"]] and "Bonds" not in sections
    assert ["1", "bond", "types"] in sections["header"] and "Bond Coeffs # harmonic" in sections
    with pytest.warns(mrec.AssumptionWarning):
        atoms = ase.io.read("a.mrec")
    ase.io.write("a.mrec", atoms, format="mrec")
    with pytest.warns(mrec.LossWarning, match="does not hold: element"):
        first, sections = exported()
    assert first.endswith("units = real") and sections["Atom Type Labels"][1] == ["2", "HW"]


def test_coefficients_never_stand_under_another_unit_style():
    stored(LABELLED)
    with pytest.warns(mrec.LossWarning) as caught:
        first, sections = exported(lammps_units="metal")
    assert "they are in real units, and cannot be converted to metal" in str(caught[0].message)
    assert first.endswith("units = metal") and not any("Coeffs" in title for title in sections)
    assert float(sections["Velocities"][0][1]) == pytest.approx(1)


def test_coefficients_of_an_unknown_style_get_no_style_invented():
    with pytest.warns(mrec.AssumptionWarning, match="lengths are taken"):
        stored(LABELLED.replace(", units = real", "").replace("0.001", "0"))
        first, sections = exported()
    assert "units" not in first and "Pair Coeffs # lj/cut" in sections


def test_coefficients_that_no_longer_cover_the_types_are_left_out():
    frame = stored(LABELLED)
    frame["atoms"]["type_id"], frame["atoms"]["type"] = [1, 3], ["OW", "Na"]
    with mrec.open("a.mrec", "w") as record:
        record.frame = frame
    with pytest.warns(mrec.LossWarning, match="Pair Coeffs is left out: it is for 2 atom types"):
        _, sections = exported()
    assert sections["Atom Type Labels"][2] == ["3", "Na"] and "Bond Coeffs # harmonic" in sections


@pytest.mark.parametrize(
    ("style", "row", "columns"),
    [
        ("peri", "1 2 0.5 2200 4 5 6", {"volume": 0.5, "density": 2200}),
        ("SPIN/kk", "1 2 4 5 6 0 0 -1 2.2", {"spz": -1, "sp": 2.2}),
        ("sphere", "1 2 2 3 4 5 6 0 0 1", {"diameter": 2, "mass": 4 * math.pi, "iz": 1}),
        ("electron", "1 2 -1 1 0.5 4 5 6", {"charge": -1, "espin": 1, "eradius": 0.5}),
        ("dpd", "1 2 300 4 5 6", {"theta": 300}),
        ("tdpd 2", "1 2 4 5 6 0.25 0.75", {"cc2": 0.75}),
        ("hybrid dipole full", "1 2 4 5 6 0.5 0 0 1 7", {"charge": 0.5, "muz": 1, "mol_id": 7}),
    ],
)
def test_a_named_style_has_its_own_columns(style, row, columns):
    atoms = stored(data_file(f"# {style}", row))["atoms"]
    expected = {"type_id": 2, "x": 4, "y": 5, "z": 6} | columns
    assert {name: atoms[name][0] for name in expected} == pytest.approx(expected)
    assert ("charge" in atoms) == ("charge" in columns)
    (written,) = exported()[1][f"Atoms # {style.lower().removesuffix('/kk')}"]
    assert list(map(float, written)) == list(map(float, row.split()))


@pytest.mark.parametrize(
    ("style", "row", "message"),
    [
        ("# mine", "1 1 4 5 6", "the atom style 'mine' is not one of"),
        ("# hybrid", "1 1 4 5 6 0.5", "add the substyles"),
        ("# full", "1 1 4 5 6", "Atoms has 5 columns, and the atom style full has 7"),
        ("", "1 1 1 4 5 6", "atom style is not clear"),
        ("# atomic", "1 4 4 5 6", "announces 3 atom types, and uses type 4"),
    ],
)
def test_a_style_is_never_guessed(style, row, message):
    with pytest.raises(mrec.InputError, match=message):
        stored(data_file(style, row))


def test_a_file_that_names_no_style_says_what_it_was_taken_for():
    with pytest.warns(mrec.AssumptionWarning, match="read as charge"):
        atoms = stored(data_file("# id type q x y z", "1 1 -0.5 4 5 6"))["atoms"]
    assert atoms["charge"].tolist() == [-0.5]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (LABELLED.replace("1 bonds", "1 bonds\n2 extra bond per atom"), "'extra bond per atom'"),
        (LABELLED + "\nMolecules\n\n1 1\n2 1\n", "the section Molecules"),
    ],
)
def test_what_is_not_kept_is_named(text, message):
    with pytest.warns(mrec.LossWarning, match=message):
        stored(text)


def test_columns_with_a_dimension_are_converted_and_labelled():
    more = "\nVelocities\n\n1 0 0 0 0 0 2\n"
    text = data_file("# hybrid sphere dipole", "1 1 4 5 6 2 3 1 0 0 0.5", units="nano", more=more)
    atoms = stored(text)["atoms"]
    # An attogram is 602,214 amu.
    expected = {"x": 40, "diameter": 20, "density": 3 * 602.214, "muz": 5, "omegaz": 0.002}
    assert {name: atoms[name][0] for name in expected} == pytest.approx(expected)
    assert (atoms.units["diameter"], atoms.units["omegaz"]) == ("angstrom", "1/ps")
    _, sections = exported()
    written = sections["Atoms # hybrid sphere dipole"][0] + sections["Velocities"][0][-1:]
    assert list(map(float, written)) == pytest.approx([1, 1, 4, 5, 6, 2, 3, 1, 0, 0, 0.5, 2])


@pytest.mark.parametrize(
    ("old", "new"), [("2 atoms", f"{10**15} atoms"), ("2 atom types", f"{10**12} atom types")]
)
def test_an_absurd_count_is_refused(old, new):
    with pytest.raises(mrec.MolRecError, match="past the limit|more than 1,048,576"):
        stored(LABELLED.replace(old, new))
