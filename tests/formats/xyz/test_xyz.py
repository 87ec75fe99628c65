"""The XYZ family, against ASE where it reads a file rightly, and else against the file's text."""

import gzip
import itertools
import random
import warnings
from pathlib import Path

import ase.io
import MDAnalysis as mda
import numpy as np
import pytest
from ase import Atoms
from ase.calculators.singlepoint import SinglePointCalculator
from ase.constraints import FixAtoms, FixCartesian
from comparing import assert_identical, assert_same_images
from places import INPUTS

import molrec_bridge as mrec
from molrec_bridge.errors import Notices
from molrec_bridge.formats.contract import WHOLE, InputFile, Job
from molrec_bridge.formats.xyz.extxyz import EXTXYZ, XyzSource
from molrec_bridge.options import Options

BOHR, HARTREE, ATOMIC_VELOCITY = 0.529177211, 27.211386, 21876.9126
CELL = 'Lattice="4 0 0 1 5 0 2 3 6"'
ROWS = [[4, 0, 0], [1, 5, 0], [2, 3, 6]]
FORCES = "Properties=species:S:1:pos:R:3:forces:R:3"
IPI = "# CELL(abcABC): 10 20 30 90 90 90 Step: 7 Bead: 2 "
CP2K = " i =      120, time =       60.000, E =        -1.5000000000"

pytestmark = pytest.mark.usefixtures("here")


def frames_of(text, name="a.xyz", **job):
    """The frames, and the warnings as one text."""
    Path(name).write_bytes(text.encode())
    source = XyzSource(InputFile(name, name, EXTXYZ, Job(Options(), Notices(), **job)))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        frames = [parts.joined() for parts in source.read(WHOLE)]
    return frames, "\n".join(str(warning.message) for warning in caught)


def assert_values(frame, expected):
    box = frame.box
    found = {"step": frame.step, "time": frame.time}
    if box is not None:
        found |= {"cell": box.vectors.T, "pbc": box.boundary, "origin": box.origin}
    found = frame.meta | dict(frame["atoms"]) | found
    for key, value in expected.items():
        if value is None:
            assert found.get(key) is None, key
        elif np.array(value).dtype.kind in "if":
            np.testing.assert_allclose(found[key], value, rtol=1e-6, atol=1e-12, err_msg=key)
        else:
            assert np.array(found[key]).tolist() == value, key


def random_atoms(rng, schema):
    """`schema` chooses the keys and arrays, and `rng` their values."""
    count = int(rng.integers(1, 7))
    atoms = Atoms(rng.integers(0, 100, count), rng.normal(size=(count, 3)) * 9)
    if schema.random() < 0.8:
        atoms.cell, atoms.pbc = rng.normal(size=(3, 3)) + 5 * np.eye(3), rng.random(3) < 0.7
    arrays = {
        "momenta": rng.normal(size=(count, 3)),
        "masses": rng.random(count) + 1,
        "tags": rng.integers(-9, 9, count),
        "initial_charges": rng.normal(size=count),
        "initial_magmoms": rng.normal(size=(count, 3)),
        "REF_forces": rng.normal(size=(count, 3)),
        "chosen": rng.random((count, 2)) < 0.5,
        "site": rng.choice(["a", "b#", "é"], count),
        "id": rng.integers(0, 99, count),
    }
    info = {
        "config_type": rng.choice(["bulk", "two words", 'a "quote"', "x=y", "1e", "[a]"]).item(),
        "index": int(rng.integers(-(2**62), 2**62)),
        "weight": rng.choice([rng.normal(), 1e300, np.nan, -np.inf, -0.0]),
        "flag": bool(rng.integers(2)),
        "flags": rng.random(3) < 0.5,
        "miller": rng.integers(-3, 3, 3),
        "virial": rng.normal(size=(3, 3)),
        "matrix": rng.normal(size=(2, 3)),
        "nested": {"a": [1, "b"], "c": None},
        "two words": 2**70,
        "uid": "0012",
        "step": 4,
        "time": 0.5,
        "bare": None,
        "lattice": "fcc",
    }
    results = {
        "energy": rng.choice([rng.normal(), 3]).item(),
        "free_energy": rng.normal(),
        "forces": rng.normal(size=(count, 3)),
        "stress": rng.normal(size=6),
        "stresses": rng.normal(size=(count, 6)),
        "dipole": rng.normal(size=3),
        "magmom": 2,
        "charges": rng.normal(size=count),
    }

    def some(values):
        return {key: values[key] for key in schema.permutation(list(values)).tolist()[::3]}

    atoms.arrays |= some(arrays)
    atoms.info = some(info)
    atoms.constraints = [[], [], FixAtoms([0]), FixCartesian([0], (1, 0, 1))][schema.integers(4)]
    if schema.random() < 0.8:
        atoms.calc = SinglePointCalculator(atoms, **some(results))
    return atoms


