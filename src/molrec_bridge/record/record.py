"""`open`, and the record that it returns."""

from __future__ import annotations

from collections.abc import Mapping, MutableMapping
from typing import Any, Self, Unpack

from molrec_bridge.codec.metrics import holds_metrics
from molrec_bridge.errors import InputError, suggestion
from molrec_bridge.model import Frame
from molrec_bridge.model.quantities import DOCUMENT_SECTIONS
from molrec_bridge.model.series import Observable
from molrec_bridge.options import OptionArguments, Options
from molrec_bridge.record.access import Access
from molrec_bridge.record.display import as_html
from molrec_bridge.record.inspection import summarize
from molrec_bridge.record.sections.attachments import Attachments
from molrec_bridge.record.sections.metrics import Metrics
from molrec_bridge.record.sections.observables import Observables
from molrec_bridge.record.sections.table import SECTIONS, section_for, stored_section
from molrec_bridge.record.sequence import FrameSequence
from molrec_bridge.storage.stores.locations import Location, PathLike

MODES = ("r", "w", "x", "a")
_ASSIGNABLE = [name for name, row in SECTIONS.items() if row.is_standard and name != "trajectory"]


def open(path: PathLike, mode: str = "r", **options: Unpack[OptionArguments]) -> Record:
    """Open a record.

    Parameters
    ----------
    path : str or path-like
        A folder or a zip. For reading, also a URL.
    mode : {"r", "w", "x", "a"}, default "r"
        Read; replace; create, and fail if the path is taken; add to, or create.
    **options
        The read and write options, such as `units`, `layout`, `compression` and `precision`.

    Returns
    -------
    Record
    """
    return Record(Location.of(path), mode, Options.of(options))


def check_mode(mode: str) -> None:
    if mode not in MODES:
        raise InputError(
            f"mode cannot be {mode!r}; use 'r' to read, 'a' to read and add, 'x' to create, "
            "or 'w' to erase what is there"
        )


class _SectionAttribute:
    """A standard section as an attribute, which is None where the record lacks it."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, record: Record | None, owner: type) -> Any:
        if record is None:
            return self
        if self._name not in record:
            return None
        return record[self._name]

    def __set__(self, record: Record, value: object) -> None:
        record[self._name] = value


class Record:
    """An open record, from `open`. Sections are attributes, and `record[name]` reaches any other.

    A writer saves changes made in place to a section or an observable, when it flushes or closes.
    A reader gives copies, and pickles as its path.
    """

    meta = _SectionAttribute()
    status = _SectionAttribute()
    method = _SectionAttribute()
    system = _SectionAttribute()
    frame = _SectionAttribute()
    forcefield = _SectionAttribute()

    def __init__(self, location: Location, mode: str, options: Options) -> None:
        check_mode(mode)
        self._access = Access(location, mode, options)
        self.mode = mode

    def __setattr__(self, name: str, value: object) -> None:
        if not (name.startswith("_") or name == "mode" or hasattr(type(self), name)):
            raise InputError(
                f"record.{name} is not a section, and would not be saved; "
                f"{suggestion(name, _ASSIGNABLE)} (record[{name!r}] = ... saves one of your own)"
            )
        super().__setattr__(name, value)

    @property
    def path(self) -> str:
        """The path or URL, without credentials."""
        return self._access.location.name

    @property
    def sections(self) -> list[str]:
        """The names of the sections."""
        documents = self._access.writer().documents if self._access.writes else {}
        return sorted({*self._access.contents().sections, *documents})

    @property
    def trajectory(self) -> FrameSequence | None:
        """The frames. A writer always has a trajectory, which is stored once it gets a frame."""
        if not self._access.writes and "trajectory" not in self:
            return None
        return FrameSequence(self._access, "trajectory")

    @property
    def observables(self) -> MutableMapping[str, Observable] | None:
        """Results by name. A writer always has this mapping, and saves what is put in it."""
        if not self._access.writes and "observables" not in self:
            return None
        return Observables(self._access, "observables")

    @observables.setter
    def observables(self, observables: Mapping[str, Observable]) -> None:
        self["observables"] = observables

    @property
    def attachments(self) -> Attachments:
        """The original files, as bytes by name; empty if there are none. A writer saves changes."""
        return Attachments(self._access)

    @property
    def metrics(self) -> Metrics | None:
        """The curves of a run by name. A writer always has this mapping, and logs to it."""
        if not self._access.writes and not holds_metrics(self._access.contents().store):
            return None
        return Metrics(self._access)

    def __contains__(self, name: str) -> bool:
        if self._access.writes and name in DOCUMENT_SECTIONS:
            return name in self._access.writer().documents
        return name in self._access.contents().sections

    def __getitem__(self, name: str) -> Any:
        """A dict, a Frame, a mapping of Observables or a FrameSequence, by the section's kind."""
        if name not in self:
            raise KeyError(
                f"{self.path} has no section {name!r}; {suggestion(name, self.sections)}"
            )
        # A standard section needs no look at the record, for which a writer would have to commit.
        section = SECTIONS.get(name)
        if section is None or not section.is_standard:
            section = stored_section(self._access.contents().store, name)
        value = section.read(self._access, name)
        if not (self._access.writes and isinstance(value, Frame)):
            return value
        writer = self._access.writer()
        return writer.edits.hand_out(
            name,
            value,
            lambda: writer.contents().frame(name),
            lambda changed: section.write(writer, name, changed),
        )

    def __setitem__(self, name: str, value: object) -> None:
        """Write a whole section, of the kind that `value` is."""
        writer = self._access.writer()
        section_for(name, value).write(writer, name, value)
        writer.edits.assigned(value, name)

    def flush(self) -> None:
        """Make everything written so far durable."""
        self._access.writer().commit()

    def refresh(self) -> None:
        """See what has been committed since the record was opened."""
        self._access.refresh()

    def close(self) -> None:
        """Commit what has been written, and let go of the files."""
        self._access.close(failed=False)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._access.close(failed=kind is not None)

    def __repr__(self) -> str:
        if self._access.is_closed:
            return f"<Record {self.path!r}, closed>"
        frames = self._access.sequence_length("trajectory")
        return f"<Record {self.path!r} mode={self.mode!r} sections={self.sections} frames={frames}>"

    def _repr_html_(self) -> str | None:
        return None if self._access.is_closed else as_html(summarize(self._access.contents()))
