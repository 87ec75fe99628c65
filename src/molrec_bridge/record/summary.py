"""What a record holds, from its metadata."""

from __future__ import annotations

import math

from molrec_bridge.codec import attachments, keys
from molrec_bridge.codec.contents import Contents
from molrec_bridge.codec.forcefields import broken_rules
from molrec_bridge.codec.frames import BOX_GROUPS, META_TYPES, arrays_in, block_form, given_name
from molrec_bridge.codec.read.layouts import LEGACY, PACKED, Layout
from molrec_bridge.model import Frame
from molrec_bridge.model.quantities import COLUMN_DTYPES
from molrec_bridge.storage.arrays.array import StoredArray
from molrec_bridge.storage.arrays.codecs import data_type, packages_of
from molrec_bridge.storage.arrays.metadata import parsing
from molrec_bridge.storage.seals import Document
from molrec_bridge.storage.stores.zips import ZipStore


def summarize(contents: Contents) -> Document:
    """A JSON-ready description. Of arrays it reads a force field, and the ends of `time`."""
    store = contents.store
    obstacles = []
    if isinstance(store, ZipStore) and not store.is_canonical:
        obstacles.append("the zip is deflated or has a folder prefix")
    sections = {}
    for name in contents.sections:
        kind = contents.kind(name)
        with parsing(store, name):
            sections[name] = {"kind": kind, **_section(contents, name, kind, obstacles)}
    trajectory = sections.get("trajectory", {})
    packages = _packages_needed(sections)
    return {
        "path": store.name,
        "molrec_version": contents.meta.get("molrec_version"),
        **{
            key: contents.meta.get(key) for key in ("creator", "created_at", "source", "processing")
        },
        "modules": sorted(contents.modules),
        "units": contents.meta.get("units") or {},
        "layout": trajectory.get("layout"),
        "frames": trajectory.get("frames", int("frame" in sections)),
        "time_span": trajectory.get("time_span"),
        "size_bytes": sum(map(store.file_size, store.walk())),
        "packages_needed": packages,
        "molrs_readable": not obstacles,
        "molrs_obstacles": list(dict.fromkeys(obstacles)),
        "sections": sections,
    }


def _packages_needed(sections: Document) -> list[str]:
    groups = [section.get("arrays", {}) for section in sections.values()]
    for section in sections.values():
        groups += [block["columns"] for block in section.get("blocks", {}).values()]
    return sorted({name for group in groups for a in group.values() for name in a.get("needs", ())})


def _section(contents: Contents, name: str, kind: str, obstacles: list[str]) -> Document:
    store = contents.store
    if name not in ("frame", "system", "trajectory", "forcefield"):
        obstacles = []  # molrs reads no other section, so nothing in one stops it
    if kind == "sequence":
        layout = contents.layout(name)
        assert layout is not None
        return _sequence(layout, obstacles)
    attributes = {} if kind == "other" else contents.document(name) or {}
    if name == attachments.SECTION and attachments.holds_attachments(store):
        files = attachments.read_attachments(store)
        return {"files": {file: attachment.size for file, attachment in files.items()}}
    if kind == "arrays":
        observables = {}
        for folder, array in arrays_in(store, name).items():
            unit = (store.attributes(f"{name}/meta/{folder}") or {}).get("unit")
            observables[given_name(array)] = _column(array, 0) | {"unit": unit}
        return {"arrays": observables}
    if kind == "frame":
        return _frame_section(contents, name, attributes, obstacles)
    if name == "status":
        return {"keys": list(attributes), "state": attributes.get("state")}
    return {"keys": list(attributes)}


def _frame_section(
    contents: Contents, name: str, attributes: Document, obstacles: list[str]
) -> Document:
    store = contents.store
    if name == "forcefield":
        rules = broken_rules(contents.frame(name) or Frame())
        obstacles += [f"forcefield {rule}" for rule in rules]
    blocks, groups = {}, store.children(name, "group")
    for block in (block for block in groups if block not in BOX_GROUPS):
        arrays, facts = arrays_in(store, f"{name}/{block}"), groups[block]["attributes"]
        count, template = block_form(facts, arrays)
        if "count" not in facts:
            obstacles.append(f"{name}/{block} has no count")
        for array in arrays.values():
            obstacles += _array_obstacles(array)
            if array.shape[:1] != (count,):
                obstacles.append(f"{array.key} is not flat")
        columns = {given_name(array): _column(array, 1) for array in arrays.values()}
        blocks[block] = {"count": count, "shape": template.shape, "columns": columns}
    listed = [key for key in attributes if key != META_TYPES and key not in keys.CODEC_KEYS]
    return {"blocks": blocks, "box": any(n in groups for n in BOX_GROUPS), "keys": listed}


def _column(array: StoredArray, lead: int) -> Document:
    facts: Document = {"dtype": data_type(array.dtype), "shape": list(array.shape[lead:])}
    if "unit" in array.attributes:
        facts["unit"] = array.attributes["unit"]
    if packages := packages_of(array.codec_names):
        facts["needs"] = packages
    return facts


def _array_obstacles(array: StoredArray) -> list[str]:
    stored = data_type(array.dtype)
    wanted = COLUMN_DTYPES.get(array.key.rpartition("/")[2], stored)
    is_refused = stored in ("float16", "float32") or stored != wanted
    obstacles = [f"it lacks the codec {package}" for package in packages_of(array.codec_names)]
    return [*obstacles, f"{array.key} is {stored}"] if is_refused else obstacles


def _sequence(layout: Layout, obstacles: list[str]) -> Document:
    blocks = {}
    for name, track in layout.tracks.items():
        lead = 2 if layout.kind == PACKED else 1
        columns = {column.name: _column(column.array, lead) for column in track.columns.values()}
        count = None if track.is_padded else track.rows
        blocks[name] = {"count": count, "shape": track.template.shape, "columns": columns}
    if layout.kind in (PACKED, LEGACY):
        obstacles.append(f"the trajectory is {layout.kind}; convert it with --layout ragged")
    else:
        for track in layout.tracks.values():
            obstacles += [o for c in track.columns.values() for o in _array_obstacles(c.array)]
    span: list[float | None] | None = None
    if layout.times is not None and layout.length:
        ends = [layout.times.at(frame) for frame in (0, layout.length - 1)]
        span = [time if math.isfinite(time) else None for time in ends]
    return {
        "layout": layout.kind,
        "frames": layout.length,
        "time_span": span,
        "blocks": blocks,
        "box": layout.box is not None,
        "keys": [k.column.name for name, k in layout.keys.items() if name not in keys.CODEC_KEYS],
    }