@pytest.mark.filterwarnings("ignore::molrec_bridge.AssumptionWarning")
def test_what_ase_writes_reads_as_ase_reads_it():
    rng = np.random.default_rng(12)
    # Frames with the same keys are read together, and the rest one at a time.
    schemas = [*rng.integers(0, 50, 200), *range(50, 80)]
    ase.io.write("a.xyz", [random_atoms(rng, np.random.default_rng(seed)) for seed in schemas])
    long = random_atoms(rng, rng)
    long.constraints, long.calc = [], None
    ase.io.write("a.xyz", long[[0] * 600], append=True)
    with open("a.xyz", "a") as file:
        file.write("2\n\nfe 0 0 1\nCL 1e0 +.5 -2.\n")
        file.write("1\nsome text\nH 0 0 1\nVEC1 3 0 0\nVEC2 0 4 0\n")
        file.write("1\nenergy = -3 converged a={1 2} b=[1.5,2] c='d e'\nH 0 0 1\n")
        file.write(f"1\n{CELL} pbc=T Properties=Z:I:1:pos:R:3:charge:I:1\n8 0 0 1 2\n")
    mrec.convert("a.xyz", "a.mrec")
    assert_same_images(ase.io.read("a.mrec", ":"), ase.io.read("a.xyz", ":"))


@pytest.mark.parametrize(
    ("comment", "row", "expected"),
    [
        (CELL.upper() + ' PBC="t F true"', "H 1 2 3", {"cell": ROWS, "pbc": [True, False, True]}),
        ("PROPERTIES=SPECIES:s:1:Pos:r:3:forces:R:3", "H 1 2 3 4 5 6", {"z": [3], "fy": [5]}),
        ("Lattice=[[4,0,0], [1,5,0], [2,3,6]] pbc=[T,T,F]", "H 1 2 3", {"cell": ROWS}),
        ('Lattice="4 5 6" origin="1 2 3"', "H 1 2 3", {"origin": [1, 2, 3], "pbc": [True] * 3}),
        (f'a="" b= {CELL} c=', "H 1 2 3", {"a": "", "b": "", "c": "", "cell": ROWS}),
        (f"end=5' {CELL} other=3'", "H 1 2 3", {"end": "5'", "cell": ROWS}),
        (r"smiles=[OH-] id=1_2 at=C:\run", "H 1 2 3", {"smiles": "[OH-]", "at": r"C:\run"}),
        ('stress="1 2 3 4 5 6"', "H 1 2 3", {"stress": [1, 2, 3, 4, 5, 6]}),
        ("stress=[[1,6,5],[6,2,4],[5,4,3]]", "H 1 2 3", {"stress": [1, 2, 3, 4, 5, 6]}),
        ("energy=-1 unit_energy=Ha unit_cell=primitive", "H 1 2 3", {"pe": -HARTREE, "x": [1]}),
        (f"{FORCES} units=au", "H 1 2 3 1 0 0", {"x": [BOHR], "fx": [HARTREE / BOHR]}),
        ("energy=-1.5D+01", "H 1.0d-1 2 3", {"pe": -15, "x": [0.1]}),
        ("Properties=species:S:1:pos:R:3:n:I:1:on:L:1", "H 1 2 3 5000000000 true", {"n": [5e9]}),
        ("Properties=pos:R:3:Element:S:1", "1 2 3 Cu", {"element": ["Cu"]}),
        ("Bob's water, step 3", "H 1 2 3", {"comment": "Bob's water, step 3", "water": None}),
        ("frame 3 of a run, energy=-2", "H 1 2 3", {"pe": -2, "frame": None}),
        ("energy=-2 Hartree", "H 1 2 3", {"pe": -2 * HARTREE}),
        (f"{CELL} energy=-2", "Fe2 1 2 3", {"name": ["Fe2"], "element": ["Fe"], "pe": -2}),
        (f"{CELL} {FORCES}", "2 1 2 3 4 5 6", {"type_id": [2], "element": None, "fx": [4]}),
        (
            f"{FORCES} energy=2 Energy_Units=kcal/mol forces_unit=kcal/mol/A",
            "H 1 2 3 4 5 6",
            {"pe": 2 * 0.0433641, "fx": [4 * 0.0433641], "Energy_Units": None},
        ),
        (
            'stress="1 1 1 0 0 0" stress-unit=kbar',
            "H 1 2 3",
            {"stress": [6.241509e-4] * 3 + [0] * 3},
        ),
        ("REF_energy=2 energy-unit=Ry", "H 1 2 3", {"REF_energy": HARTREE}),
        (f"{CELL} units=bohr", "H 1 2 3", {"x": [BOHR], "cell": np.multiply(ROWS, BOHR)}),
        ("time=50 time_unit=fs units=metal", "H 1 2 3", {"time": 0.05, "x": [1]}),
        (
            IPI + "positions{nanometer} cell{angstrom}",
            "H 1 2 3",
            {"x": [10], "cell": np.diag([10, 20, 30]), "step": 7, "bead": 2},
        ),
        (IPI, "H 1 2 3", {"x": [BOHR], "cell": np.diag([10, 20, 30]) * BOHR}),
        ("# CELL{H}: 4 1 2 0 5 3 0 0 6 cell{angstrom}", "H 1 2 3", {"cell": ROWS}),
        ("# CELL(GENH): 4 0 0 1 5 0 2 3 6 cell{angstrom}", "H 1 2 3", {"cell": ROWS}),
        (IPI + "velocities{m/s} cell{angstrom}", "O 100 2 3", {"vx": [1], "x": None}),
        (IPI + "v_centroid{atomic_unit}", "O 1 2 3", {"vx": [ATOMIC_VELOCITY], "x": None}),
        (IPI + "momenta{atomic_unit}", "He 7296.297 0 0", {"vx": [ATOMIC_VELOCITY], "x": None}),
        (IPI + "forces{atomic_unit}", "H 1 2 3", {"fx": [HARTREE / BOHR], "x": None}),
        (IPI + "forces{ev/ang}", "H 1 2 3", {"fx": [1], "x": None}),
        (IPI + "kinetic_cv{kelvin}", "H 1 2 3", {"kinetic_cv": [[1, 2, 3]], "x": None}),
        (CP2K, "H 1 2 3", {"step": 120, "time": 0.06, "pe": -1.5 * HARTREE, "x": [1]}),
        (" i = 3, E = -1.5", "H 1 2 3", {"step": 3, "time": None, "pe": -1.5 * HARTREE}),
        (" Atoms. Timestep: 500", "1 1 2 3", {"step": 500, "type": ["1"], "element": None}),
        (
            f'Time=20.0 pbc="T T T" {CELL} energy=1 virial="1 0 0 0 1 0 0 0 1"',
            "H 1 2 3",
            {"time": 0.02},
        ),
    ],
)
def test_comment_lines(comment, row, expected):
    (frame,), _ = frames_of(f"1\n{comment}\n{row}\n")
    assert_values(frame, expected)


