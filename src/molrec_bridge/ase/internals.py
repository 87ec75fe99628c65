"""All that this package knows of ASE beyond its documented interface.

- Constraints and space groups are stored with their attributes, because `todict()` leaves out
  state, such as the lengths that `FixBondLengths` holds.
- `Atoms` and calculators are made without their constructors, and a calculator's results are
  taken from its attributes, so that it neither calculates nor forgets.
- Selections are parsed by the parser inside `ase.db`.

The one exception is `_ase_plugin`, which runs before this package may be imported.
"""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Hashable, Mapping
from typing import Any, TypeVar

import ase.constraints
import numpy as np
from ase import Atoms
from ase.calculators.calculator import BaseCalculator, all_changes
from ase.calculators.singlepoint import (
    SinglePointCalculator,
    SinglePointDFTCalculator,
    SinglePointKPoint,
)
from ase.cell import Cell
from ase.constraints import FixConstraint
from ase.db.core import ops as ops
from ase.db.core import parse_selection as parse_selection
from ase.db.core import reserved_keys as reserved_keys
from ase.spacegroup import Spacegroup

from molrec_bridge.errors import FormatError, InputError, Notices
from molrec_bridge.model import Array
from molrec_bridge.model.frame import same_value
from molrec_bridge.model.tagged import Tag, TaggedJson, dump_json

Thing = TypeVar("Thing")

_STATE_ARRAYS = [name for name in all_changes if name not in ("cell", "pbc")]
# Of a position, relative to the size of the system, by going to fractions of the cell and back.
_ROUNDING = 1e-13
_ELECTRONIC = ("eFermi", "bz_kpts", "ibz_kpts", "bz2ibz", "kpts")

CONSTRAINT_NAMES = (
    *("ExternalForce", "FixAtoms", "FixBondLengths", "FixCartesian", "FixCom", "FixInternals"),
    *("FixCartesianParametricRelations", "FixLinearTriatomic", "FixParametricRelations"),
    *("FixScaled", "FixScaledParametricRelations", "FixSubsetCom", "FixSymmetry", "FixedLine"),
    *("FixedMode", "FixedPlane", "Hookean", "MirrorForce", "MirrorTorque"),
)
#: Stands, in a list of constraints, for the `FixAtoms` that the `free` column describes.
FROM_FREE = "free"


def _with_state(thing: Thing, state: dict[str, Any]) -> Thing:
    for name, value in state.items():
        if not name.startswith("__") and not callable(getattr(type(thing), name, None)):
            vars(thing)[name] = value
    return thing


def _blank_maker(blank: Thing, but: tuple[str, ...]) -> Callable[[], Thing]:
    """A maker of independent copies of `blank`, whose caller sets the attributes `but`.

    ASE's constructors check and copy their arguments, which would be half the time of reading.
    """
    kind, state = type(blank), dict(vars(blank))
    copiers: list[tuple[str, Callable[[], Any]]] = []
    for name, value in state.items():
        if name in but or isinstance(value, str | float | int | None) or callable(value):
            continue
        if isinstance(value, Cell):
            copiers.append((name, _blank_maker(value, ())))
        elif type(value) in (np.ndarray, list, dict):
            copiers.append((name, value.copy))
        elif isinstance(value, dict) and not value:
            copiers.append((name, type(value)))
        else:
            copiers.append((name, functools.partial(copy.deepcopy, value)))
    # A calculator keeps one of its own bound methods as an attribute.
    methods = [(n, v.__func__) for n, v in state.items() if getattr(v, "__self__", None) is blank]

    def make() -> Thing:
        made = object.__new__(kind)
        made.__dict__ = own = state.copy()
        for name, copier in copiers:
            own[name] = copier()
        for name, function in methods:
            own[name] = function.__get__(made)
        return made

    return make


new_atoms = _blank_maker(Atoms(), but=("arrays",))
_new_calculator = _blank_maker(SinglePointCalculator(Atoms()), but=("atoms", "results"))
_new_dft_calculator = _blank_maker(SinglePointDFTCalculator(Atoms()), but=("atoms", "results"))


