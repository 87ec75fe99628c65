"""Restoring metadata that our notes or its checksum prove to have had other values."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from molrec_bridge.errors import MALFORMED, FormatError, LimitError
from molrec_bridge.limits import Limits
from molrec_bridge.storage import seals
from molrec_bridge.storage.seals import OURS, Document
from molrec_bridge.storage.stores.store import parse_node

# Each bit is tried in turn, so the time grows with the square of the size.
_LARGEST_SEARCHED = 8 << 10


def is_sound(data: bytes, limits: Limits) -> bool:
    document, seal = _parsed(data, limits)
    return document is not None and seals.is_unchanged(document, seal) and not _lengthen(document)


def mended(data: bytes, limits: Limits) -> Document | None:
    """The metadata that was written, if only a length or a single bit has changed."""
    document, seal = _parsed(data, limits)
    if document and _lengthen(document) and (seal is None or seals.matches(document, seal)):
        return document
    if len(data) > _LARGEST_SEARCHED:
        return None
    for candidate in _with_one_bit_flipped(data):
        document, seal = _parsed(candidate, limits)
        if document is None:
            continue
        is_bare_group = document["node_type"] == "group" and not document["attributes"]
        if seals.matches(document, seal) if seal else is_bare_group:
            return document
    return None


def _parsed(data: bytes, limits: Limits) -> tuple[Document | None, str | None]:
    try:
        document = parse_node(data, "", limits)
    except (FormatError, LimitError):
        return None, None
    return document, seals.take_seal(document)


def _lengthen(document: Document) -> bool:
    """Give an array or a sequence the length in our notes. False if it was not shorter."""
    attributes = document["attributes"]
    with contextlib.suppress(*MALFORMED):
        notes = attributes[OURS]
        if document["node_type"] == "group":
            if attributes["nstep"] < notes["nstep"]:
                attributes["nstep"] = notes["nstep"]
                return True
        elif document["shape"][0] < notes["written"][1] and seals.MOLRS_MARK not in attributes:
            document["shape"][0] = notes["written"][1]
            return True
    return False


def _with_one_bit_flipped(data: bytes) -> Iterator[bytes]:
    for place, byte in enumerate(data):
        for bit in range(8):
            yield data[:place] + bytes([byte ^ 1 << bit]) + data[place + 1 :]