@pytest.mark.parametrize(
    "comments",
    [
        ["a=1.5 b=1 c=x d=T", "a=2e3 b=-2 c=y d=F"],
        ["a=1.5", "a=2", "a=x", "a=T", "a="],
        ["a=x", "a=nan", "a=7", 'a="_JSON [1]"'],
        ['a="1.0 2 3"', 'a="1 2 3"', 'a="1.0 2"'],
        [f'{CELL} pbc="T T F"', f'{CELL.replace("4", "7")} pbc="F T T"'],
        [f'{CELL} pbc="F F F"', 'Lattice="0 0 0 0 0 0 0 0 0" pbc="F F F"'],
        [f'{CELL} Origin="0. 0 0"', f'{CELL} Origin="1. 2 3"'],
        ['virial="1. 2 3 4 5 6 7 8 9"', 'virial="9. 8 7 6 5 4 3 2 1"'],
        ['stress="1. 6 5 6 2 4 5 4 3"', 'stress="1. 2 3 4 5 6 7 8 9"'],
        ["step=1 time=0.0 time_unit=ps", "step=5 time=0.5 time_unit=ps"],
        ["time=0.0 time_unit=fs", "time=0.5 time_unit=fs"],
        ["energy=0.0 energy-unit=Ha", "energy=1.0 energy-unit=Ha"],
        [f'Time={t}.0 pbc="T T T" {CELL} energy=1.0 virial="1"' for t in (0, 5)],
    ],
)
def test_frames_read_together_as_they_do_alone(comments):
    texts = [f"1\n{comment} {FORCES}\nH 1 2 {n} 4 5 6\n" for n, comment in enumerate(comments)]
    for pair in itertools.permutations(texts, 2):
        assert frames_of("".join(pair))[0] == [frames_of(text)[0][0] for text in pair]


