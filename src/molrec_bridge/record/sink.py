"""Writing a host's frames: choosing the section, and fitting them to an existing record."""

from __future__ import annotations

import weakref
from collections.abc import Mapping
from typing import Any, Self

from molrec_bridge.codec.sections import documents
from molrec_bridge.codec.sections.frames import write_frame
from molrec_bridge.errors import LimitError, Notices
from molrec_bridge.model import Frame, Parts, same_array
from molrec_bridge.model.checks import conform, different_element
from molrec_bridge.model.conventions import COLUMN_DTYPES, HOST_PREFIXES, KEY_QUANTITIES
from molrec_bridge.model.frame import columns_of, subset
from molrec_bridge.model.rescale import Rescaler
from molrec_bridge.model.units import Units
from molrec_bridge.options import Options
from molrec_bridge.record.session import Session
from molrec_bridge.storage.locations import Location

HOSTS = ("ase", "mdanalysis")
# Bookkeeping that says nothing about the physics, so that leaving it out is no loss.
_BOOKKEEPING = frozenset(
    {"ase_fields", "ase_momenta_ulp", "mda_fields", "mda_frame", "mda_topology"}
)


class FrameSink:
    """A live sink always writes a trajectory. Any other writes a lone frame as `frame`."""

    def __init__(
        self,
        location: Location,
        mode: str,
        options: Options,
        host: str | None,
        units: Units,
        live: bool,
    ) -> None:
        self.session = Session(location, mode, options, live)
        weakref.finalize(self, self.session.close_dropped, failed=not live).atexit = False
        self.notices = Notices(options.strict)
        #: Whether a frame that nothing follows becomes a `frame` section.
        self.may_snapshot = not live and options.layout in (None, "auto")
        self._held: Parts | None = None
        self._earlier = 0
        self._snapshot: Frame | None = None
        self._inherited: tuple[Frame | None, Frame | None] = (None, None)
        try:
            self._join(host, units)
        except BaseException:
            self.session.abort()
            raise

    def _join(self, host: str | None, units: Units) -> None:
        session, meta = self.session, self.session.documents["meta"]
        contents = session.contents() if session.workspace.continues else None
        self._stored_units, self._owner = units, host
        if contents is not None:
            layout = contents.layout()
            self._earlier = layout.length if layout else 0
            self._snapshot = None if self._earlier else contents.frame("frame")
        if contents and (
            self._earlier or "units" in meta or {"frame", "system"} & {*contents.sections}
        ):
            self.may_snapshot = False
            self._stored_units = contents.units("trajectory" if self._earlier else "frame")
            self._owner = next((name for name in contents.modules if name in HOSTS), None)
        else:
            if units.labels:
                meta["units"] = dict(units.labels)
            if host is not None:
                documents.declare_module(meta, host)
        self._length = self._earlier + (self._snapshot is not None)
        self.fit(host, units)

    def fit(self, host: str | None, units: Units) -> None:
        """Say whose frames come next, and in which units."""
        self._is_guest = host != self._owner
        self._rescale = Rescaler(
            units, self._stored_units, self.session.location.name, self.notices
        )
        self._rescale.idle |= units is self._stored_units

    def __len__(self) -> int:
        return self._length

    def earlier_system(self) -> Frame | None:
        """Say that more frames will come, and return the `system` that they can inherit."""
        if not self._length and not self.session.workspace.continues:
            return None
        if self._snapshot is not None:
            self._extend_snapshot(self._snapshot, None)
        self._release_held()
        return self.session.ladder.system

    def last_frame(self) -> Frame | None:
        """The frame that the record ends on, with the last time that any frame has, in ps."""
        frame = self._snapshot
        time = frame.time if frame else None
        if frame is None and self._length and (reader := self.session.contents().sequence()):
            frame = reader.read(reader.length - 1).joined()
            times = reader.layout.times
            time = times.last_known(reader.length) if times else None
        if frame is None:
            return None
        to_ps = Rescaler(self._stored_units, Units({"time": "ps"}), "", Notices())
        time = None if time is None else time * to_ps.factor("time", "time")
        return Frame.of(frame.blocks, frame.meta, frame.box, frame.step, time)

    def describe(self, name: str, document: Mapping[str, Any]) -> None:
        """Give the record a document such as `method`, unless it has one."""
        self.session.documents.setdefault(name, dict(document))

    def add(self, parts: Parts) -> None:
        """Take a frame whose arrays nobody will change."""
        if self._snapshot is not None:
            self._extend_snapshot(self._snapshot, None if self._is_guest else parts.system)
        parts = self.as_stored(parts)
        if self.may_snapshot and self._held is None:
            self._held = parts
        else:
            self._release_held()
            self.session.append(parts)
        self._length += 1

    def as_stored(self, parts: Parts) -> Parts:
        parts = self._rescale(parts)
        return self._as_guest(parts) if self._is_guest else parts

    def _release_held(self) -> None:
        held, self._held, self.may_snapshot = self._held, None, False
        if held is not None:
            self.session.append(held)

    def _extend_snapshot(self, frame: Frame, like: Frame | None) -> None:
        """Make the record's `frame` the first of its trajectory."""
        session, self._snapshot = self.session, None
        with session.guard():
            ladder = session.ladder
            ladder.add(ladder.parts_of(frame) if ladder.system else Parts.split(frame, like))
            with ladder.carrying(session.workspace.view()) as carrier:
                carrier.frame_section("frame", ["trajectory", "system"])
            session.workspace.remove("frame")

    def _as_guest(self, parts: Parts) -> Parts:
        """Exactness belongs to the host that made the record; another adds conventional fields."""
        if parts.system is None:
            parts = Parts.split(parts.state)
        dropped: list[str] = []
        state = _conventional(parts.state, dropped)
        given, ours = parts.system, self.session.ladder.system
        if given is not self._inherited[0] or ours is None:
            assert given is not None
            system = conform(_conventional(given, dropped))
            inherits = ours is not None and _same_atoms(system, ours, dropped)
            self._inherited = given, None if inherits else system
        if self._inherited[1] is None and ours is not None and "atoms" in state:
            state["atoms"] = subset(state["atoms"], state["atoms"].keys() - ours["atoms"].keys())
        if lost := sorted(set(dropped) - _BOOKKEEPING):
            self.notices.lost(
                f"{self.session.location.name} starts with frames from another program, so only "
                f"conventional fields are appended; left out: {', '.join(lost)}",
                kind="guest",
            )
        return Parts(self._inherited[1], state)

    def write_section(self, name: str, frame: Frame) -> None:
        with self.session.section(name) as key:
            write_frame(self.session.workspace.path(key), frame, self.session.options)

    def settle(self) -> None:
        """No more frames will come: write the one that is held, if any."""
        if self._held is not None:
            try:
                self.write_section("frame", self._held.joined())
                self._held = None
            except LimitError:  # its meta is too large for attributes, but fits per-step arrays
                self._release_held()

    def close(self, failed: bool = False) -> None:
        try:
            if not failed and not self.session.closed:
                self.settle()
        except BaseException:
            self.session.abort()
            raise
        self.session.close(failed)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self.close(failed=kind is not None)


