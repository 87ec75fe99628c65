"""Removing the copies of metadata that zarr-python keeps in a group, which a change makes stale."""

from __future__ import annotations

import contextlib
import json

from molrec_bridge.errors import FormatError
from molrec_bridge.storage.commit.workspace import Workspace
from molrec_bridge.storage.stores.store import CONSOLIDATED, METADATA, join, parse_node


def drop_consolidated(workspace: Workspace) -> None:
    """From the root, the sections, and the groups of the trajectory, which grow in place."""
    store = workspace.view()
    blocks = [f"trajectory/{name}" for name in store.listing("trajectory")[0]]
    for key in ["", *store.listing("")[0], *blocks]:
        file = join(key, METADATA)
        data = store.metadata_bytes(file) or b""
        if CONSOLIDATED.encode() not in data:
            continue
        with contextlib.suppress(FormatError):  # unknown content need not be Zarr that we can read
            # Its checksum stays as it is, right or wrong.
            document = parse_node(data, file, store.limits)
            if document.pop(CONSOLIDATED, None) is not None:
                workspace.put(file, json.dumps(document).encode())