def single_point(
    atoms: Atoms,
    name: str | None,
    results: dict[Hashable, object],
    parameters: str | None,
    electronic: str | None,
) -> SinglePointCalculator:
    """`atoms` becomes the calculator's own record of the state that the results are for."""
    calculator = (_new_dft_calculator if electronic else _new_calculator)()
    # The constructor would also refuse keys that ASE does not know, and retype the rest.
    calculator.atoms, calculator.results = atoms, results
    if name is not None:
        calculator.name = name
    if parameters:
        calculator.parameters.update(TAGGED.loads(parameters))
    if electronic:
        values = TAGGED.loads(electronic)
        for attribute in _ELECTRONIC:
            setattr(calculator, attribute, values[attribute])
    return calculator


def current_results(atoms: Atoms, calculator: BaseCalculator) -> Mapping[str, object]:
    """The raw results that hold for the atoms as they are now, wrapped or not."""
    results: Mapping[str, object] | None = getattr(calculator, "results", None)
    if not results:
        return {}
    if _has_same_bits(atoms, getattr(calculator, "atoms", None)):
        return results
    if not hasattr(calculator, "check_state"):
        return {}
    changes = calculator.check_state(atoms)
    if not changes:
        return results
    shifts = _cell_shifts(atoms, calculator.atoms) if list(changes) == ["positions"] else None
    if shifts is None:
        return {}
    return {k: v for k, v in results.items() if not (k == "dipole" and shifts.any())}


def _cell_shifts(atoms: Atoms, known: Atoms) -> Array | None:
    """The whole periods by which each atom has moved, as in `wrap()`. None for any other move."""
    cell, moves = atoms.cell.array, atoms.positions - known.positions
    shifts: Array = np.rint(moves @ np.linalg.pinv(cell)) * atoms.pbc
    size = np.abs(cell).max() + np.abs(known.positions).max(initial=0)
    return shifts if (np.abs(moves - shifts @ cell) <= _ROUNDING * size).all() else None


def _has_same_bits(atoms: Atoms, known: Atoms | None) -> bool:
    """The usual case, at a twentieth of the cost of `check_state`."""
    if known is None or known is atoms or not hasattr(known, "arrays"):
        return False
    now, then = atoms.arrays, known.arrays
    for name in _STATE_ARRAYS:
        if name in now:
            if name not in then or now[name].tobytes() != then[name].tobytes():
                return False
        elif name in then:
            return False
    same_cell: bool = atoms.cell.array.tobytes() == known.cell.array.tobytes()
    return same_cell and bool(atoms.pbc.tobytes() == known.pbc.tobytes())


def packed_electronic(calculator: BaseCalculator) -> str:
    """The Fermi level, k-points, eigenvalues and occupations, which sit outside `results`."""
    if not isinstance(calculator, SinglePointDFTCalculator):
        return ""
    return TAGGED.dumps({name: getattr(calculator, name, None) for name in _ELECTRONIC})


_tabulated_group = functools.lru_cache(maxsize=512)(Spacegroup)


def _group_parts(group: Spacegroup) -> list[Any]:
    """A CIF file can give a group operations of its own."""
    state, usual = vars(group), vars(_tabulated_group(group.no, group.setting))
    changes = {k: v for k, v in state.items() if k not in usual or not same_value(v, usual[k])}
    return [int(group.no), int(group.setting), changes]


def _build_group(parts: list[Any]) -> Spacegroup:
    return _with_state(copy.deepcopy(_tabulated_group(int(parts[0]), int(parts[1]))), parts[2])


def _atoms_parts(atoms: Atoms) -> list[Any]:
    constraints = [_constraint_parts(constraint) for constraint in atoms.constraints]
    box = atoms.cell.array, atoms.pbc, atoms.get_celldisp()
    return [atoms.arrays, *box, atoms.info, constraints]


def _build_atoms(parts: list[Any]) -> Atoms:
    arrays, cell, pbc, celldisp, info, constraints = parts
    atoms = Atoms(numbers=arrays["numbers"], cell=cell, pbc=pbc, celldisp=celldisp, info=info)
    atoms.arrays.update(arrays)
    atoms.constraints = [_build_constraint(constraint) for constraint in constraints]
    return atoms


