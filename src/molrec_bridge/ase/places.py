"""The three dicts of an `Atoms`, with the names that their keys may not take in a record."""

from __future__ import annotations

from ase.calculators.calculator import all_properties

from molrec_bridge.adapter.field_list import Place
from molrec_bridge.ase import fields
from molrec_bridge.ase.objects import TAGGED
from molrec_bridge.model.conventions import IDENTITY_COLUMNS

_CONVENTIONAL_KEYS = {name for f in fields.FIELDS if f.is_per_step for name in f.names}
_CONVENTIONAL_COLUMNS = {name for f in fields.FIELDS if not f.is_per_step for name in f.names}
_TAKEN_COLUMNS = IDENTITY_COLUMNS | _CONVENTIONAL_COLUMNS | {"positions", "momenta", "numbers"}
# Kept for the calculator, so that a name means one thing on every frame.
_RESULT_NAMES = frozenset(all_properties) - {"energy", "forces"}

ARRAYS = Place("arrays", "ase_arrays", TAGGED, taken_columns=_TAKEN_COLUMNS | _RESULT_NAMES)
INFO = Place(
    "info",
    "ase_info",
    TAGGED,
    taken_keys=_RESULT_NAMES.union(_CONVENTIONAL_KEYS, fields.INFO),
    taken_columns=_TAKEN_COLUMNS,
)
RESULTS = Place(
    "results",
    "ase_results",
    TAGGED,
    taken_keys=frozenset(_CONVENTIONAL_KEYS).union(
        key for key, field in fields.RESULTS.items() if field.is_per_step
    ),
    taken_columns=_TAKEN_COLUMNS.union(
        key for key, field in fields.RESULTS.items() if not field.is_per_step
    ),
)
