"""Frame-shaped sections: `system`, `frame`, and any `Frame` under a name of the user's."""

from __future__ import annotations

from typing import cast

import numpy as np

from molrec_bridge.checking.patched import PatchedStore
from molrec_bridge.checking.salvage import Salvage
from molrec_bridge.checking.sequences import BOX_KEYS
from molrec_bridge.checking.validation import Validation
from molrec_bridge.codec import keys
from molrec_bridge.codec.contents import Contents
from molrec_bridge.codec.frames import (
    BOX_GROUPS,
    META_TYPES,
    arrays_in,
    block_form,
    given_name,
    read_frame,
)
from molrec_bridge.errors import (
    InputError,
)
from molrec_bridge.model import Array, Frame, Parts
from molrec_bridge.model.checks import check_labels, check_references, conform_column, short_label
from molrec_bridge.model.frame import columns_of
from molrec_bridge.model.quantities import COLUMN_DTYPES, COLUMN_QUANTITIES, KEY_QUANTITIES
from molrec_bridge.record.access import Access
from molrec_bridge.record.sections import Section, array_summary
from molrec_bridge.record.writer import Writer
from molrec_bridge.storage.arrays.array import StoredArray
from molrec_bridge.storage.arrays.codecs import data_type, packages_of
from molrec_bridge.storage.seals import Document


class FrameSection(Section):
    kind = "frame"

    def read(self, access: Access, name: str) -> Frame:
        frame = (access.contents().frame(name) or Frame()).copy()
        frame.units = access.units(name)
        return frame

    def write(self, writer: Writer, name: str, value: object) -> None:
        if self.is_standard:
            check_labels(value)
        writer.sections.put_frame(name, writer.frames.in_record_units(cast(Frame, value)))

    def summarize(self, contents: Contents, name: str) -> Document:
        attributes = contents.document(name) or {}
        groups = contents.store.children(name, "group")
        blocks, obstacles = {}, []
        for block in (block for block in groups if block not in BOX_GROUPS):
            arrays = arrays_in(contents.store, f"{name}/{block}")
            count, template = block_form(groups[block]["attributes"], arrays)
            if "count" not in groups[block]["attributes"]:
                obstacles.append(f"{name}/{block} has no count")
            for array in arrays.values():
                obstacles += molrs_obstacles(array)
                if array.shape[:1] != (count,):
                    obstacles.append(f"{array.key} is not flat")
            columns = {given_name(array): array_summary(array, 1) for array in arrays.values()}
            blocks[block] = {"count": count, "shape": template.shape, "columns": columns}
        return {
            "blocks": blocks,
            "box": any(group in groups for group in BOX_GROUPS),
            "keys": [key for key in attributes if key != META_TYPES and key not in keys.CODEC_KEYS],
            "molrs_obstacles": obstacles,
        }

    def check(self, validation: Validation, name: str) -> None:
        contents, store = validation.contents, validation.store
        groups = {key: node["attributes"] for key, node in store.children(name, "group").items()}
        has_counted_blocks = all(key == "box" or "count" in groups[key] for key in groups)
        if not self.is_standard and not has_counted_blocks:
            return  # a tree of the user's own, which only looks like a frame
        frame = contents.frame(name) or Frame()
        attributes = contents.document(name) or {}
        for key, tag in attributes.get(META_TYPES, {}).items():
            if key in attributes and not keys.fits_tag(tag, attributes[key]):
                validation.fails(
                    f"{name}: {key!r} is {attributes[key]!r:.60}, but its tag is {tag}"
                )
        for block, facts in groups.items():
            path = f"{name}/{block}"
            check_targets(validation, path, facts.get("targets"), set(store.listing(path)[0]))
        system = contents.frame("system") if name == "frame" else None
        check_rows(validation, name, frame, system, name)
        if self.is_standard:
            check_conventions(validation, name, frame)

    def salvage(self, salvage: Salvage, name: str) -> None:
        """No default may stand in for a mask, or for a part of the box, that is gone."""
        super().salvage(salvage, name)
        store = salvage.store
        if not self.is_standard and META_TYPES not in (store.attributes(name) or {}):
            return
        lost = sorted(key for key in salvage.lost if key.startswith(f"{name}/"))
        for mask in (key for key in lost if "/_validity/" in key):
            if store.node(column := mask.replace("/_validity/", "/", 1)):
                store.leave_out(column)
        parts = {
            part: array.read_whole() for part, array in arrays_in(store, f"{name}/box").items()
        }
        if name in salvage.rebuilt and _may_be_completed(parts):
            store.leave_out(f"{name}/box")
        elif any(key.startswith(f"{name}/box/") for key in lost):
            _keep_as_keys(store, name, parts)
        frame = read_frame(store, name, salvage.system if name == "frame" else None)
        if name == "system":
            salvage.system = frame