TAGGED = TaggedJson(
    {
        "Spacegroup": Tag(Spacegroup, _group_parts, _build_group),
        "Cell": Tag(Cell, lambda cell: cell.array, Cell),
        "Atoms": Tag(Atoms, _atoms_parts, _build_atoms),
        "KPoint": Tag(
            SinglePointKPoint,
            lambda k: [k.weight, k.s, k.k, k.eps_n, k.f_n],
            lambda parts: SinglePointKPoint(*parts),
        ),
    }
)


def _constraint_parts(constraint: FixConstraint) -> dict[str, Any]:
    name = type(constraint).__name__
    if name not in CONSTRAINT_NAMES or type(constraint) is not getattr(ase.constraints, name):
        raise InputError(f"a constraint of type {name}, which is not one of ASE's own")
    # FixInternals rebuilds its working objects from its arguments. FixSymmetry is all state:
    # its constructor would symmetrise the atoms again, and needs spglib.
    arguments = None if name == "FixSymmetry" else constraint.todict()["kwargs"]
    state = {} if name == "FixInternals" else dict(vars(constraint))
    return {"name": name, "kwargs": arguments, "state": state}


def _build_constraint(parts: dict[str, Any]) -> FixConstraint:
    if parts["name"] not in CONSTRAINT_NAMES:
        raise ValueError(f"{parts['name']!r} is not a constraint")
    kind = getattr(ase.constraints, parts["name"])
    blank = kind.__new__(kind) if parts["kwargs"] is None else kind(**parts["kwargs"])
    return _with_state(blank, parts["state"])


def pack_constraints(
    constraints: list[FixConstraint], count: int, notices: Notices
) -> tuple[Array | None, str]:
    """The `free` column, and the list as text; no text where the column says it all."""
    fixed = [c for c in constraints if type(c) is ase.constraints.FixAtoms]
    free, described = None, None
    if fixed and all(((-count <= c.index) & (c.index < count)).all() for c in fixed):
        free = np.ones(count, bool)
        for constraint in fixed:
            free[constraint.index] = False
        if len(fixed) == 1 and same_value(fixed[0].index, np.flatnonzero(~free)):
            described = fixed[0]
    if constraints == [described]:
        return free, ""
    listed = []
    for constraint in constraints:
        try:
            parts = FROM_FREE if constraint is described else _constraint_parts(constraint)
            listed.append(TAGGED.encode(parts))
        except InputError as error:
            notices.lost(f"a constraint is not stored: it is, or holds, {error}")
    return free, dump_json(listed)


@functools.lru_cache(maxsize=8)
def _parsed_constraints(text: str) -> list[FixConstraint]:
    try:
        return [p if p == FROM_FREE else _build_constraint(p) for p in TAGGED.loads(text)]
    except FormatError:
        raise
    except Exception as error:  # the constructors are given whatever the record holds
        raise FormatError(f"a stored constraint is malformed ({error!r:.200})") from None


def unpack_constraints(
    free: Array | None, text: str | None, keep_empty: bool
) -> list[FixConstraint]:
    listed = copy.deepcopy(_parsed_constraints(text)) if text else [FROM_FREE]
    fixed = None if free is None else np.flatnonzero(~np.ma.filled(free, True).astype(bool))
    if fixed is None or not (keep_empty or len(fixed)):
        return [constraint for constraint in listed if constraint != FROM_FREE]
    return [ase.constraints.FixAtoms(fixed) if c == FROM_FREE else c for c in listed]


def select_constraints(text: str, count: int, rows: Array) -> str:
    """The stored constraints as they apply to a selection of the atoms."""
    kept = []
    for constraint in copy.deepcopy(_parsed_constraints(text)):
        if constraint != FROM_FREE:
            try:
                constraint.index_shuffle(Atoms(numbers=np.zeros(count, int)), rows)
            except IndexError:  # ASE's way to say that none of its atoms is left
                continue
            except NotImplementedError:
                raise InputError(
                    f"cannot select atoms: ASE cannot renumber a {type(constraint).__name__}"
                ) from None
        kept.append(constraint if constraint == FROM_FREE else _constraint_parts(constraint))
    return TAGGED.dumps(kept)
