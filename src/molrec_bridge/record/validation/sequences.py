"""The arrays of a sequence, against each other and against its number of frames."""

from __future__ import annotations

from molrec_bridge.codec.read.layouts import PACKED, Layout
from molrec_bridge.record.validation.findings import Findings
from molrec_bridge.storage.stores.store import join

_ROWS_AT_ONCE = 1 << 16


def check_layout(layout: Layout, findings: Findings) -> None:
    for group in {path.rpartition("/")[0] for path in layout.arrays}:
        if layout.store.node(join(layout.key, group)) is None:
            findings.fails(f"{join(layout.key, group)} is damaged (its zarr.json is missing)")
    _check_lengths(layout, findings)
    for column, tag in layout.keys.values():
        stated = column.array.attributes.get("meta_dtype", tag)
        if stated != tag:
            form = f"{column.array.dtype}{list(column.trailing) or ''}"
            findings.fails(f"{column.array.key} is {tag or form}, but its tag is {stated}")
    with findings.noting():
        _check_order(layout, findings)


def _check_lengths(layout: Layout, findings: Findings) -> None:
    columns = [column for track in layout.tracks.values() for column in track.columns.values()]
    per_frame = [key.column for key in layout.keys.values()]
    for column in per_frame + columns if layout.kind == PACKED else per_frame:
        if column.array.shape[0] < layout.length:
            findings.fails(
                f"{column.array.key} has {column.array.shape[0]} of {layout.length} frames"
            )
    for column in columns:
        mask = column.validity
        # Our own notes say how many rows count. Without them, a kill is only one explanation.
        if mask is not None and mask.length != column.length and not layout.notes:
            findings.fails(
                f"{mask.array.key} has {mask.length} rows, but its column has {column.length}"
            )


def _check_order(layout: Layout, findings: Findings) -> None:
    columns = [
        layout.steps.column if layout.steps else None,
        layout.box.updates.index if layout.box else None,
        *(track.updates.index for track in layout.tracks.values()),
    ]
    for column in filter(None, columns):
        length = min(column.length, layout.length)
        for start in range(0, length, _ROWS_AT_ONCE):
            values = column.rows(max(0, start - 1), min(start + _ROWS_AT_ONCE, length))
            if (values[1:] <= values[:-1]).any():
                findings.fails(f"{column.array.key} is not strictly increasing")
    progression = layout.steps and layout.steps.progression
    if progression and layout.length > 1 and progression["stride"] < 1:
        findings.fails(f"{layout.key}/step is not strictly increasing")
    for track in layout.tracks.values():
        if track.offset is not None and track.offset.item(0):
            findings.fails(f"{track.offset.array.key} does not start at 0")
