"""Files of the XYZ family, a frame at a time."""

from __future__ import annotations

import functools
import itertools
import re
from collections.abc import Callable, Iterator

import numpy as np

from molrec_bridge.ase.io import HOST
from molrec_bridge.conversion.formats.text import check_unended_table, open_text
from molrec_bridge.conversion.formats.xyz.header import Header, read_header
from molrec_bridge.conversion.formats.xyz.programs import program_header
from molrec_bridge.conversion.formats.xyz.structure import Structures
from molrec_bridge.conversion.formats.xyz.table import PLAIN_PROPERTIES, BadRow, table_for
from molrec_bridge.conversion.source import Job, Source
from molrec_bridge.errors import InputError
from molrec_bridge.model import Parts
from molrec_bridge.model.units import ASE_UNITS, Units

_GPUMD_DUMP = re.compile(r'Time=\S+ pbc="[TF ]+" Lattice="[^"]+" energy=\S+ virial="')


class XyzSource(Source):
    host = HOST
    units = Units(ASE_UNITS)

    def __init__(self, path: str, name: str, format_name: str, job: Job) -> None:
        super().__init__(path, name, format_name, job)
        self._structures = Structures(self)

    def _stream(self) -> Iterator[Callable[[], Parts]]:
        with open_text(self.path) as lines:
            line, at = next(lines, ""), 1
            while line:
                if line.isspace():
                    line, at = next(lines, ""), at + 1
                    continue
                count = self._atom_count(line, at)
                comment = next(lines, "")
                rows = list(itertools.islice(lines, count))
                if not comment or len(rows) < count:
                    raise self._ends_early(count, rows, at)
                if rows and not rows[-1].endswith("\n"):
                    self._check_last_row(comment, rows)
                vectors = []
                while (line := next(lines, "")).lstrip().startswith("VEC"):
                    vectors.append(line)
                yield functools.partial(self._frame, at, comment.strip(), rows, vectors)
                at += 2 + count + len(vectors)

    def _malformed(self, at: int, problem: str) -> InputError:
        return InputError(f"{self.name}, line {at}: {problem}")

    def _atom_count(self, line: str, at: int) -> int:
        text = line.strip()
        if not (text.isdecimal() and len(text) < 100):
            advice = (
                "if this is no XYZ file, name its format with --input-format"
                if at == 1
                else "the frame before it may have more atoms than it says"
            )
            raise self._malformed(at, f"{text[:60]!r} is not a number of atoms; {advice}")
        self.job.options.limits.check("rows", int(text), f"{self.name}, line {at}: a frame")
        return int(text)

    def _ends_early(self, count: int, rows: list[str], at: int) -> Exception:
        """Where another frame begins among the atoms, the count is wrong and nothing is cut."""
        for number, row in enumerate(rows[:-1]):
            if row.strip().isdecimal():
                return self._too_few(count, number, at)
        return EOFError(f"it has {len(rows)} of its {count} lines of atoms")

    def _too_few(self, count: int, found: int, at: int) -> InputError:
        return self._malformed(
            at, f"it announces {count} atoms, but the next frame begins after {found}"
        )

    def _check_last_row(self, comment: str, rows: list[str]) -> None:
        """A file without a final line end may have been cut anywhere in that line."""
        found = re.search(r"(?i)\bproperties\s*=\s*\"?([^\s\"]+:\d+)", comment)
        if len(rows[-1].split()) < table_for(found[1] if found else PLAIN_PROPERTIES).width:
            raise EOFError("its last line stops early")
        check_unended_table(rows, self.job, self.name)

    def _frame(self, at: int, comment: str, rows: list[str], vectors: list[str]) -> Parts:
        try:
            header = self._header(comment, vectors)
            table = table_for(header.properties or PLAIN_PROPERTIES)
            arrays, has_more = table.read(rows)
            if has_more:
                self.job.notices.lost(
                    f"{self.name} has columns after the first {table.width} that no Properties "
                    "key names, and they are left out"
                )
            return self._structures.frame(header, arrays)
        except BadRow as error:
            if rows[error.row].strip().isdecimal():
                raise self._too_few(len(rows), error.row, at) from None
            raise self._malformed(at + 2 + error.row, str(error)) from None
        except InputError:
            raise
        except (ValueError, OverflowError, RecursionError) as error:
            raise self._malformed(at + 1, str(error)) from None

    def _header(self, comment: str, vectors: list[str]) -> Header:
        if vectors:
            return _with_vectors(comment, vectors)
        header = program_header(comment, self) or read_header(comment)
        if _GPUMD_DUMP.match(comment) and isinstance(header.info["Time"], np.number):
            header.time = float(header.info["Time"]) / 1000
            if "stress" in header.info:
                self.job.notices.assumed(
                    f"{self.name} looks like a GPUMD dump, whose stress is the pressure, with the "
                    "sign opposite to ASE's; it is kept as written, and --rename "
                    "stress=pressure,virial=stress gives ASE's"
                )
        return header


def _with_vectors(comment: str, lines: list[str]) -> Header:
    """ADF and others give the cell as `VEC1 x y z` after the atoms."""
    cell = np.zeros((3, 3))
    for axis, line in enumerate(lines):
        label, *numbers = line.split()
        if label != f"VEC{axis + 1}" or len(numbers) != 3 or axis > 2:
            raise ValueError(f"{line.strip()[:60]!r} after its atoms is not VEC{axis + 1} x y z")
        cell[axis] = [float(number) for number in numbers]
    return Header({"comment": comment}, cell=cell, pbc=tuple(n < len(lines) for n in range(3)))
