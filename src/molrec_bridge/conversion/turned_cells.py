"""Cells that are turned, in a format that has only lengths and angles, or a cell with a along x.

Beside the atoms as they are, what it holds would not be their lattice. So the frame is turned to
suit it; but that would undo a fit, and a fitted frame gets no cell instead.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable

import numpy as np

from molrec_bridge.errors import Notices
from molrec_bridge.formats.contract import Stream, StreamFrame
from molrec_bridge.model import Box, Frame, Parts
from molrec_bridge.model.box import standard_dimensions, standard_form
from molrec_bridge.model.quantities import FITTED_KEY
from molrec_bridge.model.transforms import Motion

#: A rotation that leaves no vector of a usual cell along an axis.
_ASKEW = Motion(np.array([[2, -1, 2], [2, 2, -1], [-1, 2, 2]]) / 3)


def without_false_cells(
    stream: Stream, holds_cell_of: Callable[[StreamFrame], bool], output: str, notices: Notices
) -> Stream:
    """The frames, of which the fitted ones lose their cell unless the format can hold it."""
    first, is_held = list(itertools.islice(stream, 2)), None
    for frame in itertools.chain(first, stream):
        box = frame.parts.state.box
        if box is None or frame.parts.state.meta.get(FITTED_KEY) is not True:
            yield frame
        elif len(first) == 1 and _is_standard(box):
            yield _with_cell(frame, box, is_fitted=False)
        else:
            if is_held is None:
                is_held = holds_cell_of(_with_cell(frame, _ASKEW.box(box)))
            if not is_held:
                notices.lost(f"{output} has no box, as its format cannot hold one that is turned")
            yield frame if is_held else _with_cell(frame, None)


def turned_to_suit(stream: Stream, holds_cell_of: Callable[[StreamFrame], bool]) -> Stream:
    """The frames, with a along x if the format needs that. Not all of ASE's writers see to it."""
    is_held = None
    for frame in stream:
        box = frame.parts.state.box
        if box is not None and 0 < box.volume < np.inf and not _is_standard(box):
            if is_held is None:
                is_held = holds_cell_of(_with_cell(frame, _ASKEW.box(box)))
            if not is_held:
                basis, upper = standard_form(box.vectors)
                state = Motion(basis.T).frame(frame.parts.state)
                state.box = Box(upper, box.origin @ basis, box.boundary)
                frame = frame.with_parts(Parts(frame.parts.system, state))
        yield frame


def _is_standard(box: Box) -> bool:
    return standard_dimensions(Box(box.vectors)) is not None


def _with_cell(frame: StreamFrame, box: Box | None, is_fitted: bool = True) -> StreamFrame:
    system, state = frame.parts
    if system is not None and system.box is not None:
        system = Frame.of(system.blocks, system.meta)
    meta = {key: value for key, value in state.meta.items() if is_fitted or key != FITTED_KEY}
    state = Frame.of(state.blocks, meta, box, state.step, state.time, state.units)
    return frame.with_parts(Parts(system, state))


def point_alike(first: Box, second: Box) -> bool:
    """Whether two cells have the same vectors, in whatever unit."""
    ours, theirs = (box.vectors / (np.linalg.norm(box.vectors) or 1) for box in (first, second))
    return bool(np.allclose(ours, theirs, rtol=0, atol=2e-3))
