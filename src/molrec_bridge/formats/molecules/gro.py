"""GRO files frame by frame. MDAnalysis reads only the first, and takes a cut box as it is."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator

from MDAnalysis.coordinates.GRO import GROReader
from MDAnalysis.topology.GROParser import GROParser

from molrec_bridge.formats.mdanalysis_files import MDAnalysisSource
from molrec_bridge.formats.molecules.models import parsed, stream_of
from molrec_bridge.formats.molecules.titles import clock_in
from molrec_bridge.formats.source import Job, Source
from molrec_bridge.formats.text import (
    check_unended_table,
    has_short_last_number,
    open_text,
    take_rows,
)
from molrec_bridge.formats.timesteps import TimestepSource
from molrec_bridge.mdanalysis.encoder import GroupEncoder
from molrec_bridge.model import Parts


def _is_cut_box(row: str) -> bool:
    """A box has three or nine numbers, which programs write with the same number of decimals."""
    if row.endswith("\n"):
        return False
    numbers = row.split()  # compared as rows of one number each
    return len(numbers) not in (3, 9) or has_short_last_number(numbers)


def is_one_whole_frame(path: str) -> bool:
    try:
        with open_text(path) as lines:
            _, count = itertools.islice(lines, 2)
            rest = itertools.islice(lines, int(count), None)
            box, _title, next_count = (next(rest, "\n") for _ in range(3))
            return not (_is_cut_box(box) or next_count.strip().isdecimal())
    except (ValueError, EOFError, OSError):  # reading it as one frame says what is wrong
        return True


def open_gro(
    path: str, name: str, format_name: str, job: Job, atoms: int | None, frames: bool
) -> Source:
    if is_one_whole_frame(path):
        return _OneFrame(path, name, format_name, job, atoms, frames)
    return GroSource(path, name, format_name, job)


class _OneFrame(MDAnalysisSource):
    def read(self, frames: slice) -> Iterator[Parts]:
        if self.length:
            with open_text(self.path) as lines:
                self._universe.trajectory.ts.data.update(clock_in(next(lines)))
        return super().read(frames)


class GroSource(TimestepSource):
    def __init__(self, path: str, name: str, format_name: str, job: Job) -> None:
        super().__init__(path, name, format_name, job)
        self._encoder = GroupEncoder(job.notices)
        self._labels: list[str] | None = None

    def _stream(self) -> Iterator[Callable[[], Parts]]:
        box = ""
        with open_text(self.path) as lines:
            for title in lines:
                count = next(lines, "")
                if count.strip():
                    rows = take_rows(lines, int(count), self.job, self.name)
                    earlier, box = box, next(lines, "")
                    if _is_cut_box(box):
                        raise EOFError("its box is missing or stops early")
                    if earlier and not box.endswith("\n"):
                        check_unended_table([earlier, box], self.job, self.name)
                    yield functools.partial(self._parts, [title, count, *rows, box])
                elif title.strip() or any(map(str.strip, lines)):
                    raise EOFError("its title is not followed by the number of atoms")

    def _parts(self, rows: list[str]) -> Parts:
        labels = [row[:20] for row in rows[2:-1]]
        if labels != self._labels:
            self._universe = parsed(GROParser, rows)
            self._labels = labels
        self._universe.trajectory = reader = GROReader(stream_of(rows))
        reader.ts.data.update(clock_in(rows[0]))
        return self._encoder.encode(self._universe.atoms)
