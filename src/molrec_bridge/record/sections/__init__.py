"""The kinds of section, a module each. `table` says which section is of which kind."""

from __future__ import annotations

from collections.abc import Mapping
from typing import ClassVar

from molrec_bridge.checking.salvage import Salvage
from molrec_bridge.checking.validation import Validation
from molrec_bridge.codec import documents
from molrec_bridge.codec.contents import FRAME_MARK, SEQUENCE_MARK, Contents
from molrec_bridge.errors import InputError
from molrec_bridge.model import Frame
from molrec_bridge.record.access import Access
from molrec_bridge.record.writer import Writer
from molrec_bridge.storage.arrays.array import StoredArray
from molrec_bridge.storage.arrays.codecs import data_type, packages_of
from molrec_bridge.storage.seals import Document
from molrec_bridge.storage.stores.store import Store


class Section:
    """How a kind of section is read, written, summarised, checked and salvaged.

    The defaults suit a section that we do not understand: it is carried, and its checksums are
    checked. A `standard` section has a name that MolRec reserves, and follows MolRec's rules.
    """

    #: What `mrec info` calls it.
    kind: ClassVar[str] = "other"

    def __init__(self, standard: bool = False) -> None:
        self.is_standard = standard

    def recognizes(self, store: Store, name: str) -> bool:
        """Whether what is stored is this section, where a user may have taken the name."""
        return self.is_standard

    def read(self, access: Access, name: str) -> object:
        """What `record[name]` gives."""
        contents = access.contents()
        if access.writes and contents.is_group(name):
            return access.writer().sections.document(name)
        return contents.document(name)

    def write(self, writer: Writer, name: str, value: object) -> None:
        """Carry out `record[name] = value`."""
        raise InputError(f"a {type(value).__name__} is none of the four kinds of section")

    def summarize(self, contents: Contents, name: str) -> Document:
        """For `mrec info`, ready for JSON. `molrs_obstacles` may list what stops molrs."""
        return {"keys": []}

    def check(self, validation: Validation, name: str) -> None:
        """Hold it against its rules. The walk checks its chunks afterwards."""

    def salvage(self, salvage: Salvage, name: str) -> None:
        """Hide what is damaged, and patch `salvage.store` until the rest reads as it was."""
        salvage.check_arrays(name)


class DocumentSection(Section):
    """A dict, stored as the attributes of a group."""

    kind = "document"

    def read(self, access: Access, name: str) -> object:
        if access.writes and name in access.writer().documents:
            return access.writer().documents[name]
        return super().read(access, name)

    def write(self, writer: Writer, name: str, value: object) -> None:
        document = as_dict(name, value)
        for key in (FRAME_MARK, SEQUENCE_MARK):
            if key in document and not self.is_standard:
                raise InputError(
                    f"{name} cannot have the key {key!r}, which marks another kind of section"
                )
        writer.sections.put_document(name, document)

    def summarize(self, contents: Contents, name: str) -> Document:
        document = contents.document(name) or {}
        state = {"state": document.get("state")} if name == "status" else {}
        return {"keys": list(document), "values": document, **state}

    def check(self, validation: Validation, name: str) -> None:
        for key in documents.missing_keys(name, validation.contents.document(name) or {}):
            validation.fails(f"{name} has no {key}")


def as_dict(name: str, value: object) -> Document:
    """A copy of the mapping that was assigned to a section."""
    if not isinstance(value, Mapping) or isinstance(value, Frame):
        raise InputError(f"{name} must be a mapping, not {type(value).__name__}")
    return dict(value)


def array_summary(array: StoredArray, lead: int) -> Document:
    """The type of an array, and its shape after the `lead` axes of frames and rows."""
    facts: Document = {"dtype": data_type(array.dtype), "shape": list(array.shape[lead:])}
    if "unit" in array.attributes:
        facts["unit"] = array.attributes["unit"]
    if packages := packages_of(array.codec_names):
        facts["needs"] = packages
    return facts
