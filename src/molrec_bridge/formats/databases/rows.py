"""The table's rows for ASE's databases."""

from __future__ import annotations

from molrec_bridge.formats.row import ASE, Format

ROWS = tuple(
    Format(
        ASE,
        name,
        title,
        suffixes=suffixes,
        reader="databases.files:DatabaseSource",
        writer="databases.files:write_database",
        checked_by="tests/formats/test_exports.py::test_a_database_comes_back_whole",
        note="Single values are key-value pairs, and the rest is in `data`.",
    )
    for name, title, suffixes in (
        ("db", "ASE database, in SQLite or LMDB", ("db", "aselmdb")),
        ("json", "ASE database, in JSON", ("json",)),
    )
)
