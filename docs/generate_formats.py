"""Write formats.md from the format table: python docs/generate_formats.py"""

# The rows of a Markdown table cannot be broken.
# ruff: noqa: E501

from pathlib import Path

from molrec_bridge.conversion.formats.row import OWN
from molrec_bridge.conversion.formats.table import RECORD, TABLE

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

`mrec convert` reads the formats below with its own readers, or with a host's reader that it
corrects. It also reads and writes every other format that ASE or MDAnalysis knows, under the
host's name for it. For those the record is exact to what the host's reader returns, which no test
here compares with the file.

A format is told from the file's content, then its suffix, then a name such as `OUTCAR`. Letter
case does not matter, and a file may be compressed with gzip, bzip2 or xz. `--input-format` and
`--output-format` take a name or a suffix from the table. `--engine ase` or `--engine mdanalysis`
passes over the rows that are marked with the other host.

- **checked**: a test compares what is read with values from the file's own text, or from an
  independent reader.
- **leaves out**: a file that has one of these gets a `LossWarning`, which `--strict` makes an error.
- An extra is installed from the project's folder, as in `pip install '.[gsd]'`. `[all]` has every one.

{table()}

## Several models or molecules

Each model of a PDB, PDBQT, PQR, mmCIF or MMTF file, and each molecule of a MOL2 or SD file, is
one frame with its own atoms and bonds. If the atoms differ between frames, the record is ragged:
ASE reads all of it, and MDAnalysis reads a range of frames with one number of atoms.

A PDB model without a `CRYST1` record has the cell of the model before it. `CONECT` records that
follow the last model hold for every model that has those atoms. The `t=` and `step=` that GROMACS
writes in a PDB or GRO title are the frame's time and step.

An SD file's data items become per-frame keys. The file does not state their units, so an item
with a conventional name, such as `energy`, is stored as `sdf_energy`. Isotopes are in the column
`isotope` as mass numbers, and do not change the masses. Wedges and implicit hydrogens are not read.

## What every input is checked for

| the input has | result |
| --- | --- |
| no atoms and no cell in any frame | an error |
| a cell, but no atoms in any frame | a warning |
| a periodic axis of zero length, or a cell that is not finite | a warning that names the frame |
| coordinates that are not finite, or two or more atoms that are all at the origin | a warning that names the frame |
| more frames by its own markers than can be read | an error, with the `-n` that keeps the others |
| a last frame that stops early | an error that calls it cut short, with the `-n` that keeps the whole frames |
| a malformed frame with more after it | an error, with the `-n` for the frames on each side |
| a reader whose package is not installed | an error that says what to install |

These warnings are `AssumptionWarning`s, and the frames are stored as they are. A record is not
checked in this way, since it holds what its writer was given.
"""


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8", newline="\n")
