"""Small training sets with every oddity, and what `gather` must give for a list of `Atoms`."""

import numpy as np
from ase import Atoms
from ase.calculators.singlepoint import SinglePointCalculator
from ase.constraints import FixAtoms, FixedPlane
from ase.stress import full_3x3_to_voigt_6_stress

LABELS = ["numbers", "positions", "cell", "pbc", "energy", "forces", "stress"]
#: The reader that a forked worker finds open.
INHERITED = []


def load(frames, indices):
    """What a worker of a data loader does."""
    frames = INHERITED[0] if frames is None else frames
    return frames.gather(indices, LABELS), frames[indices].values("energy")


def structure(rng, count=None):
    """Some atoms in a cell, with energy, forces and stress."""
    count = int(rng.integers(1, 9)) if count is None else count
    cell = np.diag(rng.uniform(4, 9, 3)) + rng.uniform(-1, 1, (3, 3))
    numbers = rng.choice([1, 8, 29, 79], count)
    atoms = Atoms(numbers, rng.uniform(0, 5, (count, 3)), cell=cell, pbc=True)
    forces, stress = rng.normal(size=(count, 3)), rng.normal(size=6)
    atoms.calc = SinglePointCalculator(atoms, energy=rng.normal(), forces=forces, stress=stress)
    return atoms


def plain_set(length, seed=0, count=None):
    rng = np.random.default_rng(seed)
    return [structure(rng, count) for _ in range(length)]


def varied_set(length, seed=0, numbers=None):
    """Labels that come and go, slabs, molecules, constraints, and keys that change type."""
    rng = np.random.default_rng(seed)
    images = []
    for index in range(length):
        atoms = structure(rng, None if numbers is None else len(numbers))
        results = {key: value for key, value in atoms.calc.results.items() if rng.random() < 0.8}
        atoms.numbers[:] = atoms.numbers if numbers is None else numbers
        shape = rng.integers(5)
        if shape == 0:
            atoms.cell, atoms.pbc = np.zeros((3, 3)), False
        elif shape == 1:
            atoms.cell[2], atoms.pbc = 0, (True, True, False)
        if "stress" in results and rng.random() < 0.3:
            results["stress"] = np.diag(results["stress"][:3])
        if rng.random() < 0.3:
            results["magmom"] = float(rng.integers(3))
        if rng.random() < 0.5:
            atoms.set_momenta(rng.normal(size=(len(atoms), 3)))
        if rng.random() < 0.3:
            atoms.set_tags(rng.integers(3, size=len(atoms)))
        if numbers is None and rng.random() < 0.3:
            atoms.set_masses(rng.uniform(1, 50, len(atoms)))
            atoms.set_initial_charges(rng.integers(-1, 2, len(atoms)))
        if numbers is None and rng.random() < 0.3:
            atoms.constraints = [FixAtoms([0]) if index % 3 else FixedPlane(0, (0, 0, 1))]
        atoms.info["config_type"] = str(rng.choice(["bulk", "slab", "dimer"]))
        if rng.random() < 0.6:
            atoms.info["generation"] = int(rng.integers(4))
        if rng.random() < 0.3:
            atoms.info["weight"] = [1, 0.5][index % 2]
        if rng.random() < 0.3:
            atoms.info["converged"] = bool(index % 2)
        if rng.random() < 0.5:
            atoms.info["virial"] = rng.normal(size=(3, 3))
        atoms.calc = SinglePointCalculator(atoms, **results) if results else None
        images.append(atoms)
    return images


def rows_of(atoms, name):
    """The rows that some atoms add to a batch, or None."""
    results = atoms.calc.results if atoms.calc else {}
    if name in ("cell", "pbc"):
        return np.array([getattr(atoms, name)[:]])
    if name == "stress" and np.shape(results.get(name)) == (3, 3):
        return np.array([full_3x3_to_voigt_6_stress(results[name])])
    if name in results:
        return results[name] if name in ("forces", "energies") else np.array([results[name]])
    if name in atoms.arrays or name == "masses":
        return atoms.get_masses() if name == "masses" else atoms.arrays[name]
    return np.array([atoms.info[name]]) if name in atoms.info else None


def names_in(images):
    names = {"cell", "pbc", "masses"}
    for atoms in images:
        names |= {*atoms.arrays, *atoms.info, *(atoms.calc.results if atoms.calc else ())}
    return sorted(name for name in names if not name.startswith("mrec_"))


def assert_gathered(got, images, names):
    assert set(got) == {*names, "natoms"}
    assert got["natoms"].tolist() == [len(atoms) for atoms in images]
    for name in names:
        is_per_frame, done = len(got[name]) == len(images), 0
        for atoms in images:
            expected = rows_of(atoms, name)
            count = (1 if is_per_frame else len(atoms)) if expected is None else len(expected)
            rows = got[name][done : done + count]
            done += count
            if expected is None:
                assert np.ma.getmaskarray(rows).all(), name
                assert all(value is None or value != value for value in rows.data.flat), name
            else:
                assert not np.ma.is_masked(rows), name
                assert rows.shape == expected.shape, name
                np.testing.assert_array_equal(np.asarray(rows), expected, name)
        assert done == len(got[name]), name
