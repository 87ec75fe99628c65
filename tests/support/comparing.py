"""Strict comparisons: keys, Python types, dtypes, shapes and bits."""

import struct

import numpy as np
from ase import Atoms
from ase.cell import Cell

from molrec_bridge.ase.internals import CONSTRAINT_NAMES

BY_ATTRIBUTES = {"Spacegroup", "SinglePointKPoint", *CONSTRAINT_NAMES}


def assert_identical(got, expected, where="value"):
    assert type(got) is type(expected), f"{where}: {type(got)} is not {type(expected)}"
    if isinstance(expected, np.ndarray | np.generic):
        assert (got.dtype, got.shape) == (expected.dtype, expected.shape), where
        if expected.dtype.kind in "OT" or np.ma.isMaskedArray(expected):
            assert_identical(got.tolist(), expected.tolist(), where)
        else:
            assert got.tobytes() == expected.tobytes(), f"{where}: {got} is not {expected}"
    elif isinstance(expected, dict):
        assert_identical(list(got), list(expected), f"keys of {where}")
        for key, value in expected.items():
            assert_identical(got[key], value, f"{where}[{key!r}]")
    elif isinstance(expected, list | tuple):
        assert len(got) == len(expected), f"{where}: {got} is not {expected}"
        for index, pair in enumerate(zip(got, expected, strict=True)):
            assert_identical(*pair, f"{where}[{index}]")
    elif isinstance(expected, float):
        assert struct.pack("d", got) == struct.pack("d", expected), f"{where}: {got} != {expected}"
    elif isinstance(expected, Atoms):
        assert_same_atoms(got, expected)
    elif isinstance(expected, Cell):
        assert_identical(got.array, expected.array, where)
    elif type(expected).__name__ == "FixInternals":
        assert_identical(got.todict(), expected.todict(), where)
    elif type(expected).__name__ in BY_ATTRIBUTES:
        assert_identical(
            dict(sorted(vars(got).items())), dict(sorted(vars(expected).items())), where
        )
    else:
        assert got == expected, f"{where}: {got!r} is not {expected!r}"


def assert_same_atoms(got, expected):
    for name in ("arrays", "info", "cell", "pbc", "constraints"):
        assert_identical(getattr(got, name), getattr(expected, name), name)
    assert_identical(got.get_celldisp(), expected.get_celldisp(), "celldisp")
    assert (got.calc is None) == (expected.calc is None)
    if expected.calc is None:
        return
    is_current = not expected.calc.check_state(expected)
    assert_identical(got.calc.results, dict(expected.calc.results) if is_current else {}, "results")
    assert got.calc.name == expected.calc.name
    assert_identical(dict(got.calc.parameters), dict(expected.calc.parameters), "parameters")
    for name in ("eFermi", "bz_kpts", "ibz_kpts", "bz2ibz", "kpts") if is_current else ():
        assert_identical(getattr(got.calc, name, None), getattr(expected.calc, name, None), name)


def assert_same_images(got, expected):
    assert len(got) == len(expected)
    for pair in zip(got, expected, strict=True):
        assert_same_atoms(*pair)


def assert_same_topology(got, expected):
    """Through the raw topology, since the public accessors sort relations and drop duplicates."""
    ours, theirs = got._topology, expected._topology
    assert ours.tt.size == theirs.tt.size
    assert ours.tt._AR.tolist() == theirs.tt._AR.tolist()
    assert ours.tt._RS.tolist() == theirs.tt._RS.tolist()
    assert {a.attrname for a in ours.attrs} == {a.attrname for a in theirs.attrs}
    for name in {a.attrname for a in theirs.attrs}:
        held, wanted = getattr(ours, name), getattr(theirs, name)
        assert type(held) is type(wanted), name
        if hasattr(wanted, "order"):
            assert held.values == wanted.values, name
            assert_identical(list(held.types), list(wanted.types), f"types of {name}")
            assert_identical(list(held.order), list(wanted.order), f"order of {name}")
            assert list(held._guessed) == list(wanted._guessed), name
        elif hasattr(wanted, "values"):
            assert_identical(held.values, wanted.values, name)
            assert held.is_guessed == wanted.is_guessed, name


def assert_same_timestep(got, expected):
    for name in ("positions", "velocities", "forces"):
        assert getattr(got, f"has_{name}") == getattr(expected, f"has_{name}"), name
        if getattr(expected, f"has_{name}"):
            assert_identical(getattr(got, name), getattr(expected, name), name)
    assert_identical(got.dimensions, expected.dimensions, "dimensions")
    assert got.time == expected.time, (got.time, expected.time)
    assert got.dt == expected.dt, (got.dt, expected.dt)
    for key, value in expected.data.items():
        assert_identical(got.data[key], value, f"ts.data[{key!r}]")
    assert got.data.keys() - expected.data.keys() <= {"time"}


def assert_same_universe(got, expected):
    assert_same_topology(got, expected)
    frames = getattr(expected, "trajectory", [])
    assert len(got.trajectory) == len(frames)
    for number, ts in enumerate(frames if len(frames) != 1 else [frames.ts]):
        assert_same_timestep(got.trajectory[number], ts)
