"""Amber's text trajectories: ten numbers to a line, and perhaps a box after each frame."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterator

import numpy as np

from molrec_bridge.adapter.packing import vector_columns
from molrec_bridge.errors import InputError
from molrec_bridge.formats.amber.common import box_angles, checked_box, fixed_width
from molrec_bridge.formats.source import Job, Source
from molrec_bridge.formats.text import open_text
from molrec_bridge.formats.timesteps import TimestepSource, as_timestep, unnamed_atoms
from molrec_bridge.model import Frame, Parts
from molrec_bridge.model.quantities import POSITION

_WIDTH, _PER_LINE = 8, 10
# Replica exchange puts such a line above each frame.
_EXCHANGES = ("REMD", "HREMD", "RXSGLD")


def _numbers_in(row: str) -> float:
    return len(row.rstrip()) / _WIDTH


class MdcrdSource(TimestepSource):
    """The file gives neither its number of atoms nor times."""

    names_atoms = False

    def __init__(
        self,
        path: str,
        name: str,
        format_name: str,
        job: Job,
        atoms: int | None,
        topology: Source | None,
    ) -> None:
        super().__init__(path, name, format_name, job)
        if not atoms:
            raise InputError(
                f"{name} does not say how many atoms it has; give its topology with -t"
            )
        self._atoms, self._topology = atoms, topology
        self._system = unnamed_atoms(atoms, None, name, job)
        self._height = math.ceil(3 * atoms / _PER_LINE)

    @functools.cached_property
    def _angles(self) -> list[float]:
        return box_angles(self, self._topology)

    def _stream(self) -> Iterator[Callable[[], Parts]]:
        with open_text(self.path) as stream:
            stream.readline()
            lines = filter(self._has_numbers, stream)
            start = list(itertools.islice(lines, self._height + 1))
            widths = self._widths(start)
            rest = itertools.chain(start, lines)
            for number in itertools.count():
                if not (rows := list(itertools.islice(rest, len(widths)))):
                    return
                self._check(rows, widths)
                yield functools.partial(self._parts, rows, number)

    def _has_numbers(self, line: str) -> bool:
        if line.startswith(_EXCHANGES):
            self.job.notices.lost(f"{self.name}: its lines on replica exchange are not read")
            return False
        return not line.isspace()

    def _widths(self, start: list[str]) -> list[float]:
        """How many numbers each line of a frame has, going by the line after the first frame."""
        widths: list[float] = [_PER_LINE] * (self._height - 1)
        widths.append(3 * self._atoms - sum(widths))
        after = _numbers_in(start[-1]) if len(start) > self._height else 0
        if after == widths[0] and after in (3, 6):
            self.job.notices.assumed(
                f"{self.name} has so few atoms that a box would look like a frame; "
                "it is taken to have none"
            )
        elif after in (3, 6):
            widths.append(after)
        elif start and not start[-1].endswith("\n") and 0 < after < 3:
            widths.append(3)
        return widths

    def _check(self, rows: list[str], widths: list[float]) -> None:
        found = list(map(_numbers_in, rows))
        if found == widths:
            return
        last = len(rows) - 1
        is_unended = not rows[last].endswith("\n") and found[last] < widths[last]
        if found[:last] == widths[:last] and (is_unended or found[last] == widths[last]):
            raise EOFError("it ends in a frame")
        raise InputError(
            f"the lines of {self.name} do not make frames of {self._atoms} atoms, which the "
            "topology has; they do not belong together"
        )

    def _parts(self, rows: list[str], number: int) -> Parts:
        values = fixed_width(rows, _WIDTH)
        # Single precision holds all seven digits of a column.
        positions = values[: 3 * self._atoms].reshape(-1, 3).astype(np.float32)
        state = Frame({"atoms": vector_columns(POSITION, positions)})
        if box := values[3 * self._atoms :].tolist():
            state.box = checked_box(box if len(box) == 6 else box + self._angles)
        return Parts(self._system, as_timestep(state, number))
