"""The table's rows for energy files."""

from __future__ import annotations

from molrec_bridge.conversion.formats.row import Format

ROWS: tuple[Format, ...] = ()