def test_aligned_columns_have_the_bits_of_each_word():
    rng = np.random.default_rng(5)
    reals = rng.normal(size=(600, 3)) * 10.0 ** rng.integers(-9, 4, (600, 3))
    rows = [f"Cl {x:16.8f} {y:18.10f} {z:18.10f}\n" for x, y, z in reals]
    [frame], _ = frames_of("600\n\n" + "".join(rows))
    for place, axis in enumerate("xyz", 1):
        assert_identical(frame["atoms"][axis].tolist(), [float(row.split()[place]) for row in rows])


def test_nested_lists_keep_their_shape():
    Path("a.xyz").write_text('1\na=[[1, 2], [3, 4]] b=["x", "y z"] c=[[T,F],[F,T]]\nH 1 2 3\n')
    mrec.convert("a.xyz", "a.mrec")
    expected = {"a": np.array([[1, 2], [3, 4]]), "b": ["x", "y z"], "c": np.eye(2, dtype=bool)}
    assert_identical(ase.io.read("a.mrec").info, expected)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("vel-pos-1.xyz", {"x": [1], "vx": None}),
        ("w-vel-1.xyz", {"vx": [ATOMIC_VELOCITY], "x": None}),
        ("W-FRC-1.XYZ", {"fx": [HARTREE / BOHR], "x": None, "pe": -1.5 * HARTREE}),
    ],
)
def test_cp2k_files_are_told_apart_by_name(command, name, expected):
    Path(name).write_text(f"1\n{CP2K}\nO 1 2 3\n")
    printed = command("convert", name, "a.mrec", "--verify")
    assert ("by its name" in printed) == (expected["x"] is None)
    assert_values(mrec.open("a.mrec").frame, expected)


def test_a_topology_says_what_numbered_species_are(command):
    universe = mda.Universe("solvated.pdb")
    rows = "".join(f"7 {x} {y} {z}\n" for x, y, z in universe.atoms.positions)
    Path("a.xyz").write_text(f"79\nAtoms. Timestep: 0\n{rows}" * 2)
    assert "warning" not in command("convert", "a.xyz", "a.mrec", "-t", "solvated.pdb", "--verify")
    assert mrec.open("a.mrec").system["atoms"]["name"].tolist() == universe.atoms.names.tolist()
    assert ase.io.read("a.mrec").get_chemical_symbols() == universe.atoms.elements.tolist()


def test_lammps_times_need_a_unit_style():
    text = "1\n Atoms. Timestep: 5 Time: 5.000000\nC 1 2 3\n"
    (frame,), said = frames_of(text)
    assert frame.time is None and frame.meta["Time"] == 5 and "--lammps-units" in said
    assert_values(frames_of(text, lammps_units="real")[0][0], {"time": 0.005, "x": [1]})
    assert_values(frames_of(text, lammps_units="nano")[0][0], {"time": 5000, "x": [10]})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1\n\nOW 1 2 3\n", "elements are guessed"),
        ("1\n\n8 1 2 3\n", "kept as types"),
        ('1\nstress="1 2 0 0 1 0 0 0 1"\nH 1 2 3\n', "not symmetric"),
        (f"1\n{FORCES} energy=1 energy-unit=Ha\nH 1 2 3 4 5 6\n", "none for forces"),
        (f"1\n{IPI}\nH 1 2 3\n", "taken to be the bohr"),
    ],
)
def test_guesses_and_losses_are_announced(text, message):
    assert message in frames_of(text)[1]


def test_converted_units_are_not_converted_again(command):
    Path("a.xyz").write_text("1\nenergy=1 energy-unit=hartree\nH 1 2 3\n")
    command("convert", "a.xyz", "b.xyz")
    command("convert", "b.xyz", "b.mrec")
    assert ase.io.read("b.mrec").get_potential_energy() == pytest.approx(HARTREE)


WHOLE_FRAME = "2\n\nH 0.125 0.125 0.125\nH 1.125 1.125 1.125\n"


