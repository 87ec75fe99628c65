"""The `MREC` writers."""

from __future__ import annotations

import os
from typing import Any

from MDAnalysis.coordinates.base import WriterBase
from MDAnalysis.core.groups import AtomGroup

from molrec_bridge.errors import InputError
from molrec_bridge.mdanalysis import internals
from molrec_bridge.mdanalysis.encoder import GroupEncoder
from molrec_bridge.options import Options
from molrec_bridge.record.host import MDANALYSIS
from molrec_bridge.record.writer import Writer
from molrec_bridge.storage.locations import Location, looks_like_record

# Generic code passes these to any writer. A record takes its times from the frames.
_FOR_OTHER_FORMATS = ("convert_units", "dt", "start", "step", "remarks", "multiframe", "format")


def atoms_of(thing: Any) -> Any:
    """The atoms of a Universe or a group. An updating group stays one."""
    if isinstance(thing, AtomGroup):
        return thing
    if not hasattr(thing, "atoms"):
        raise TypeError(f"expected a Universe or an AtomGroup, not {type(thing).__name__}")
    return thing.atoms


def reads_from(universe: Any, location: Location) -> bool:
    reader = getattr(universe, "trajectory", None)
    paths = [getattr(each, "filename", None) for each in getattr(reader, "readers", [reader])]
    is_lazy = not hasattr(reader, "coordinate_array")
    return is_lazy and any(
        p and isinstance(p, str) and Location.of(p).address == location.address for p in paths
    )


class MRECWriter(WriterBase):  # type: ignore[misc]
    """Writes topology and frames, committing as it goes. Takes `append` and the write options."""

    format = "MREC"
    multiframe = True
    singleframe = False
    _is_live = True
    _writer: Writer | None = None

    def __init__(
        self, filename: Any, n_atoms: int | None = None, append: bool = False, **kwargs: Any
    ) -> None:
        path = os.fspath(filename)
        # This is what AtomGroup.write makes of a name that ends in a slash.
        if os.path.basename(path).lower() == ".mrec" and looks_like_record(os.path.dirname(path)):
            path = os.path.dirname(path)
        self.filename, self.n_atoms, self._appends = path, n_atoms, append
        options = Options.of({k: v for k, v in kwargs.items() if k not in _FOR_OTHER_FORMATS})
        is_live = self._is_live and not internals.called_by_group_write()
        # Only a first frame replaces a record: this may be a mistake, on the Universe's own file.
        self._writer = Writer(
            Location.of(path),
            "a" if append else "w",
            options,
            MDANALYSIS,
            live=is_live,
            owner=self,
            spares_old_record=True,
        )
        self._encoder = GroupEncoder(self._writer.notices)
        self._universe = None

    def _write_next_frame(self, obj: Any) -> None:
        assert self._writer is not None
        group = atoms_of(obj)
        if group.universe is not self._universe:
            if not self._appends and reads_from(group.universe, self._writer.location):
                raise InputError(
                    f"{self.filename} is what this Universe reads its frames from; "
                    "write to another path, or use bridge.save, which can replace its source"
                )
            self._universe = group.universe
        with self._writer.frame_lock:
            self._writer.add(self._encoder.encode(group))

    def flush(self) -> None:
        """Make every frame so far durable."""
        if self._writer is not None and self._writer.is_live and len(self._writer):
            self._writer.commit()

    def close(self) -> None:
        if self._writer is not None:
            self._writer.close()

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if self._writer is not None:
            self._writer.close(failed=kind is not None)


class MRECFrameWriter(MRECWriter):
    """What `AtomGroup.write` uses for one frame, which it stores as a `frame` section."""

    format = "MREC"
    multiframe = False
    singleframe = True
    _is_live = False
