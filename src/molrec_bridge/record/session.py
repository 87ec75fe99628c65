"""One writer of one record, from taking its lock to its last commit."""

from __future__ import annotations

import atexit
import contextlib
import os
import sys
import threading
import time
from collections.abc import Iterator

from molrec_bridge.codec.read.contents import Contents
from molrec_bridge.codec.read.layouts import PACKED
from molrec_bridge.codec.rewrite.ladder import Ladder
from molrec_bridge.codec.sections import documents
from molrec_bridge.errors import InputError, MolRecError, StorageError, suggestion
from molrec_bridge.model import Parts
from molrec_bridge.model.conventions import CONTENT_SECTIONS, DOCUMENT_SECTIONS
from molrec_bridge.options import Options
from molrec_bridge.storage import files, nodes
from molrec_bridge.storage.locations import Location, open_store
from molrec_bridge.storage.store import METADATA, Document
from molrec_bridge.storage.workspace import Workspace

#: Seconds from a frame to the start of the commit that covers it, at most.
COMMIT_INTERVAL = 1.0

MODES = ("r", "w", "x", "a")

_sessions: dict[str, Session] = {}


def check_mode(mode: str) -> None:
    if mode not in MODES:
        raise InputError(f"mode cannot be {mode!r}; {suggestion(mode, MODES)}")


def read_contents(location: Location, options: Options) -> Contents:
    """Open a record for reading, with everything that this process has written to it."""
    writer = _sessions.get(location.address)
    if writer is not None and writer.is_live and writer.has_content:
        writer.commit()
    return Contents(open_store(location, options.limits, options.storage_options), options)


@atexit.register
def _close_all() -> None:
    with contextlib.ExitStack() as stack:
        for session in list(_sessions.values()):
            stack.callback(
                session.close, failed=hasattr(sys, "last_value") and not hasattr(sys, "ps1")
            )


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_sessions.clear)


