"""The checks on what no reader may pass on in silence."""

from __future__ import annotations

import itertools
import math
import os
import re
from collections.abc import Iterator

import numpy as np

from molrec_bridge.errors import InputError, cut_short
from molrec_bridge.formats.contract import WHOLE, Source
from molrec_bridge.formats.text import PIECE, open_bytes
from molrec_bridge.model import Box, Parts
from molrec_bridge.model.checks import short_label
from molrec_bridge.model.quantities import POSITION
from molrec_bridge.model.settings import CONVERGED


def announce_omissions(source: Source) -> None:
    """Warn of what the file has and its reader is known to leave out."""
    unseen = list(source.format.omissions)
    if not unseen:
        return
    for piece in _pieces(source.path):
        for omission in [o for o in unseen if re.search(o.sign, piece, re.MULTILINE)]:
            unseen.remove(omission)
            source.job.notices.lost(
                f"{source.name} has {omission.what}, which the reader leaves out"
            )
        if not unseen:
            return


def checked_frames(source: Source, frames: slice) -> Iterator[Parts]:
    """As `source.read`, with an error or a warning for frames that cannot be what was meant.

    Values that are only suspect get a warning, since a run that blew up is worth keeping too.
    """
    if source.format_name == "mrec":  # it holds what its writer was given
        yield from source.read(frames)
        return
    check = _FrameCheck(source)
    numbers = itertools.count(frames.start or 0, frames.step or 1)
    number = -1
    for parts, number in zip(source.read(frames), numbers, strict=False):
        check(parts, number)
        yield parts
    check.finish(is_whole=frames == WHOLE)
    if number >= 0 and frames.stop is None and frames.step in (None, 1):
        _compare_with_markers(source, number + 1)


class _FrameCheck:
    def __init__(self, source: Source) -> None:
        self._source = source
        self._box: Box | None = None
        self._frames = self._without_atoms = self._blank = 0

    def __call__(self, parts: Parts, number: int) -> None:
        self._frames += 1
        atoms = parts.atom_count()
        self._check_labels(parts, atoms, number)
        box = parts.state.box
        if box is not None and box is not self._box:
            self._box = box
            self._check_box(box, number)
        if atoms:
            self._check_positions(parts, atoms, number)
        elif not any(block.count for block in parts.state.values()):  # a grid needs no atoms
            self._without_atoms += 1
            self._blank += box is None

    def finish(self, is_whole: bool) -> None:
        if not self._frames or self._without_atoms < self._frames:
            return
        problem = f"has no atoms when read as {self._source.format_name}"
        if is_whole and self._blank == self._frames:
            raise InputError(
                f"{self._source.name} {problem}; "
                "if that is not its format, name the right one with --input-format"
            )
        self._warn("no atoms", f"every frame taken {problem}")

    def _check_labels(self, parts: Parts, atoms: int | None, number: int) -> None:
        if problem := short_label(parts.state, atoms):
            raise cut_short(self._source.name, number, None, f" ({problem})")
        if parts.state.meta.get(CONVERGED) is False:
            self._warn(
                CONVERGED,
                f"frame {number} did not converge; it is kept, and {CONVERGED} is false in it "
                "and in any others like it",
            )

    def _check_box(self, box: Box, number: int) -> None:
        if 0 < box.volume < math.inf:
            return
        for axis, vector, is_periodic in zip(
            "abc", box.vectors.T.tolist(), box.boundary.tolist(), strict=True
        ):
            if not math.isfinite(sum(vector)):
                self._warn("cell", f"the cell of frame {number} is not finite")
            elif is_periodic and not any(vector):
                self._warn("axis", f"frame {number} is periodic along {axis}, whose length is zero")

    def _check_positions(self, parts: Parts, atoms: int, number: int) -> None:
        # One pass over the numbers clears nearly every frame. `vdot` overflows without a warning.
        columns, squares = [], 0.0
        for name in POSITION:
            if (column := parts.column(name)) is not None:
                columns.append(column)
                squares += float(np.vdot(column, column))
        if 0 < squares < math.inf or not columns:
            return
        if not all(np.isfinite(column).all() for column in columns):
            self._warn(
                "finite",
                f"frame {number} has coordinates that are not finite; "
                "the run may have blown up there",
            )
        elif atoms > 1 and not any(column.any() for column in columns):
            self._warn(
                "zero",
                f"all coordinates of frame {number} are zero; the file may have none, "
                f"or {self._source.format_name} may not be its format",
            )

    def _warn(self, kind: str, problem: str) -> None:
        name = self._source.name
        self._source.job.notices.assumed(f"{name}: {problem}", kind=f"{kind} in {name}")


def _compare_with_markers(source: Source, read: int) -> None:
    marker = source.format.frame_marker
    if marker is None:
        return
    begun = sum(len(re.findall(marker, piece, re.MULTILINE)) for piece in _pieces(source.path))
    if begun > read:
        raise InputError(
            f"{source.name} begins {begun} frames, but only {read} can be read as "
            f"{source.format_name}; the others are unfinished, or in a form that the reader "
            f"passes over; keep those that it reads with -n :{read}"
        )


def _pieces(path: str) -> Iterator[bytes]:
    """A file in pieces of whole lines."""
    if os.path.isdir(path):
        return
    with open_bytes(path) as stream:
        try:
            while piece := stream.read(PIECE):
                yield piece + stream.readline(PIECE)
        except Exception:  # a damaged archive, which reading its frames reports
            return
