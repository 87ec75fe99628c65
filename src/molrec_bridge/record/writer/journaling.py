"""Keeping the frames since the last commit in the journal, where a kill cannot take them."""

from __future__ import annotations

import contextlib
from typing import NamedTuple

from molrec_bridge.codec import journal_entries
from molrec_bridge.errors import InputError
from molrec_bridge.model import Frame
from molrec_bridge.options import Options
from molrec_bridge.storage.commit.journal import JournalWriter
from molrec_bridge.storage.seals import OURS, Document


class Base(NamedTuple):
    """The committed trajectory that a journal continues. It fits no other, nor this one later."""

    id: str | None
    nstep: int

    @classmethod
    def of(cls, attributes: Document | None) -> Base:
        attributes = attributes or {}
        return cls(attributes.get(OURS, {}).get("id"), attributes.get("nstep", 0))


class Journal:
    """Begun by the first frame after a commit, and removed by the next commit."""

    def __init__(self, root: str, options: Options) -> None:
        self._root, self._options = root, options
        self._file: JournalWriter | None = None
        #: None while there is no commit that frames could be added to.
        self.base: Base | None = None
        self._frames = 0
        self._encoder = journal_entries.Encoder()

    def add(self, number: int, frame: Frame, has_system: bool) -> bool:
        """Write down the frame of that number. False means that only a commit can keep it."""
        if self.base is None or number != self.base.nstep + self._frames:
            return False
        try:
            entry = self._encoder.encode(frame, has_system)
            self._file = self._file or self._begin(self.base)
            self._file.append(entry)
        except (InputError, OSError):
            return False
        self._frames += 1
        return True

    @property
    def is_in_place(self) -> bool:
        """Whether it has been begun, and nobody has taken it or moved the record since."""
        return self._file is not None and self._file.is_in_place

    def abandon_file(self) -> None:
        """A file that is not in its place keeps no frames, so the next needs a commit."""
        if self._file is not None:
            self.close()

    def _begin(self, base: Base) -> JournalWriter:
        header = {"base": base._asdict(), "precision": self._options.group_precisions()}
        return JournalWriter(self._root, header, self._options.lock)

    def restart(self, base: Base | None) -> None:
        """Everything in it has been committed, as `base`."""
        if self._file is not None:
            # If it stays, the next opener sees that it is spent.
            with contextlib.suppress(OSError):
                self._file.remove()
        self._file, self.base, self._frames = None, base, 0

    def close(self) -> None:
        """Leave what is in it to the next opener."""
        if self._file is not None:
            self._file.close()
        self._file = self.base = None
