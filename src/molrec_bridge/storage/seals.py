"""The checksum in a node's metadata. It covers the values, however their JSON is spelled."""

from __future__ import annotations

import json
import re
from typing import Any

from molrec_bridge.errors import MALFORMED
from molrec_bridge.storage.arrays.compressors import checksum

Document = dict[str, Any]

#: The attribute, on arrays and on a sequence, under which this package keeps its own notes.
OURS = "molrec_bridge"
#: A frame's attributes are its keys, but no reader shows a tag that belongs to no key.
TAGS = "_meta_types"
#: What molrs leaves among the attributes of an array that it appends to.
MOLRS_MARK = "_zarrs"
ARRAY_FIELDS = (
    *("shape", "data_type", "chunk_grid", "chunk_key_encoding"),
    *("fill_value", "codecs", "dimension_names"),
)

_NAME = "mrec_checksum"
_FORM = re.compile("crc32c:[0-9a-f]{8}")
# What other writers add or leave out as they please.
_DEFAULTS = ('"configuration":{},', '"configuration":{"endian":"little"},')

_canonical = json.JSONEncoder(sort_keys=True, separators=(",", ":")).encode


def _seal_of(document: Document, attributes: Document) -> str:
    layout = _canonical([document.get(field) for field in ARRAY_FIELDS])
    for default in _DEFAULTS:
        layout = layout.replace(default, "")
    # zarr-python's copy moves a shard's index, whose own checksum shows a wrong place.
    layout = layout.replace('"index_location":"end"', '"index_location":"start"')
    values = {name: value for name, value in attributes.items() if name != MOLRS_MARK}
    return "crc32c:" + checksum((layout + _canonical(values)).encode())[::-1].hex()


def add_seal(document: Document) -> None:
    """Put the checksum in freshly parsed metadata. A group without attributes needs none."""
    take_seal(document)
    attributes = document["attributes"]
    if not attributes:
        return
    seal = _seal_of(document, attributes)
    if isinstance(attributes.get(TAGS), dict):
        attributes[TAGS][_NAME] = seal
    elif OURS not in attributes:
        attributes[OURS] = {_NAME: seal}
    elif isinstance(attributes[OURS], dict) and attributes[OURS]:
        attributes[OURS][_NAME] = seal


def take_seal(document: Document) -> str | None:
    """Remove the checksum from metadata, and return it if there was one."""
    attributes = document["attributes"]
    for holder, notes in attributes.items():
        for name, value in notes.items() if isinstance(notes, dict) else ():
            # Any two of its place, name and form identify it, so that no one bit can hide it.
            marks = (holder in (OURS, TAGS)) + (name == _NAME)
            if marks == 2 or (marks and isinstance(value, str) and _FORM.fullmatch(value)):
                del notes[name]
                if not notes and holder != TAGS:
                    del attributes[holder]
                return str(value) if marks == 2 else "misplaced"
    return None


def matches(document: Document, seal: str | None) -> bool:
    """Whether metadata has the values that the checksum taken from it was made of."""
    return seal == _seal_of(document, document["attributes"])


def is_unchanged(document: Document, seal: str | None) -> bool:
    """Whether metadata is as we wrote it, as far as can be told. Added frames are no change."""
    if seal is None or matches(document, seal):
        return True
    attributes = document["attributes"]
    try:
        if document["node_type"] == "group":
            # Whoever adds frames also rewrites the progressions of step and time.
            return bool(attributes["nstep"] > attributes[OURS]["nstep"])
        our_shape = [attributes[OURS]["written"][1], *document["shape"][1:]]
        # molrs leaves no mark once its process has made an array, so any sharded one may grow.
        may_grow = MOLRS_MARK in attributes or document["codecs"][0]["name"] == "sharding_indexed"
        # molrs first cuts off what a killed writer never committed. Cutting more is an error.
        is_resized = may_grow or document["shape"] < our_shape
    except MALFORMED:
        return False
    return is_resized and matches(document | {"shape": our_shape}, seal)
