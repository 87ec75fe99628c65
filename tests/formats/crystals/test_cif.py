"""CIF files, against gemmi's own expansion, spglib, pymatgen and crystals that are well known."""

import random
from pathlib import Path

import ase.io
import gemmi
import numpy as np
import pytest
import spglib
from ase import Atoms

import molrec_bridge as mrec
from molrec_bridge.formats.crystals.symmetry import stated_symmetries

NAMES = ("length_a", "length_b", "length_c", "angle_alpha", "angle_beta", "angle_gamma")
CUBIC, HEXAGONAL = (8, 8, 8, 90, 90, 90), (3.21, 3.21, 5.21, 90, 90, 120)
SYMBOL = "_symmetry_space_group_name_H-M"
MIXED = ["La1 La3+ 0 0 0 0.4", "Sr1 Sr2+ 0 0 0 0.6", "O1 O2- 0.5 0.5 0.5 0.9"]
SPINEL = ["Mg1 Mg .125 .125 .125 1", "Al1 Al .5 .5 .5 1", "O1 O .2624 .2624 .2624 1"]

pytestmark = [
    pytest.mark.usefixtures("here"),
    pytest.mark.filterwarnings("ignore::DeprecationWarning"),
]


def write(symmetry, sites, cell=CUBIC, last="occupancy"):
    lines = ["data_x", *(f"_cell_{name} {value}" for name, value in zip(NAMES, cell, strict=True))]
    columns = ("label", "type_symbol", "fract_x", "fract_y", "fract_z", last)
    lines += [symmetry, "loop_", *(f"_atom_site_{column}" for column in columns), *sites]
    Path("a.cif").write_text("\n".join(lines) + "\n")


def read():
    mrec.convert("a.cif", "a.mrec", force=True)
    return ase.io.read("a.mrec")


def cell_for(group):
    """A metric that is averaged over the group has its symmetry, and no more."""
    start = np.array([[90.0, 9, 14], [9, 120, 5], [14, 5, 160]])
    rotations = [np.array(each.rot) / each.DEN for each in group.operations().sym_ops]
    metric = np.mean([turn.T @ start @ turn for turn in rotations], axis=0)
    return Atoms(cell=np.linalg.cholesky(metric)).cell.cellpar().round(8)


@pytest.mark.parametrize("seed", range(16))
def test_each_spelling_of_a_setting(seed):
    group = random.Random(seed).choice(list(gemmi.spacegroup_table_itb()))
    choose, operations = random.Random(seed).choice, group.operations()
    triplets = [f"'{each.triplet()}'" for each in operations]
    spellings = [
        f"{SYMBOL} '{group.xhm()}'",
        f"_space_group.name_H-M_alt {group.xhm()}",
        f"_space_group_name_Hall '{group.hall}'",
        "\n".join(["loop_", "_symmetry_equiv_pos_as_xyz", *triplets]).upper(),
    ]
    places = np.random.default_rng(seed).random((3, 3)).round(5)
    symbols, cell = ["Si", "Cl", "Na"], cell_for(group)
    sites = [
        f"{symbol}1 {choose([symbol, symbol.upper(), symbol + '1+'])} {x}(3) {y} {z} 0.25"
        for symbol, (x, y, z) in zip(symbols, places, strict=True)
    ]
    write(spellings[seed % 4], sites, cell)
    atoms = read()
    for symbol, place in zip(symbols, places, strict=True):
        images = np.array([each.apply_to_xyz(place.tolist()) for each in operations])
        offsets = atoms.get_scaled_positions()[atoms.symbols == symbol][:, None] - images
        assert (abs(offsets - offsets.round()).max(axis=2).min(axis=0) < 2e-3).all()
        assert len(offsets) <= len(images)
    found = spglib.get_symmetry_dataset(
        (atoms.cell[:], atoms.get_scaled_positions(), atoms.numbers)
    )
    assert found.number == group.number == atoms.info["spacegroup"].no


@pytest.mark.slow
def test_the_symbol_of_every_setting_gives_its_operations():
    site = np.array([0.0713, 0.1931, 0.3377])
    for group in gemmi.spacegroup_table_itb():
        cell = Atoms(cell=cell_for(group)).cell

        def values(*tags, symbol=group.xhm()):  # noqa: B008
            return [symbol] if "space_group_name_h-m_alt" in tags else []

        (symmetry,) = stated_symmetries(values, cell)
        images = np.array([each.apply_to_xyz(site.tolist()) for each in group.operations()]) % 1
        found = symmetry.orbit(site, 1, cell)
        assert sorted(found.round(6).tolist()) == sorted(images.round(6).tolist()), group.xhm()


def test_operations_without_quotes():
    write("loop_\n_symmetry_equiv_pos_as_xyz\nx, y, z\n-x, -y, -z", ["C1 C .1 .2 .3 1"])
    assert np.allclose(read().get_scaled_positions(), [(0.1, 0.2, 0.3), (0.9, 0.8, 0.7)])