def _conventional(frame: Frame, dropped: list[str]) -> Frame:
    blocks = {}
    for name, block in frame.blocks.items():
        kept = subset(block, COLUMN_DTYPES)
        dropped += [column for column in block if column not in kept]
        if name == "atoms" or (kept.columns and "atomi" in kept):
            blocks[name] = kept
    meta = {key: value for key, value in frame.meta.items() if key in KEY_QUANTITIES}
    dropped += [key for key in frame.meta if key not in meta]
    for index, name in enumerate(dropped):
        if name not in _BOOKKEEPING and name.startswith(HOST_PREFIXES):
            dropped[index] = name.partition("_")[2]
    return Frame.of(blocks, meta, frame.box, frame.step, frame.time)


def _same_atoms(given: Frame, ours: Frame, dropped: list[str]) -> bool:
    """Whether count and elements agree. If so, what else `given` says differently is dropped."""
    if "atoms" not in given or "atoms" not in ours or given["atoms"].count != ours["atoms"].count:
        return False
    if different_element(given["atoms"], ours["atoms"]) is not None:
        return False
    for name, block in given.blocks.items():
        stored = columns_of(ours, name)
        differing = [n for n in block if n not in stored or not same_array(block[n], stored[n])]
        dropped += differing if name == "atoms" else [name] * bool(differing)
    return True
