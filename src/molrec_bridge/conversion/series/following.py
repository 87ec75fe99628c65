"""Observables that have a row for each frame, and so go wherever the frames go."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from molrec_bridge.conversion.plan import Run
from molrec_bridge.conversion.series.clocked import Piece
from molrec_bridge.errors import Notices
from molrec_bridge.model.series import Observable


def aligned(name: str, pieces: Sequence[Piece], run: Run, notices: Notices) -> Observable:
    """The observable with a row for each frame of the output, from that frame's own input."""
    taken = [(run.frames_taken(source), observable.values) for source, observable in pieces]
    has_row = np.zeros(run.length_of_output, bool)
    for (places, _), _ in taken:
        has_row[places] = True
    dtype = np.result_type(*(values for _, values in taken))
    rows = np.zeros((len(has_row), *taken[0][1].shape[1:]), dtype)
    if not has_row.all():
        is_numeric = dtype.kind in "biufc"
        if is_numeric:
            rows = np.full(rows.shape, np.nan, np.result_type(dtype, 1.0))
        else:
            rows[...] = ""
        notices.lost(
            f"the observable {name!r} has no value for {np.sum(~has_row)} of the {len(has_row)} "
            f"frames, whose inputs lack it; it is {'NaN' if is_numeric else 'empty'} there"
        )
    for (places, numbers), values in taken:
        rows[places] = values[numbers]
    return replace(pieces[0].observable, values=rows)
