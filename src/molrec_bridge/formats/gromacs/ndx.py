"""GROMACS's index files, which hold named groups of atoms and nothing else."""

from __future__ import annotations

import os
import re

import numpy as np

from molrec_bridge.errors import InputError
from molrec_bridge.formats.contract import OWN, Format, InputFile, OutputFile, Source, Stream
from molrec_bridge.formats.text import open_text
from molrec_bridge.model import Array
from molrec_bridge.model.groups import groups_in
from molrec_bridge.storage import files

_PER_LINE = 15


def read_index(path: str) -> dict[str, Array]:
    """The rows of each group. A name that comes again with other atoms gets `_2`, and so on."""
    if not os.path.isfile(path):
        raise InputError(f"--index: there is no file {path}")
    with files.reporting(path, "read it"), open_text(path) as stream:
        text = re.sub(";.*", "", stream.read())
    before, *pieces = re.split(r"^[ \t]*\[(.*)\][ \t]*$", text, flags=re.MULTILINE)
    if before.strip() or not pieces:
        raise InputError(f"{path} is not an index file: it does not start with a [ group ]")
    groups: dict[str, Array] = {}
    for title, body in zip(pieces[::2], pieces[1::2], strict=True):
        name = title = title.strip()
        rows, repeats = _rows(body, f"{path}: the group {title}"), 1
        while not np.array_equal(groups.setdefault(name, rows), rows):
            repeats += 1
            name = f"{title}_{repeats}"
    return groups


def _rows(text: str, where: str) -> Array:
    try:
        numbers = np.array(text.split(), np.int64)
    except (ValueError, OverflowError) as error:
        raise InputError(f"{where} must list the numbers of atoms ({error})") from None
    if numbers.min(initial=1) < 1:
        raise InputError(f"{where} has atom {numbers.min()}, but atoms are counted from 1")
    return numbers - 1


def write_index(file: OutputFile, stream: Stream) -> None:
    groups = groups_in(next(stream).parts.joined())
    if not groups:
        raise InputError(f"{file.input_name} has no index groups; --index gives it some")
    with open(file.path, "w", encoding="utf-8") as out:
        for name, rows in groups.items():
            out.write(f"[ {' '.join(name.split())} ]\n")
            numbers = [f"{number:4d}" for number in (rows + 1).tolist()]
            for start in range(0, len(numbers), _PER_LINE):
                out.write(" ".join(numbers[start : start + _PER_LINE]) + "\n")


def _refuse_as_input(file: InputFile) -> Source:
    raise InputError(f"{file.name} has groups and no atoms; give it with --index")


NDX = Format(
    OWN,
    "ndx",
    "GROMACS index",
    suffixes=("ndx",),
    reader=_refuse_as_input,
    writer=write_index,
    topology_only=True,
    checked_against="gmx make_ndx and trjconv",
    checked_by="tests/engines/test_gromacs_steps.py::test_groups_are_those_of_gromacs",
    note="Read with `--index`.",
)
