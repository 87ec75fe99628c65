"""What lets `--append` give the frames that one command over all the inputs gives.

Some steps go by frames that came before, and the record's own may not tell enough, since atoms
and frames were left out of them. So a conversion leaves its steps' memory in a section.
"""

from __future__ import annotations

from typing import NamedTuple

from molrec_bridge.errors import InputError
from molrec_bridge.formats.mrec import RecordSource
from molrec_bridge.model import Block, Frame
from molrec_bridge.storage.seals import Document

MEMORY = "resume"
#: The key of the number of frames that the record had when the section was written.
LENGTH = "frames"
#: The key in `meta` of the notes that say what conversions did to the frames.
PROCESSING = "processing"


def notes_in(meta: Document) -> list[object]:
    """Another program may use the key for one note of any kind."""
    notes = meta.get(PROCESSING, [])
    return notes if isinstance(notes, list) else [notes]


def flags_of(record: RecordSource) -> set[str]:
    """The flags that any of a record's frames have been through."""
    notes = notes_in(record.contents.document("meta") or {})
    return {flag for note in notes if isinstance(note, dict) for flag in note}


def memory_of(record: RecordSource) -> Frame | None:
    """The section, unless the record lacks it or a user has given its name to another."""
    contents = record.contents
    is_frame = MEMORY in contents.sections and contents.kind(MEMORY) == "frame"
    memory = contents.frame(MEMORY) if is_frame else None
    return memory if memory is not None and LENGTH in memory.meta else None


class Earlier(NamedTuple):
    """The record that frames are added to, and where those come among its own."""

    record: RecordSource
    memory: Frame
    #: How many of its frames come before the new ones.
    before: int
    #: Whether its next frame is of the same instant as the first new one.
    meets: bool = False
    #: Whether any of its frames stay from there on, among the new ones or after them.
    goes_on: bool = False

    @property
    def is_as_left(self) -> bool:
        """Whether no frames have been added or cut since the memory was written."""
        return bool(self.memory.meta.get(LENGTH) == self.record.count())

    def recalled(self, name: str, purpose: str = "") -> Block | None:
        """A block of the memory, if it was noted for the same `purpose`, such as a selection."""
        return self.memory.get(name) if self.memory.meta.get(name, "") == purpose else None

    def cannot_follow(self, flag: str, cause: str) -> InputError:
        return InputError(
            f"{flag} cannot follow on from {self.record.name}, since {cause}; "
            "convert all the parts in one command"
        )

    def refuse_later_frames(self, flag: str) -> None:
        if self.goes_on:
            raise self.cannot_follow(flag, "some of its frames would come after new ones")
