"""ASE's databases, with the key-value pairs and data that `ase.io` leaves out."""

from __future__ import annotations

import functools
import json
import os
import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from molrec_bridge.errors import InputError, how_to_install
from molrec_bridge.formats.ase_files import EncodedAtoms
from molrec_bridge.formats.contract import ASE, Format, OutputFile, Stream
from molrec_bridge.formats.text import plain_copy
from molrec_bridge.formats.writers import in_units
from molrec_bridge.model import Parts
from molrec_bridge.model.units import ASE_UNITS, Units

if TYPE_CHECKING:
    from ase import Atoms
    from ase.db.core import Database
    from ase.db.row import AtomsRow

#: Per-step JSON text: a row's unique id and creation time, and the database's metadata.
#: The row's user is left out, since nobody who shares the record would see that name in it.
ROW_KEY, METADATA_KEY = "ase_db_row", "ase_db_metadata"

_ROW_FACTS = ("unique_id", "ctime")
_OWN_ARRAYS = {"numbers", "positions", "masses", "tags", "momenta"}
_OWN_ARRAYS |= {"initial_magmoms", "initial_charges"}
_SQLITE_RESULTS = {"energy", "free_energy", "forces", "stress", "dipole"}
_SQLITE_RESULTS |= {"magmoms", "magmom", "charges"}


def _connect(path: str, format_name: str) -> Database:
    import ase.db

    kind = "aselmdb" if path.lower().endswith(".aselmdb") else format_name
    try:
        # ASE reads a relative path that starts like a database's URL as one.
        return ase.db.connect(os.path.abspath(path), kind, serial=True)
    except ImportError as error:
        raise InputError(
            f"an {kind} file needs a package that is not installed ({error}); "
            + how_to_install("aselmdb")
        ) from None


class DatabaseSource(EncodedAtoms):
    def _set_up(self) -> None:
        self.path, _ = plain_copy(self.file)

    def _stream(self) -> Iterator[Callable[[], Parts]]:
        with _connect(self.path, self.format_name) as database:
            metadata = database.metadata
            for number, row in enumerate(database.select(), 1):
                yield functools.partial(self._frame, row, number, metadata)

    def _frame(self, row: AtomsRow, number: int, metadata: dict[str, Any]) -> Parts:
        from ase.calculators.singlepoint import SinglePointCalculator
        from ase.io import jsonio

        atoms = row.toatoms()
        atoms.info |= row.key_value_pairs
        if row.data:
            atoms.info["data"] = dict(row.data)
        parameters = row.get("calculator_parameters") or {}
        if atoms.calc is None and row.get("calculator"):
            atoms.calc = SinglePointCalculator(atoms)
            atoms.calc.name = row.calculator
        if atoms.calc is not None:
            atoms.calc.parameters.update(parameters)
        if row.id != number:
            self.job.notices.assumed(
                f"{self.name} has gaps in its row ids; frames are numbered without them"
            )
        for table in _external_tables(row):
            self.job.notices.lost(
                f"{self.name} has the external table {table!r}, which the reader leaves out"
            )
        parts = self._encode(atoms)
        parts.state.meta[ROW_KEY] = json.dumps([row.get(fact) for fact in _ROW_FACTS])
        if metadata and number == 1:
            parts.state.meta[METADATA_KEY] = jsonio.encode(metadata)
        return parts


def _external_tables(row: AtomsRow) -> list[str]:
    """A row has a dict for each table, beside its own columns and key-value pairs."""
    others = set(row) - {"calculator_parameters", *row.key_value_pairs}
    return sorted(name for name in others if isinstance(row[name], dict) and row[name])


def write_database(file: OutputFile, stream: Stream) -> None:
    from ase.io import jsonio

    from molrec_bridge.ase.decoder import AtomsDecoder

    path, format_name, job = file.path, file.format.name, file.job
    decoder, metadata = AtomsDecoder(file.input_name, job.notices), None
    unique_ids: set[str] = set()
    with _connect(path, format_name) as database, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "It is best not to use keys")
        for parts in in_units(stream, Units(ASE_UNITS), job):
            atoms, meta = decoder.decode(parts), parts.state.meta
            row = _row(atoms)
            if ROW_KEY in meta:
                unique_id, row.ctime = json.loads(meta[ROW_KEY])[:2]
                # The same row may come twice, and the database would refuse the second.
                if unique_id not in unique_ids:
                    row.unique_id = unique_id
                    unique_ids.add(unique_id)
            metadata = metadata or meta.get(METADATA_KEY)
            database.write(row, *_pairs_and_data(atoms))
    if metadata:
        with _connect(path, format_name) as database:
            database.metadata = jsonio.decode(metadata, always_array=False)


def _row(atoms: Atoms) -> AtomsRow:
    from ase.db.core import now
    from ase.db.row import AtomsRow

    row = AtomsRow(atoms)
    row.ctime, row.user = now(), os.getenv("USER")
    if atoms.calc is not None:
        # A single-point calculator leaves these out of what it tells the row.
        row.calculator_parameters = dict(atoms.calc.parameters)
    return row


def _pairs_and_data(atoms: Atoms) -> tuple[dict[str, Any], dict[Any, Any]]:
    """Whatever has no column of its own is a pair if it can be, and otherwise goes in `data`."""
    from molrec_bridge.ase import fields

    info = {key: value for key, value in atoms.info.items() if key != fields.RELATIONS}
    data = dict(info.pop("data")) if isinstance(info.get("data"), dict) else {}
    results = getattr(atoms.calc, "results", {})
    rest = [(k, v) for k, v in atoms.arrays.items() if k not in (*_OWN_ARRAYS, fields.LABELS)]
    rest += [(key, value) for key, value in results.items() if key not in _SQLITE_RESULTS]
    pairs = {}
    for key, value in info.items():
        plain = value.item() if isinstance(value, np.generic) else value
        if _can_be_pair(key, plain):
            pairs[key] = plain
        else:
            rest.append((key, value))
    for key, value in rest:
        try:
            data.setdefault(str(key), _storable(value))
        except TypeError:
            continue  # the list of losses names it
    return pairs, data


def _can_be_pair(key: object, value: object) -> bool:
    from ase.db.core import check
    from ase.db.row import AtomsRow

    if not isinstance(key, str) or key == "external_tables" or hasattr(AtomsRow, key):
        return False
    try:
        check({key: value})
        str(value).encode()
    except ValueError:
        return False
    return True


def _storable(value: object) -> object:
    if isinstance(value, np.ndarray) and value.dtype.kind in "biufc":
        return np.ascontiguousarray(value)
    if isinstance(value, np.ndarray | np.generic):
        return _storable(value.tolist())
    if isinstance(value, dict):
        return {str(key): _storable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_storable(item) for item in value]
    if value is None or isinstance(value, str | int | float | complex):
        return value
    raise TypeError(f"a database cannot hold a {type(value).__name__}")


DATABASE = Format(
    ASE,
    "db",
    "ASE database, in SQLite or LMDB",
    suffixes=("db", "aselmdb"),
    reader=DatabaseSource,
    writer=write_database,
    binary=True,
    checked_against="a round trip through ASE",
    checked_by="tests/formats/test_exports.py::test_a_database_comes_back_whole",
    note="Single values are key-value pairs, and the rest is in `data`.",
)
JSON = replace(
    DATABASE, name="json", title="ASE database, in JSON", suffixes=("json",), binary=False
)
