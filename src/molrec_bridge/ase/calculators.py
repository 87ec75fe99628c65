"""What a calculator knows, taken without making it calculate or forget."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Hashable, Mapping
from typing import Any

from ase import Atoms
from ase.calculators.calculator import BaseCalculator, all_changes
from ase.calculators.singlepoint import SinglePointCalculator, SinglePointDFTCalculator

from molrec_bridge.ase.internals import TAGGED, blank_maker
from molrec_bridge.errors import InputError, Notices
from molrec_bridge.model.tagged import PLAIN, dump_json

#: The name of a calculator that has none.
UNNAMED = "unknown"

_STATE_ARRAYS = [name for name in all_changes if name not in ("cell", "pbc")]
_ELECTRONIC = ("eFermi", "bz_kpts", "ibz_kpts", "bz2ibz", "kpts")
_METHOD_TYPES = {
    "classical": "emt eam lennardjones lj morsepotential tip3p tip4p tersoff lammps lammpslib "
    "lammpsrun gulp amber gromacs kim acn",
    "ml": "mace macecalculator nequip nequipcalculator chgnet chgnetcalculator dp deepmd",
    "electronic_structure": "vasp gpaw aims castep espresso abinit cp2k siesta nwchem gaussian "
    "orca psi4 qchem turbomole octopus elk exciting onetep openmx dftb mopac crystal qbox",
}

_new_calculator = blank_maker(SinglePointCalculator(Atoms()), but=("atoms", "results"))
_new_dft_calculator = blank_maker(SinglePointDFTCalculator(Atoms()), but=("atoms", "results"))


def current_results(atoms: Atoms, calculator: BaseCalculator) -> Mapping[str, object]:
    """The raw results, unless they are for another state of the atoms."""
    results: Mapping[str, object] | None = getattr(calculator, "results", None)
    if not results:
        return {}
    if _has_same_bits(atoms, getattr(calculator, "atoms", None)):
        return results
    is_current = hasattr(calculator, "check_state") and not calculator.check_state(atoms)
    return results if is_current else {}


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


def name_of(calculator: BaseCalculator) -> str:
    return str(getattr(calculator, "name", None) or type(calculator).__name__.lower())


def packed_parameters(calculator: BaseCalculator, notices: Notices) -> str:
    parameters = getattr(calculator, "parameters", None)
    if not parameters or not isinstance(parameters, Mapping):
        return ""
    kept = {}
    for key, value in parameters.items():
        if isinstance(value, os.PathLike):
            value = os.fspath(value)
        try:
            try:
                kept[str(key)] = TAGGED.encode(value)
            except InputError:
                if not hasattr(value, "todict"):
                    raise
                kept[str(key)] = TAGGED.encode(value.todict())
        except InputError as error:
            notices.lost(f"the calculator's parameter {key!r} is not stored: it holds {error}")
    return dump_json(list(kept.items()))


def packed_electronic(calculator: BaseCalculator) -> str:
    """The Fermi level, k-points, eigenvalues and occupations, which sit outside `results`."""
    if not isinstance(calculator, SinglePointDFTCalculator):
        return ""
    return TAGGED.dumps({name: getattr(calculator, name, None) for name in _ELECTRONIC})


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


def method_document(calculator: BaseCalculator, parameters: str) -> dict[str, Any] | None:
    """A summary for the `method` section. The exact parameters are with each frame."""
    name = name_of(calculator)
    if name == SinglePointCalculator.name:
        return None
    kind = next((k for k, names in _METHOD_TYPES.items() if name.lower() in names.split()), "ase")
    document = {"type": kind, "description": f"ASE calculator {name}", "engine": {"name": name}}
    if parameters and len(parameters) < 1 << 16:
        document["parameters"] = plain_json(dict(TAGGED.loads(parameters)))
    return document


def plain_json(values: Mapping[str, Any]) -> dict[str, Any]:
    """The values that a document can show as they are, with arrays and tuples as lists."""
    shown = {}
    for key, value in values.items():
        value = value.tolist() if hasattr(value, "tolist") else value
        with contextlib.suppress(InputError):
            shown[str(key)] = PLAIN.encode(list(value) if isinstance(value, tuple) else value)
    return shown
