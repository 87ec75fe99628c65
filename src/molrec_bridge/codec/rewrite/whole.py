"""Changes that go over whole sections: copying a record, replacing its frames, tiling them."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable

from molrec_bridge.codec.contents import Contents
from molrec_bridge.codec.read.layouts import Layout
from molrec_bridge.codec.rewrite import unknown
from molrec_bridge.codec.rewrite.annotations import copy_annotations
from molrec_bridge.codec.rewrite.form import Form
from molrec_bridge.codec.rewrite.trajectory import GrowingTrajectory, Keys, detach_structure
from molrec_bridge.errors import FormatError
from molrec_bridge.model import Parts
from molrec_bridge.model.quantities import DOCUMENT_SECTIONS
from molrec_bridge.storage import files, nodes
from molrec_bridge.storage.arrays import tiles
from molrec_bridge.storage.commit.workspace import Workspace, scratch_key
from molrec_bridge.storage.stores.store import METADATA, Store, join

_SCRATCH = Keys(scratch_key("trajectory"), scratch_key("system"))


def copy_other_content(source: Contents, workspace: Workspace) -> None:
    """Copy, byte for byte, all of a record but its frames and the text of its documents."""
    store = source.store
    for name in set(DOCUMENT_SECTIONS) & set(source.sections):
        if name != "meta":
            workspace.stage(name)
        for key in store.walk(name):
            if key != join(name, METADATA):
                _copy_file(store, key, workspace)
    workspace.put_group("", store.attributes(""))
    folders = store.listing("")[0]
    for name in source.other_content():
        workspace.stage(name, is_folder=name in folders)
        for key in store.walk(name) if name in folders else [name]:
            _copy_file(store, key, workspace)


def _copy_file(store: Store, key: str, workspace: Workspace) -> None:
    """A copy accepts metadata that was edited, once reading it has given the warning."""
    document = None
    if key.endswith(f"/{METADATA}"):
        with contextlib.suppress(FormatError):  # unknown content need not be Zarr that we can read
            document = store.node(key.removesuffix(f"/{METADATA}"))
    if document is not None and key in store.changes.files:
        workspace.put(key, nodes.serialize(document))
    else:
        workspace.copy_in(store, key, key)


def copy_unknown_parts(source: Contents, layout: Layout | None, workspace: Workspace) -> None:
    """Copy what we do not understand inside the frame sections of a record into staged ones."""
    if layout is not None:
        unknown.copy_from_sequence(layout, workspace, ["trajectory", "system"])
    for name in {"system", "frame"} & set(source.sections):
        unknown.copy_from_section(source.store, name, workspace, [name, "trajectory", "system"])
        if not workspace.is_public(name):
            copy_annotations(source.store, name, workspace)


def build_replacement(
    old: Contents, frames: Iterable[Parts], form: Form, workspace: Workspace
) -> GrowingTrajectory:
    """Write frames beside the old ones, which stay readable. A failure leaves nothing."""
    try:
        new = GrowingTrajectory(workspace, form, old.options, _unguarded, None, _SCRATCH)
        new.start()
        for parts in frames:
            new.add(parts)
        if not new.length and "system" in old.sections:
            new.system = old.frame("system")
        new.commit()
        if (layout := old.layout()) is not None:
            unknown.copy_from_sequence(layout, workspace, _SCRATCH)
        if "system" in old.sections and new.length:
            unknown.copy_from_section(old.store, "system", workspace, _SCRATCH[::-1])
    except BaseException:
        for key in _SCRATCH:
            workspace.drop(key)
        raise
    return new


def swap_in(new: GrowingTrajectory, old: Contents, workspace: Workspace) -> None:
    """Stage what `build_replacement` wrote in place of the old sections."""
    if new.system != old.frame("system"):
        detach_structure(workspace, old.options)
    old.close()
    workspace.rename(_SCRATCH.trajectory, "trajectory")
    if new.system is None:
        workspace.remove("system")
    elif new.made_system:
        workspace.rename(_SCRATCH.system, "system")
    workspace.drop(_SCRATCH.system)


def _unguarded(
    harmless: type[BaseException] | tuple[()] = (),
) -> contextlib.AbstractContextManager[None]:
    """The caller holds the guard, and nothing that fails in a scratch section does harm."""
    return contextlib.nullcontext()


def tile_atom_columns(layout: Layout, workspace: Workspace) -> None:
    """Rewrite the floats of a staged, packed trajectory for reading a few atoms over all frames."""
    for column in layout.tracks["atoms"].columns.values():
        if column.array.dtype.kind == "f":
            folder = workspace.path(column.array.key)
            tiled = folder + files.TEMPORARY_SUFFIX
            tiles.write_tiled(column.array, tiled)
            column.array.close()
            files.remove(folder)
            os.replace(tiled, folder)