class Session:
    """A live session commits as it goes. Any other changes the record on closing, or not at all."""

    def __init__(self, location: Location, mode: str, options: Options, live: bool) -> None:
        self.location, self.options, self.is_live = location, options, live
        self._reports_status = False
        #: Whether closing without any content leaves what is at the path as it is.
        self.spares_when_empty = False
        self.has_content = self.closed = False
        self._process = os.getpid()
        #: Held while a frame is encoded and added. A commit takes only `_lock`, and so can overlap.
        self.turn = threading.RLock()
        self._lock = threading.RLock()
        self._depth = 0
        self._failure: BaseException | None = None
        self._timer: threading.Timer | None = None
        self._last_frame_at = -float("inf")
        self._ladder: Ladder | None = None
        self._contents: Contents | None = None
        # ASE never closes a trajectory, and notebook cells get run again.
        if mode != "x" and location.address in _sessions:
            _sessions[location.address].close()
        with files.reporting(location.name, "write it"):
            self.workspace = Workspace(location, mode, options.limits)
        _sessions[location.address] = self
        self.documents: dict[str, Document] = {}
        self._saved: dict[str, bytes] = {}
        with self.guard():
            self._load_documents()

    def _load_documents(self) -> None:
        if self.workspace.continues:
            contents = Contents(self.workspace.view(), self.options)
            for name in set(DOCUMENT_SECTIONS) & set(contents.sections):
                self.documents[name] = contents.document(name) or {}
            self._saved = {n: _serialized(document) for n, document in self.documents.items()}
            return
        self.documents["meta"] = documents.new_meta()
        self._saved["meta"] = _serialized(self.documents["meta"])
        self.workspace.stage("meta")
        self.workspace.put(f"meta/{METADATA}", self._saved["meta"])

    def check_open(self) -> None:
        failure, self._failure = self._failure, None
        if failure is not None:
            raise failure
        if self.closed:
            raise InputError(f"{self.location.name} is closed, or was opened again for writing")
        if self._process != os.getpid():
            raise StorageError(f"{self.location.name} belongs to the process that opened it")

    @contextlib.contextmanager
    def guard(self, fatal: bool = True) -> Iterator[None]:
        """Work on files. After a `fatal` failure the arrays cannot be trusted, so writing ends."""
        with self._lock:
            self.check_open()
            self._depth += 1
            try:
                with files.reporting(self.location.name, "write it"):
                    yield
            except BaseException:
                if fatal:
                    self.abort()
                raise
            finally:
                self._depth -= 1

    @contextlib.contextmanager
    def section(self, name: str) -> Iterator[str]:
        """A key under which to write a section that replaces the one of that name."""
        with self.guard(fatal=False), self.workspace.building(name) as key:
            yield key
        self.changed()

    def report_status(self) -> None:
        """Have `status` follow this writer: running until it closes, then succeeded or failed."""
        self._reports_status = True
        self.documents.setdefault("status", {})["state"] = "running"
        if not self.workspace.continues:
            _ = self.ladder

    def changed(self) -> None:
        self.has_content, self._contents = True, None

    @property
    def is_appending(self) -> bool:
        return self._ladder is not None

    @property
    def ladder(self) -> Ladder:
        if self._ladder is None:
            self._ladder = Ladder(self.workspace, self.options, self.guard)
            self._contents = None
        return self._ladder

    def end_appending(self) -> None:
        """Commit the frames so far, so that the sections around them can be replaced."""
        with self.guard():
            if self._ladder is not None:
                self._ladder.writer.commit()
            self._declare_layout()
            self._ladder = self._contents = None

    def append(self, parts: Parts) -> None:
        """Add a frame whose arrays nobody will change."""
        if self.closed or self._failure or self._process != os.getpid():
            self.check_open()
        self.ladder.add(parts)
        self.has_content, self._contents = True, None
        if not self.is_live or self.workspace.is_zip:
            return
        now = time.monotonic()
        if now - self._last_frame_at > COMMIT_INTERVAL:
            # A slow producer may be about to enter compiled code that lets no other thread run.
            self.commit()
            now = time.monotonic()
        elif self._timer is None:
            self._start_timer()
        self._last_frame_at = now

    def _start_timer(self) -> None:
        # Not a daemon: multiprocessing waits for threads, though it runs no exit handlers.
        self._timer = timer = threading.Timer(COMMIT_INTERVAL, self._commit_in_background)
        try:
            timer.start()
        except RuntimeError:  # the interpreter is shutting down
            self.commit()

    def _commit_in_background(self) -> None:
        with self._lock:
            try:
                if not self.closed:
                    self.commit()
            except Exception as error:
                self._failure = error

    def _stop_timer(self) -> None:
        timer, self._timer = self._timer, None
        if timer is not None:
            timer.cancel()

    def contents(self) -> Contents:
        """The record as this writer has it so far."""
        with self.guard():
            if self._contents is None:
                if self.is_live and self.has_content and not self.workspace.is_zip:
                    self.commit()
                layout = self._ladder.snapshot() if self._ladder else None
                self._contents = Contents(self.workspace.view(), self.options, False, layout)
            return self._contents

    def commit(self) -> None:
        """Make everything so far durable, and visible at the path."""
        with self.guard():
            self._stop_timer()
            sections = {*self.workspace.view().listing("")[0], *self.documents}
            if not sections & set(CONTENT_SECTIONS):
                self.ladder.writer.commit()
            # A document that cannot be written must not cost the frames, so it is reported last.
            problem = self._save_documents()
            if self._ladder is not None:
                self._ladder.writer.commit()
            self.workspace.publish()
            if self._withdraw_packed_module():
                self._save_documents()
            self._contents = None
        if problem is not None:
            raise problem

    def _declare_layout(self) -> None:
        meta = self.documents["meta"]
        if self._ladder is not None:
            documents.declare_module(meta, "fields")
            if self._ladder.writer.schema.kind == PACKED:
                documents.declare_module(meta, PACKED)
            elif not self.workspace.is_public("meta"):
                self._withdraw_packed_module()

    def _withdraw_packed_module(self) -> bool:
        """Where readers can see `meta`, this waits until they see the ragged trajectory."""
        if self._ladder is None or self._ladder.writer.schema.kind == PACKED:
            return False
        return self.documents["meta"]["modules"].pop(PACKED, None) is not None

    def _save_documents(self) -> InputError | None:
        meta, problem = self.documents["meta"], None
        if self.has_content or any(
            _differs(d, self._saved.get(n)) for n, d in self.documents.items()
        ):
            meta.pop("content_hash", None)
            meta.setdefault("molrec_version", documents.new_meta()["molrec_version"])
        self._declare_layout()
        for name, document in list(self.documents.items()):
            try:
                if name == "meta" and (wrong := documents.version_problem(document)):
                    raise InputError(wrong)
                data = _serialized(document)
            except InputError as error:
                problem = InputError(f"{self.location.name}: {name} was not saved: {error}")
                continue
            if name not in self._saved and not os.path.exists(self.workspace.path(name)):
                self.workspace.stage(name)
            if data != self._saved.get(name):
                self.workspace.put(f"{name}/{METADATA}", data)
                self._saved[name] = data
        return problem

    def close(self, failed: bool = False) -> None:
        """Commit and let go. After a failure, only a live session keeps what it was given."""
        if self._process != os.getpid():
            return
        with self.turn:
            self.close_dropped(failed)

    def close_dropped(self, failed: bool = False) -> None:
        """Close without waiting for a turn, once the owner is gone and so nobody adds frames.

        A finalizer may run in a thread that holds `_lock`, which must never wait for `turn`.
        """
        if self._process != os.getpid():
            return
        with self._lock:
            # The garbage collector can call this from the middle of a commit; exit closes it then.
            if self._depth:
                return
            if self.closed:
                if self._failure is not None:
                    self.check_open()
                return
            is_spared = self.spares_when_empty and not self.has_content
            if is_spared or (failed and not (self.is_live and self.has_content)):
                self.abort()
                return
            if self._reports_status:
                self.documents["status"]["state"] = "failed" if failed else "succeeded"
            failure, self._failure = self._failure, None
            try:
                self.commit()
            finally:
                self._release()
            if failure is not None:
                raise failure

    def abort(self) -> None:
        """Leave the record as its last commit left it."""
        if self.closed:
            return
        try:
            if self._ladder is not None:
                with contextlib.suppress(OSError, ValueError, MolRecError):
                    self._ladder.discard()
        finally:
            self._release()

    def _release(self) -> None:
        if not self.closed:
            self.closed = True
            self._stop_timer()
            self._ladder = self._contents = None
            del _sessions[self.location.address]
            self.workspace.release()


def _serialized(document: Document) -> bytes:
    return nodes.serialize(nodes.group_document(document))


def _differs(document: Document, saved: bytes | None) -> bool:
    try:
        return _serialized(document) != saved
    except InputError:
        return True
