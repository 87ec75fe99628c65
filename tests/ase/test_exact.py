"""Every `Atoms` comes back with the same keys, types, dtypes, shapes and bits."""

import copy
import datetime
import warnings
from collections import OrderedDict
from pathlib import Path

import ase.collections
import ase.constraints as C
import ase.io
import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk, fcc111, molecule
from ase.calculators.emt import EMT
from ase.calculators.singlepoint import (
    SinglePointCalculator,
    SinglePointDFTCalculator,
    arrays_to_kpoints,
)
from ase.spacegroup import Spacegroup
from comparing import assert_same_atoms, assert_same_images
from generators import seeds

import molrec_bridge as mrec
from molrec_bridge.ase import to_atoms, to_frame
from molrec_bridge.ase.internals import CONSTRAINT_NAMES

TESTDATA = Path(ase.__file__).parent / "test" / "testdata"
NAMES = ["x", "mass", "type", "id", "forces", "energy", "pe", "stress", "E", "e", "a/b", "step"]
NAMES += ["time", "é", "", "ase_fields", "energies", "bonds", "type_name", "atomtypes", "temp"]
VALUES = [
    *(1, -(2**63), 2**70, 1.5, float("nan"), -float("nan"), -0.0, True, None, "", "007", 1 + 2j),
    *("\ud800", b"\xff", [1, (2, {3})], frozenset({"a"}), {"007": 1, 7: 2, (1, 2): None, "$": 0}),
    OrderedDict(b=1, a=[np.float32(2)]),
    datetime.datetime(2020, 1, 2, 3, 4, 5, 6, datetime.timezone(datetime.timedelta(hours=2))),
    *(datetime.date(2020, 1, 2), datetime.timedelta(1, 2, 3), np.datetime64("2020-01-02")),
    *(np.float32(0.1), np.float64(0.1), np.uint8(3), np.uint64(2**64 - 1), np.True_, np.str_("s")),
    *(np.arange(3), np.arange(3, dtype="f4"), np.eye(3), np.zeros((0, 2)), np.array(1.0)),
    *(np.array(["a", "bc"]), np.array([None, {}], object), np.arange(6.0), Spacegroup(225)),
]
DTYPES = ["f8", "f4", "f2", "g", "i1", "i8", "u8", "?", "c16", "U3", "S2", "O", ">i4", "M8[s]"]


def random_array(rng, count):
    dtype = DTYPES[rng.integers(len(DTYPES))]
    shape = (count, *[(), (), (3,), (2, 2)][rng.integers(4)])
    if rng.random() < 0.05:
        return np.ones(count, [("a", "i2"), ("b", "f4", 2)])
    return np.zeros(shape, dtype) if dtype == "g" else rng.integers(0, 90, shape).astype(dtype)


