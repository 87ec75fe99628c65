"""`meta.processing`: the flags that made a record's frames differ from the engine's own."""

from __future__ import annotations

from collections.abc import Mapping

from molrec_bridge.conversion.records import RecordSource
from molrec_bridge.conversion.run import Run
from molrec_bridge.errors import Notices
from molrec_bridge.formats.source import Source
from molrec_bridge.storage.seals import Document

_KEY = "processing"
_MOVING_ATOMS = ("unwrap", "whole", "center", "fit")


def note_processing(meta: Document, flags: Mapping[str, object]) -> None:
    if flags:
        meta[_KEY] = [*_notes_in(meta), dict(flags)]


def warn_of_unlike_processing(run: Run, notices: Notices) -> None:
    """Atoms would jump where frames that were moved meet frames that were not."""
    moves = {
        source.name: _earlier_moves(source) | run.steps.keys() for source in run.inputs.with_frames
    }
    if moves and run.continued is not None and run.untouched:
        moves[run.continued.name] = _earlier_moves(run.continued)
    for flag in _MOVING_ATOMS:
        moved = [name for name, flags in moves.items() if flag in flags]
        unmoved = [name for name, flags in moves.items() if flag not in flags]
        if moved and unmoved:
            notices.assumed(
                f"the frames of {moved[0]} have been through --{flag}, and those of {unmoved[0]} "
                "have not, so atoms may jump where they meet"
            )


def _earlier_moves(source: Source) -> set[str]:
    if not isinstance(source, RecordSource):
        return set()
    notes = _notes_in(source.contents.document("meta") or {})
    return {flag for note in notes if isinstance(note, dict) for flag in note}


def _notes_in(meta: Document) -> list[object]:
    """Another program may use the key for one note of any kind."""
    notes = meta.get(_KEY, [])
    return notes if isinstance(notes, list) else [notes]
