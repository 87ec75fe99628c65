"""The documents of an open record. They are dicts, and a commit saves those that changed."""

from __future__ import annotations

import os

from molrec_bridge.codec import documents
from molrec_bridge.codec.contents import Contents
from molrec_bridge.errors import InputError
from molrec_bridge.model.quantities import DOCUMENT_SECTIONS
from molrec_bridge.storage.commit.workspace import Workspace
from molrec_bridge.storage.seals import Document
from molrec_bridge.storage.stores.store import METADATA


class Documents(dict[str, Document]):
    """`meta`, `status`, `method`, and each other document that has been asked for."""

    def __init__(self, workspace: Workspace, stored: Contents | None) -> None:
        self._workspace = workspace
        self._saved: dict[str, bytes] = {}
        if stored is None:
            self["meta"] = documents.new_meta()
            self._save("meta")
            return
        for name in DOCUMENT_SECTIONS:
            if name in stored.sections:
                self.track(name, stored.document(name) or {})

    def track(self, name: str, document: Document) -> None:
        """Take a document as it is stored."""
        self[name] = document
        self._saved[name] = documents.serialized(document)

    def forget(self, name: str) -> None:
        """Its section has been replaced."""
        self.pop(name, None)
        self._saved.pop(name, None)

    def any_changed(self) -> bool:
        try:
            return any(documents.serialized(self[name]) != self._saved.get(name) for name in self)
        except InputError:
            return True

    def save(self) -> InputError | None:
        """Save each that can be saved, and return the error of one that cannot."""
        problem = None
        for name in list(self):
            try:
                self._save(name)
            except InputError as error:
                problem = InputError(f"{self._workspace.name}: {name} was not saved: {error}")
        return problem

    def _save(self, name: str) -> None:
        if name == "meta" and (problem := documents.version_problem(self[name])):
            raise InputError(problem)
        data = documents.serialized(self[name])
        if name not in self._saved and not os.path.exists(self._workspace.path(name)):
            self._workspace.stage(name)
        if data != self._saved.get(name):
            self._workspace.put(f"{name}/{METADATA}", data)
            self._saved[name] = data
