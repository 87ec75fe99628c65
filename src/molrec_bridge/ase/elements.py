"""Elements, guessed from masses and names where a record has none."""

from __future__ import annotations

import itertools
import re
from typing import Any

import numpy as np
from ase.data import atomic_masses, atomic_numbers, chemical_symbols

from molrec_bridge.errors import Notices
from molrec_bridge.model import Array, Frame
from molrec_bridge.model.frame import columns_of, guessed_columns

SYMBOLS = np.array(chemical_symbols, object)

_ORGANIC = frozenset("HCNOSPFIBK")
# These spell an element, and yet name carbons, hydrogens, nitrogens and so on in proteins.
_PROTEIN_NAMES = frozenset({"CA", "CD", "CE", "HG", "HE", "HO", "NE", "NH", "OG", "SG"})
# Without a mass, these capitals are safe to read as two letters in a molecule.
_UNAMBIGUOUS = frozenset({"CL", "BR", "FE", "ZN", "MG", "MN", "CU", "LI", "AL", "SI", "AR", "AU"})
_ION_NAMES = {
    "SOD": "Na",
    "POT": "K",
    "CLA": "Cl",
    "CAL": "Ca",
    "LIT": "Li",
    "CES": "Cs",
    "RUB": "Rb",
    "BAR": "Ba",
}
_VIRTUAL_SITE = re.compile(r"MW|LP|EP|DUM|MCH|MNH|M\d*$|OM$", re.IGNORECASE)
# What a heavy atom's mass may differ by: united hydrogens, mass moved to hydrogens, a Drude shell.
_MASS_OFFSETS = np.array(
    [0, -0.4, *(n * h for n in range(1, 5) for h in (1.008, -2.016, -3.024, -2.992))]
)


def atomic_numbers_of(frame: Frame, where: str, notices: Notices) -> Array:
    """Columns that the source itself only guessed are not believed."""
    columns, count, guessed = columns_of(frame), frame["atoms"].count, guessed_columns(frame)
    if "element" in columns and "element" not in guessed:
        found = map(atomic_numbers.get, columns["element"].tolist(), itertools.repeat(-1))
        numbers = np.fromiter(found, np.int64, len(columns["element"]))
    else:
        numbers = np.full(count, -1)
    if "atomic_number" in columns:
        given = np.ma.filled(columns["atomic_number"], 0).astype(int)
        numbers = np.where((numbers < 0) & (given > 0) & (given < len(SYMBOLS)), given, numbers)
    (unknown,) = (numbers < 0).nonzero()
    if not len(unknown):
        return numbers
    if "bead_type" in columns:
        beads = np.ma.filled(columns["bead_type"], "")[unknown] != ""
        numbers[unknown[beads]] = 0
        unknown = unknown[~beads]

    def facts(name: str, default: str | float) -> list[Any]:
        if name not in columns or name in guessed:
            return [default] * len(unknown)
        return list(np.ma.filled(columns[name], default)[unknown].tolist())

    candidates = zip(facts("name", ""), facts("element", ""), facts("type", ""), strict=True)
    names = [str(name or element or kind) for name, element, kind in candidates]
    masses = [mass if mass == mass else None for mass in facts("mass", np.nan)]
    cases = list(zip(names, masses, map(str, facts("res_name", "")), strict=True))
    answers = {case: atomic_numbers[guess_symbol(*case)] for case in set(cases)}
    numbers[unknown] = [answers[case] for case in cases]
    if len(unknown):
        dummies = int((numbers[unknown] == 0).sum())
        rest = f", and {dummies} that match no element become dummy atoms (X)" if dummies else ""
        notices.assumed(
            f"{where} gives no element for {len(unknown)} atoms; "
            f"they are guessed from masses and names{rest}",
            kind="elements",
        )
    return numbers


def standard_masses(symbols: Array) -> Array:
    """ASE's mass for each symbol. What is no element weighs as its dummy atom does."""
    masses: Array = atomic_masses[[atomic_numbers.get(symbol, 0) for symbol in symbols.tolist()]]
    return masses


def guess_symbol(name: str, mass: float | None, residue: str) -> str:
    """The element that a name and a mass agree on, or X."""
    letters = re.sub(r"^\d+", "", name.strip())
    word = re.split("[^A-Za-z]", letters, maxsplit=1)[0]
    one, two = word[:1].upper(), word[:2].capitalize()
    pair = two if len(two) == 2 and two in atomic_numbers else None
    if mass is None:
        return _from_name(letters, word, pair, residue.strip())
    if mass < 0.5:
        return "X"
    if pair and abs(mass - atomic_masses[atomic_numbers[pair]]) < 0.03:
        return pair
    ion = _ION_NAMES.get(word.upper())
    if ion and abs(mass - atomic_masses[atomic_numbers[ion]]) < 0.03:
        return ion
    if one in ("H", "D", "T") and mass < 4.1:
        return "H"
    if (
        one in _ORGANIC
        and np.abs(mass - atomic_masses[atomic_numbers[one]] - _MASS_OFFSETS).min() < 0.08
    ):
        return one
    nearest = int(np.abs(atomic_masses[1:95] - mass).argmin()) + 1
    # Coarse-grained beads weigh multiples of 9 or 18, some of which are close to an element.
    is_bead_mass = mass % 9 == 0
    if abs(mass - atomic_masses[nearest]) < 1e-3 * mass and not is_bead_mass:
        return str(chemical_symbols[nearest])
    if pair and abs(mass - atomic_masses[atomic_numbers[pair]]) < 1 and not is_bead_mass:
        return pair
    return "X"


def _from_name(letters: str, word: str, pair: str | None, residue: str) -> str:
    stands_alone = re.sub(r"[^A-Z]", "", residue.upper()) == word.upper()
    if stands_alone and word.upper() in _ION_NAMES:
        return _ION_NAMES[word.upper()]
    if _VIRTUAL_SITE.match(letters):
        return "X"
    if pair and len(word) == 2:
        is_plain_symbol = not residue and word.upper() not in _PROTEIN_NAMES
        if word == pair or stands_alone or is_plain_symbol or word.upper() in _UNAMBIGUOUS:
            return pair
    if re.fullmatch(r"BB|SC\d", letters):  # Martini's backbone and side-chain beads
        return "X"
    first = "H" if word == "D" else word[:1].upper()
    return first if first in _ORGANIC or (len(word) == 1 and first in atomic_numbers) else "X"
