"""Write formats.md from the format table: python docs/generate_formats.py"""

# The rows of a Markdown table cannot be broken.
# ruff: noqa: E501

from pathlib import Path

from molrec_bridge.formats.row import OWN
from molrec_bridge.formats.table import RECORD, TABLE

PAGE = Path(__file__).with_name("formats.md")
HEAD = ["format", "name", "files", "checked", "leaves out", "notes"]


def code(words):
    return " ".join(f"`{word}`" for word in words)


def files(row):
    known_by = [*(f".{suffix}" for suffix in row.suffixes), *row.patterns]
    by_content = "by content" if row.recognises else ""
    return ", ".join(filter(None, [code(known_by), by_content]))


def checked(row):
    if row.checked_by is None:
        return "no"
    return f"[yes](../{row.checked_by.partition('::')[0]})"


def notes(row):
    sentences = [row.note]
    if row.bare:
        sentences.append("Takes its atoms from `-t`.")
    if row.extra:
        sentences.append(f"Needs the extra `[{row.extra.name}]`.")
    return " ".join(filter(None, sentences))


def cells(row):
    engine = "" if row.engine == OWN else f" ({row.engine})"
    return [
        row.title,
        code([row.name.lower(), *row.aliases]) + engine,
        files(row),
        checked(row),
        "; ".join(omission.what for omission in row.omissions),
        notes(row),
    ]


def table():
    rows = sorted((row for row in TABLE if row != RECORD), key=lambda row: row.title.lower())
    lines = [HEAD, ["---"] * len(HEAD), *map(cells, rows)]
    return "\n".join("| " + " | ".join(line) + " |" for line in lines)


def page():
    return f"""# File formats

<!-- Written by docs/generate_formats.py from the format table. -->

`mrec convert` reads the formats below with its own readers, or corrects those of ASE and MDAnalysis.
It also reads and writes every other format that either knows, under their name for it. For those
the record is exact to what their reader returns, which no test here compares with the file. Where
both know a format, MDAnalysis reads it, since it keeps residues and bonds; but CIF and FHI-aims's
`geometry.in` go to ASE, which keeps their symmetry and constraints. See also the
[notes on formats](format-notes.md).

A format is told from the file's content, then its suffix, then a name such as `OUTCAR`. Letter
case does not matter, and a file may be compressed with gzip, bzip2 or xz. `--input-format` and
`--output-format` take a name or a suffix from the table. `--engine ase` or `--engine mdanalysis`
passes over the rows that are marked with the other.

- **checked**: a test compares what is read with values from the file's own text, or from an
  independent reader.
- **leaves out**: a file that has one of these gets a `LossWarning`, which `--strict` makes an error.
- Some formats need an [extra](options.md#extras).

{table()}
"""


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8", newline="\n")