def random_atoms(rng, numbers):
    count = len(numbers)
    cell = rng.normal(size=(3, 3)) * (rng.random((3, 1)) < 0.8) * (rng.random() < 0.8)
    atoms = Atoms(numbers, rng.normal(size=(count, 3)), cell=cell, pbc=rng.random(3) < 0.5)
    optional = [
        lambda: atoms.set_masses(rng.random(count) * (rng.random(count) < 0.9)),
        lambda: atoms.set_momenta(rng.normal(size=(count, 3)) * (rng.random((count, 3)) < 0.9)),
        lambda: atoms.set_tags(rng.integers(0, 3, count)),
        lambda: atoms.set_initial_charges(np.zeros(count)),
        lambda: atoms.set_initial_magnetic_moments(
            rng.normal(size=(count, 3)[: rng.integers(1, 3)])
        ),
        lambda: atoms.set_celldisp(rng.normal(size=(3, 1)[: rng.integers(1, 3)])),
        lambda: atoms.set_constraint(C.FixAtoms(rng.permutation(count)[: count // 2])),
    ]
    for setter in optional:
        if rng.random() < 0.5:
            setter()
    for name in rng.choice(NAMES, 3).tolist():
        atoms.arrays[name] = random_array(rng, count)
    for name in [*rng.choice(NAMES, 4).tolist(), [1, True, (1, 2)][rng.integers(3)]]:
        atoms.info[name] = copy.deepcopy(VALUES[rng.integers(len(VALUES))])
    if rng.random() < 0.7:
        atoms.calc = SinglePointCalculator(atoms)
        standard = {
            "energy": [-1.5, np.float64(2), np.float32(3), 4][rng.integers(4)],
            "forces": rng.normal(size=(count, 3)).astype(rng.choice(["f4", "f8"])),
            "stress": rng.normal(size=[(6,), (3, 3)][rng.integers(2)]),
            "energies": rng.normal(size=count),
            "dipole": rng.normal(size=3),
            str(rng.choice(NAMES)): VALUES[rng.integers(len(VALUES))],
            str(rng.choice(NAMES)): random_array(rng, count),
        }
        atoms.calc.results = {key: value for key, value in standard.items() if rng.random() < 0.7}
    return atoms


@pytest.mark.parametrize("layout", ["auto", "ragged"])
@pytest.mark.parametrize("seed", seeds(range(12), 4))
def test_generated_sequences(tmp_path, seed, layout):
    rng = np.random.default_rng(seed)
    counts = rng.integers(0, 7, 12) if seed % 2 else [4] * 12
    images = [random_atoms(rng, rng.integers(0, 30 if seed % 2 else 1, n)) for n in counts]
    before = copy.deepcopy(images)
    ase.io.write(tmp_path / "a.mrec", iter(images), layout=layout)
    assert_same_images(images, before)
    assert_same_images(ase.io.read(tmp_path / "a.mrec", ":"), before)
    errors = mrec.validate(tmp_path / "a.mrec").errors
    # A result that is called forces may be of any shape here, and validate rightly says so.
    assert [error for error in errors if "it has forces for" not in error] == []


@pytest.mark.parametrize("seed", seeds(range(20), 5))
def test_generated_structures_alone_and_appended(tmp_path, seed):
    rng = np.random.default_rng(1000 + seed)
    images = [random_atoms(rng, rng.integers(0, 90, seed % 5)) for _ in range(3)]
    for count, atoms in enumerate(images, 1):
        assert_same_atoms(to_atoms(to_frame(atoms)), atoms)
        ase.io.write(tmp_path / "a.mrec", atoms, append=True)
        assert_same_images(ase.io.read(tmp_path / "a.mrec", ":"), images[:count])
        with mrec.open(tmp_path / "a.mrec") as record:
            assert (record.frame is None, record.trajectory is None) == (count > 1, count == 1)


@pytest.mark.parametrize("value", VALUES, ids=lambda value: type(value).__name__)
def test_each_info_value(value):
    atoms = Atoms("H", info={"key": value})
    assert_same_atoms(to_atoms(to_frame(atoms)), atoms)


def constraint_examples():
    jacobian, shift = np.eye(6)[:, :2], np.zeros(6)
    return [
        C.ExternalForce(0, 1, 0.5),
        C.FixAtoms([2, 0]),
        C.FixBondLengths([(0, 1)], bondlengths=[2.5]),
        C.FixCartesian([0, 1], (True, False, True)),
        C.FixCom(),
        C.FixSubsetCom([0, 1]),
        C.FixInternals(bonds=[[2.5, [0, 1]]], angles_deg=[[60.0, [0, 1, 2]]]),
        C.FixLinearTriatomic([(0, 1, 2)]),
        C.FixParametricRelations([0, 1], jacobian, shift),
        C.FixCartesianParametricRelations([0, 1], jacobian, shift),
        C.FixScaledParametricRelations([0, 1], jacobian, shift),
        C.FixScaled([1], (False, True, True)),
        C.FixSymmetry(bulk("Cu", cubic=True)),
        C.FixedLine([0], (1, 2, 3)),
        C.FixedMode(np.arange(12.0).reshape(4, 3)),
        C.FixedPlane([0, 3], (0.1, 0.7, 0.3)),
        C.Hookean(0, 1, 2.0, 1.5),
        C.Hookean(0, (1.0, 2.0, 3.0), 2.0, 1.5),
        C.Hookean(0, (0, 0, 1, -2.0), 2.0),
        C.MirrorForce(0, 1),
        C.MirrorTorque(0, 1, 2, 3),
    ]


def test_all_constraints(tmp_path):
    examples = constraint_examples()
    offered = {n for n, c in vars(C).items() if isinstance(c, type) and hasattr(c, "todict")}
    assert offered - {"Atoms", "FixConstraint", "IndexedConstraint"} <= set(CONSTRAINT_NAMES)
    assert {type(c).__name__ for c in examples} == set(CONSTRAINT_NAMES)
    images = [bulk("Cu", cubic=True) for _ in range(len(examples) + 1)]
    for atoms, constraints in zip(
        images, [*examples, [C.FixAtoms([1]), *examples[2:]]], strict=True
    ):
        atoms.set_constraint(constraints)
    ase.io.write(tmp_path / "a.mrec", images)
    assert_same_images(ase.io.read(tmp_path / "a.mrec", ":"), images)


def test_electronic_structure_and_method(tmp_path):
    atoms = bulk("Si")
    bands = np.arange(24.0).reshape(2, 3, 4)
    kpts = arrays_to_kpoints(bands, bands / 24, [0.5, 0.25, 0.25])
    atoms.calc = SinglePointDFTCalculator(atoms, 4.5, ibzkpts=np.eye(3), kpts=kpts, energy=-1.0)
    atoms.calc.name = "vasp"
    atoms.calc.parameters.update(encut=400, kpts=(2, 2, 2))
    ase.io.write(tmp_path / "a.mrec", atoms)
    back = ase.io.read(tmp_path / "a.mrec")
    assert_same_atoms(back, atoms)
    assert back.calc.get_eigenvalues(kpt=1, spin=1).tolist() == [16, 17, 18, 19]
    with mrec.open(tmp_path / "a.mrec") as record:
        assert record.method["type"] == "electronic_structure"
        assert record.method["engine"] == {"name": "vasp"}
        assert record.method["parameters"] == {"encut": 400, "kpts": [2, 2, 2]}


def test_forces_are_raw_and_stale_results_are_left_out(tmp_path):
    slab = fcc111("Cu", (2, 2, 2))
    slab.pbc = (True, True, False)
    slab.rattle(0.05, seed=1)
    slab.set_constraint(C.FixAtoms([0]))
    slab.calc = EMT()
    slab.get_forces()
    ase.io.write(tmp_path / "a.mrec", slab)
    assert np.abs(ase.io.read(tmp_path / "a.mrec").calc.results["forces"][0]).min() > 0
    slab.positions[1] += 0.1
    kept = dict(slab.calc.results)
    ase.io.write(tmp_path / "a.mrec", slab)
    assert ase.io.read(tmp_path / "a.mrec").calc.results == {}
    assert slab.calc.results.keys() == kept.keys()


def readable_samples(path):
    formats = {".out": "aims-output", ".data": "lammps-data"}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            return ase.io.read(path, ":", format=formats.get(path.suffix))
        except Exception:
            return []


def test_every_sample_that_ase_ships(tmp_path):
    samples = {p: readable_samples(p) for p in sorted(TESTDATA.rglob("*")) if p.is_file()}
    samples = {path: images for path, images in samples.items() if images}
    assert len(samples) >= 20
    for path, images in samples.items():
        try:
            ase.io.write(tmp_path / "a.mrec", images)
            assert_same_images(ase.io.read(tmp_path / "a.mrec", ":"), images)
        except Exception as error:
            error.add_note(path.name)
            raise


@pytest.mark.parametrize("name", ["g2", "s22", "dcdft"])
def test_collections(tmp_path, name):
    images = list(getattr(ase.collections, name))
    ase.io.write(tmp_path / "a.mrec.zip", images)
    assert_same_images(ase.io.read(tmp_path / "a.mrec.zip", ":"), images)


def test_what_cannot_be_stored_is_named_once(tmp_path):
    atoms = molecule("H2O")
    loop = []
    loop.append(loop)
    atoms.info = {"handle": object(), "kept": 1, "loop": loop}
    with pytest.warns(mrec.LossWarning) as caught:
        ase.io.write(tmp_path / "a.mrec", [atoms] * 3)
    assert [str(w.message).split()[0] for w in caught] == ["info['handle']", "info['loop']"]
    assert ase.io.read(tmp_path / "a.mrec").info == {"kept": 1}
    with pytest.raises(mrec.InputError, match="handle"):
        ase.io.write(tmp_path / "b.mrec", atoms, strict=True)
    assert not (tmp_path / "b.mrec").exists()