@pytest.mark.parametrize(
    "symmetry",
    [
        f"{SYMBOL} 'F d -3 m :2'",
        f"{SYMBOL} 'F d -3 m Z'",
        f"{SYMBOL} Fd-3m\n_space_group_IT_coordinate_system_code 2",
        f"{SYMBOL} Fd-3m\n_chemical_formula_sum 'Al2 Mg O4'",
        "_space_group_name_Hall '-F 4vw 2vw 3'",
    ],
)
def test_the_second_origin(symmetry):
    write(symmetry, SPINEL)
    assert read().get_chemical_formula() == "Al16Mg8O32"


def test_an_origin_that_is_left_open(command):
    write(f"{SYMBOL} Fd-3m", SPINEL)
    assert ":1 or :2" in command.fails("convert", "a.cif", "a.mrec")
    write("_space_group_IT_number 227", ["Si1 Si 0 0 0 1"])
    assert "8 atoms, and not 16" in command("convert", "a.cif", "a.mrec")


@pytest.mark.parametrize("place", ["0.333 0.667", "0.33 0.67", "0.3333 0.6666"])
def test_a_rounded_special_position_is_exact(place):
    write(f"{SYMBOL} 'P 63/m m c'", [f"Mg1 MG {place} 0.25 1"], HEXAGONAL)
    assert np.allclose(read().get_scaled_positions() * 12, [(4, 8, 3), (8, 4, 9)], atol=1e-12)


def test_a_split_site_stays_split_and_a_repeated_atom_is_one():
    write(f"{SYMBOL} P-1", ["O1 O 0.01 0 0 0.5", "C1 C .1 .2 .3 1", "C2 C .9 .8 .7 1"])
    assert read().get_chemical_formula() == "C2O2"


@pytest.mark.parametrize(("symbol", "message"), [("P 7", "not known"), ("P 6", "not suit")])
def test_a_false_symbol_is_refused(command, symbol, message):
    write(f"{SYMBOL} '{symbol}'", MIXED)
    assert message in command.fails("convert", "a.cif", "a.mrec")


def test_site_charges_in_and_out(command):
    write(f"{SYMBOL} P-1", ["Zn1 Zn 0 0 0 1.2", "O1 O .1 .2 .3 -0.6"], last="charge")
    assert read().get_initial_charges().tolist() == [1.2, -0.6, -0.6]
    command("convert", "a.mrec", "b.cif", "--verify")
    sites = gemmi.cif.read("b.cif")[0].find_values("_atom_site_charge")
    assert list(map(float, sites)) == [1.2, -0.6, -0.6]


def test_partial_occupancy_in_and_out(command):
    write(f"{SYMBOL} P1", MIXED)
    atoms = read()
    assert list(atoms.symbols) == ["Sr", "O"] and atoms.arrays["occupancy"].tolist() == [0.6, 0.9]
    assert atoms.info["occupancy"]["0"] == {"La": 0.4, "Sr": 0.6}
    expected = [("La", 0.4), ("Sr", 0.6), ("O", 0.9)]
    command("convert", "a.mrec", "b.cif", "--verify", "--strict")
    sites = gemmi.read_small_structure("b.cif").sites
    assert [(site.element.name, site.occ) for site in sites] == expected
    command("convert", "a.mrec", "b.pdb", "--verify")
    listed = [each.atom for each in gemmi.read_pdb("b.pdb")[0].all()]
    assert [(atom.element.name, round(atom.occ, 2)) for atom in listed] == expected
    assert "occupancy" in command("convert", "a.mrec", "POSCAR")


def test_a_left_handed_cell_is_not_mirrored(command):
    corners = [(0, 0, 0), (1, 0, 0), (0, 1, 0), (0, 0, 1)]
    given = Atoms("CHOF", np.add(corners, (2, 2, -3)), cell=[6, 7, -8], pbc=True)
    ase.io.write("a.xyz", given)
    command("convert", "a.xyz", "a.cif", "--verify")
    assert np.linalg.det(ase.io.read("a.cif").get_distances(0, [1, 2, 3], True, True)) > 0.99


@pytest.mark.slow
def test_pymatgen_agrees(command):
    from pymatgen.core import Structure

    write(f"{SYMBOL} 'P m -3 m'", [*MIXED[:2], "O1 O2- 0.5 0.5 0 0.9"])
    command("convert", "a.cif", "b.cif")
    given, written = (
        Structure.from_file(name).remove_oxidation_states() for name in ("a.cif", "b.cif")
    )
    assert given.composition.almost_equals(written.composition) and given.matches(written)


def test_magnetic_moments_are_not_dropped_in_silence():
    moments = ["loop_", "_atom_site_moment_label", "_atom_site_moment_crystalaxis_z", "Fe1 2.2"]
    write("", ["Fe1 Fe 0 0 0 1", *moments])
    with pytest.warns(mrec.LossWarning, match="magnetic moments"):
        assert len(read()) == 1


def test_oxidation_numbers_go_with_the_types_of_sites():
    types = "loop_\n_atom_type_symbol\n_atom_type_oxidation_number\nCl- -1\nNa+ 1.0"
    write(f"{SYMBOL} 'F m -3 m'\n{types}", ["Na1 Na+ 0 0 0 1", "Cl1 Cl- .5 .5 .5 1"])
    assert read().arrays["oxidation_number"].tolist() == [1] * 4 + [-1] * 4