def molrs_obstacles(array: StoredArray) -> list[str]:
    """Why molrs would refuse a column."""
    stored = data_type(array.dtype)
    wanted = COLUMN_DTYPES.get(array.key.rpartition("/")[2], stored)
    is_refused = stored in ("float16", "float32") or stored != wanted
    obstacles = [f"it lacks the codec {package}" for package in packages_of(array.codec_names)]
    return [*obstacles, f"{array.key} is {stored}"] if is_refused else obstacles


def check_targets(validation: Validation, block: str, targets: object, columns: set[str]) -> None:
    """The columns that a block declares to refer to rows must exist."""
    for column in sorted(targets.keys() - columns) if isinstance(targets, dict) else ():
        validation.fails(f"{block} has a target for {column!r}, which is not a column")


def check_rows(
    validation: Validation, section: str, frame: Frame, system: Frame | None, where: str
) -> None:
    """Check row numbers and ids. `where` is the section, or the frame of a sequence."""
    around = dict(system.blocks) if system else {}
    if problem := short_label(frame, Parts(system, frame).atom_count()):
        validation.fails(f"{where} is cut short: {problem}")
    for name, block in frame.blocks.items():
        for column, target in block.targets.items():
            if target.startswith("/"):
                is_own = target.startswith(f"/{section}/")
                found = (
                    frame.get(target.split("/", 2)[2]) if is_own else validation.block_at(target)
                )
                around |= {} if found is None else {target: found}
            exists = target in around or target in frame or validation.is_in_a_sequence(target)
            if not exists and np.ma.count(block[column]):
                validation.fails(
                    f"{section}/{name}/{column} refers to {target}, which does not exist"
                )
        fixed = columns_of(system, name)
        if "id" in fixed and "id" in block and not np.array_equal(block["id"], fixed["id"]):
            validation.fails(f"{section}/{name}/id differs from system/{name}/id")
    try:
        # Each path is resolved above, so that none is looked for in the system again.
        check_references(Frame.of(around | frame.blocks, {}, None, None, None))
    except InputError as error:
        validation.fails(f"{where}: {error}")


def check_conventions(validation: Validation, section: str, frame: Frame) -> None:
    """Check the conventional columns, and note the quantities that need a unit."""
    quantities = validation.quantities
    for name, block in frame.blocks.items():
        for column, values in block.rows().items():
            try:
                conform_column(column, values)
            except InputError as error:
                validation.departs(f"{section}/{name}: {error}")
            if name == "atoms" and column in COLUMN_QUANTITIES:
                quantities[column] = COLUMN_QUANTITIES[column]
    quantities |= {key: KEY_QUANTITIES[key] for key in frame.meta if key in KEY_QUANTITIES}
    if frame.time is not None:
        quantities["time"] = "time"


def _may_be_completed(parts: dict[str, Array]) -> bool:
    """Whether a vector may stand in for one of length zero, as only the frame's keys would say."""
    if not parts.keys() >= {"vectors", "boundary"}:
        return False
    is_unit = np.isclose(np.linalg.norm(parts["vectors"], axis=0), 1)
    return bool((is_unit & ~parts["boundary"].astype(bool)).any())


def _keep_as_keys(store: PatchedStore, section: str, parts: dict[str, Array]) -> None:
    store.hide(f"{section}/box")
    attributes = store.attributes(section) or {}
    tags = attributes.setdefault(META_TYPES, {})
    for part, raw in (("vectors", keys.RAW_CELL), ("boundary", keys.RAW_BOUNDARY)):
        if raw in attributes:
            parts[part] = keys.from_json(tags.pop(raw), attributes.pop(raw))
    for part in parts.keys() & BOX_KEYS.keys():
        key, values = BOX_KEYS[part], parts[part].ravel()
        if key not in attributes and (tag := keys.tag_of(key, values)):
            attributes[key], tags[key] = keys.to_json(tag, values), tag
    store.put_group(section, attributes)
    names = ", ".join(key for part, key in BOX_KEYS.items() if part in parts)
    kept = f"what is intact of it is kept as the keys {names}" if names else "all of it"
    store.left_out.append(f"{section}/box as a whole ({kept})")
