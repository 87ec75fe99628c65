"""Cutting frames off the end of a trajectory without copying those that stay."""

from __future__ import annotations

import copy
import shutil
import uuid

from molrec_bridge.codec.read.layouts import Layout
from molrec_bridge.codec.rewrite.form import Form
from molrec_bridge.codec.write.schema import Schema
from molrec_bridge.codec.write.writer import SequenceWriter
from molrec_bridge.model import Frame
from molrec_bridge.storage import files
from molrec_bridge.storage.arrays.array import StoredArray
from molrec_bridge.storage.commit.workspace import Workspace
from molrec_bridge.storage.seals import OURS, Document
from molrec_bridge.storage.stores.store import is_chunk_name


def shorten(stored: Layout, length: int, system: Frame | None, workspace: Workspace) -> None:
    """Stage the first frames of a trajectory of ours. Whole shards are shared with the old one."""
    key, form = stored.key, Form.of(stored)
    attributes: Document = copy.deepcopy(stored.attributes) | {"nstep": length}
    # With another id, the old one's readers notice that it is gone.
    attributes[OURS] |= {"nstep": length, "id": uuid.uuid4().hex}
    stored.close()
    workspace.stage_copy(key)

    # To a writer, the rows past the cut look like those that a kill leaves, and it drops them.
    shorter = Layout(workspace.view(), key, attributes)
    schema = Schema(form.kind, system, form.coordinates, form.precisions)
    writer = SequenceWriter(workspace, key, schema, form.compression, form.short_forms)
    writer.resume(shorter)
    shorter.close()
    workspace.put_group(key, writer.prepare_commit())

    for array in Layout(workspace.view(), key).arrays.values():
        _release_end(array, workspace)


def _release_end(array: StoredArray, workspace: Workspace) -> None:
    """Remove the shards past the array's end, and stop sharing the one that will be written to."""
    shard_rows = array.document["chunk_grid"]["configuration"]["chunk_shape"][0]
    whole_shards, rows_in_last = divmod(array.shape[0], shard_rows)
    for key in list(array.store.walk(array.key)):
        name = key.removeprefix(f"{array.key}/").replace("/", ".")
        if not is_chunk_name(name):
            continue
        shard, path = int(name.removeprefix("c.").partition(".")[0]), workspace.path(key)
        if shard == whole_shards and rows_in_last:
            with files.replacing(path) as temporary:
                shutil.copyfile(path, temporary)
        elif shard >= whole_shards:
            files.remove(path)
