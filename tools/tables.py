"""Fill the manual's generated tables from those in the source: python tools/tables.py

A page asks for one with the lines `<!-- NAME -->` and `<!-- end -->`.
"""

import re
from pathlib import Path

from molrec_bridge.ase import fields as ase_fields
from molrec_bridge.formats.table import TABLE
from molrec_bridge.mdanalysis import fields as mda_fields
from molrec_bridge.model import quantities, units

DOCS = Path(__file__).parent.parent / "docs"


def code(names):
    return " ".join(f"`{name}`" for name in names)


def table(head, rows):
    lines = ["| " + " | ".join(line) + " |" for line in [head, *rows]]
    lines.insert(1, "|" + "---|" * len(head))
    return "\n".join(lines)


def grouped(values):
    """The keys that have each value."""
    groups = {}
    for key, value in values.items():
        groups.setdefault(value, []).append(key)
    return groups


def stored_as(name, columns):
    return f"`{name}`" if (name,) == tuple(columns) else f"`{name}` → {code(columns)}"


def ase():
    places = grouped({stored_as(f.key, f.names): f.place for f in ase_fields.FIELDS})
    titles = {"arrays": "`atoms.arrays`", "results": "`calc.results`"}
    rows = [[titles[place], ", ".join(fields)] for place, fields in places.items()]
    return table(["in", "name, and stored name if it differs"], rows)


def mdanalysis():
    levels = {stored_as(name, columns): "Timestep" for name, columns, _ in mda_fields.MOTION}
    levels |= {stored_as(f.attribute, [f.column]): f.block for f in mda_fields.TOPOLOGY}
    rows = [[level, ", ".join(fields)] for level, fields in grouped(levels).items()]
    return table(["of", "name and stored name"], rows)


def dtypes():
    groups = grouped(quantities.COLUMN_DTYPES)
    return table(["dtype", "columns"], [[dtype, code(names)] for dtype, names in groups.items()])


def dimensions():
    groups = grouped(quantities.COLUMN_QUANTITIES | quantities.KEY_QUANTITIES | {"time": "time"})
    hosts = [units.Units(labels) for labels in (units.ASE_UNITS, units.MDANALYSIS_UNITS)]
    rows = [
        [code(names), *(code([host.label(dimension)[0]]) for host in hosts)]
        for dimension, names in groups.items()
    ]
    return table(["fields", "in ASE", "in MDAnalysis"], rows)


def labels():
    kinds = [code(names.split()[0] for names in sizes) for sizes in units.SIZES.values()]
    return "; ".join(kinds) + "."


def format_notes(row):
    sentences = [row.note]
    if row.omissions:
        sentences.append(f"Leaves out {'; '.join(each.what for each in row.omissions)}.")
    if row.bare:
        sentences.append("Atoms from `-t`.")
    if row.extra:
        sentences.append(f"Extra `{row.extra.name}`.")
    return " ".join(filter(None, sentences))


def formats():
    rows = [
        [
            row.title,
            code([row.name.lower(), *(f".{suffix}" for suffix in row.suffixes)]),
            row.checked_against or ("samples with known values" if row.checked_by else "nothing"),
            format_notes(row),
        ]
        for row in sorted(TABLE, key=lambda row: row.title.lower())
        if row.name != "mrec"
    ]
    return table(["format", "name and suffixes", "checked against", "notes"], rows)


TABLES = {each.__name__: each for each in (ase, mdanalysis, dtypes, dimensions, labels, formats)}


def filled(text):
    return re.sub(
        r"(?ms)^<!-- (\w+) -->\n.*?^<!-- end -->",
        lambda found: f"<!-- {found[1]} -->\n\n{TABLES[found[1]]()}\n\n<!-- end -->",
        text,
    )


if __name__ == "__main__":
    for page in DOCS.glob("*/*.md"):
        page.write_text(filled(page.read_text(encoding="utf-8")), encoding="utf-8", newline="\n")
