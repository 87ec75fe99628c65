"""The table's rows for the XYZ family."""

from __future__ import annotations

from molrec_bridge.conversion.formats.row import (
    ASE,
    ASE_READER,
    ASE_WRITER,
    MDANALYSIS,
    MDANALYSIS_READER,
    Format,
    Sample,
)


def _has_atom_names(file: Sample) -> bool:
    """Whether a plain XYZ file has names or type numbers. ASE would read a CA as calcium."""
    if file.suffix != "xyz":
        return False
    from molrec_bridge.ase.elements import guess_symbol

    count, comment, *rows = [*file.start.decode(errors="replace").splitlines(), "", ""]
    if not count.strip().isdecimal() or "Properties=" in comment:
        return False
    labels = {words[0] for row in rows[: int(count)] if len(words := row.split()) > 3}
    return any(guess_symbol(label, None, "") != label.capitalize() for label in labels)


ROWS = (
    Format(
        ASE,
        "extxyz",
        "Extended XYZ",
        suffixes=("xyz", "extxyz"),
        reader=ASE_READER,
        writer=ASE_WRITER,
    ),
    Format(MDANALYSIS, "XYZ", "Plain XYZ", recognises=_has_atom_names, reader=MDANALYSIS_READER),
)