@pytest.mark.parametrize(
    ("rest", "message"),
    [
        ("3\n", "cut short"),
        ("3\n\nH 0 0 1\n", "cut short"),
        ("1\n\nH 0 0", "cut short"),
        (WHOLE_FRAME[:-3], "cut short"),
        ("3\n\nH 0 0 1\n" + WHOLE_FRAME, "line 5: it announces 3 atoms, but the next frame begins"),
        ("900\n\nH 0 0 1\n" + WHOLE_FRAME, "line 5: it announces 900 atoms"),
        ("H 0 0 1\n" + WHOLE_FRAME, "line 5: 'H 0 0 1' is not a number of atoms"),
        ("-1\n\n", "line 5: '-1' is not a number of atoms"),
        ("2\n\nH 0 0 1\n\nH 0 0 2\n", "line 8: it has 0 of the 4 columns"),
        ("1\nProperties=pos:R:3:n:I:1\n0 0 1 2.5\n", "line 7: '2.5' is not a whole number"),
        ("1\n\nH 0 1,5 1\n", "line 7: '1,5' is not a number"),
        ('1\nLattice="1 0 0 0 1 0"\nH 0 0 1\n', "line 6: Lattice"),
        ('1\nlattice="1 0 0 0 1 0 0 0 1\nH 0 0 1\n', "line 6: lattice"),
        ("1\nProperties=species:S:1:pos:R\nH 0 0 1\n", "line 6: Properties"),
        ("1\nProperties=pos:R:3:a:R:9999999999\n0 0 1\n", "more than 100,000 columns"),
        ("1\nenergy=1 energy-unit=eV/atom\nH 0 0 1\n", "'eV/atom' is not a known unit of energy"),
        ("99999999999999\n\nH 0 0 1\n", "past the limit rows"),
    ],
)
def test_a_cut_file_is_told_from_a_wrong_one(command, rest, message):
    Path("a.xyz").write_text(WHOLE_FRAME + rest)
    error = command.fails("convert", "a.xyz", "a.mrec")
    assert message in error
    assert ("cut short" in error) == ("-n :1" in error) == (message == "cut short")


def test_a_compressed_file_keeps_the_frames_before_its_cut(command):
    Path("a.xyz.gz").write_bytes(gzip.compress(Path("copper.xyz").read_bytes() * 3)[:-300])
    advice = command.fails("convert", "a.xyz.gz", "a.mrec").rpartition("-n ")[2]
    command("convert", "a.xyz.gz", "a.mrec", "-n", advice)
    assert len(mrec.open("a.mrec").trajectory) == int(advice[1:]) > 80


def test_a_small_cut_archive_names_its_whole_frames(command):
    Path("a.xyz.gz").write_bytes(gzip.compress(b"1\n\nH 1.5 2.5 3.5\n" * 3, 0)[:-12])
    assert "-n :2" in command.fails("convert", "a.xyz.gz", "a.mrec")


def test_damaged_text_is_read_or_refused_in_our_own_words():
    rng = random.Random(3)
    samples = [path.read_text() for path in sorted(INPUTS.glob("*/*xyz"))]
    samples.append(f'1\n{CELL} a="_JSON [1]" Properties=Z:I:1:pos:R:3:move_mask:L:1\n8 0 0 1 T\n')
    pieces = [*"\"'[]{}=:\\ \n\0,-.9eTé²", "1e999", "9" * 30, "nan", "VEC1", "[" * 3000, "S", "Z"]
    read = 0
    for _ in range(600):
        text = rng.choice(samples) * rng.randint(1, 2)
        for _ in range(rng.randint(1, 3)):
            at = rng.randrange(len(text) + 1)
            text = text[:at] + rng.choice(["", *pieces]) + text[at + rng.choice([0, 1, 1, 9]) :]
        try:
            read += len(frames_of(text)[0])
        except mrec.MolRecError as error:
            assert "Error" not in str(error).replace("EOFError", ""), text
    assert read > 200


def test_a_gpumd_stress_is_minus_its_pressure():
    text = "".join(
        f'1\nTime={p}.0 pbc="T T T" {CELL} energy=1.0 virial="1 0 0 0 1 0 0 0 1" '
        f'stress="{p}.0 0 0 0 {p} 0 0 0 {p}" Properties=species:S:1:pos:R:3\nH 1 2 3\n'
        for p in range(3)
    )
    frames, said = frames_of(text)
    assert [frame.meta["stress"][0] for frame in frames] == [0, -1, -2] and not said
    assert [frame.time for frame in frames] == [0, 0.001, 0.002]


def test_columns_without_a_name_are_kept(command):
    Path("a.xyz").write_text("1\n\nH 1 2 3 0.5 7\n" * 3)
    Path("b.xyz").write_text("2\n\nH 1 2 3 core\nH 1 2 4\n" * 3)
    for name, expected in (("a", [[0.5, 7]]), ("b", ["core", ""])):
        assert "warning" not in command("convert", f"{name}.xyz", f"{name}.mrec", "--verify")
        assert ase.io.read(f"{name}.mrec").arrays["unnamed_columns"].tolist() == expected
