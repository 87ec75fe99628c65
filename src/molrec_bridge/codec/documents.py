"""The rules for `meta`, `status` and `method`."""

from __future__ import annotations

import datetime
import json
from collections.abc import Mapping
from numbers import Integral
from typing import Any

from molrec_bridge._version import __version__
from molrec_bridge.model.quantities import MOLREC_VERSION
from molrec_bridge.model.units import ASE_UNITS, expand
from molrec_bridge.storage import nodes
from molrec_bridge.storage.seals import Document

#: The version of each module that this release writes. A newer major version is refused.
MODULES = {"packed": [1, 0], "fields": [1, 0], "ase": [1, 0], "mdanalysis": [1, 0]}
#: The key of `meta` that lists the files which had changed when a writer of ours built on them.
UNVERIFIED = "unverified_metadata"


def new_meta() -> Document:
    return {
        "molrec_version": MOLREC_VERSION,
        "creator": {"name": "molrec-bridge", "version": __version__},
        "created_at": datetime.datetime.now().astimezone().isoformat(timespec="seconds"),
    }


def version_problem(meta: Document) -> str | None:
    version = meta.get("molrec_version", MOLREC_VERSION)
    if not isinstance(version, Integral) or isinstance(version, bool) or int(version) < 1:
        return (
            f"molrec_version must be an integer from 1, not {json.dumps(version, default=str):.40}"
        )
    if int(version) > MOLREC_VERSION:
        return f"molrec_version {version} is newer than this reader's {MOLREC_VERSION}; upgrade it"
    return None


def module_problem(modules: Document) -> str | None:
    for name in modules.keys() & MODULES.keys():
        version = modules[name].get("version") if isinstance(modules[name], dict) else None
        if not (isinstance(version, list) and len(version) == 2 and type(version[0]) is int):
            return f"module {name!r} needs a version of the form [major, minor]"
        if version[0] > MODULES[name][0]:
            return f"module {name!r} has version {version}, newer than this reader's; upgrade it"
    return None


def stated_labels(meta: Document) -> dict[str, str]:
    """The unit of each quantity. Other writers may keep further facts beside the labels."""
    units = meta.get("units") or {}
    if isinstance(units, dict):
        known = {"preset", *ASE_UNITS}
        units = {key: unit for key, unit in units.items() if key in known or isinstance(unit, str)}
    return expand(units)


def state_units(meta: Document, labels: Mapping[str, str]) -> None:
    """Set the labels, spell out a preset, and keep whatever else is beside them."""
    old = meta.get("units")
    others = {key: old[key] for key in old if key != "preset"} if isinstance(old, dict) else {}
    meta["units"] = others | stated_labels(meta) | dict(labels)


def declare_module(meta: Document, name: str) -> None:
    meta.setdefault("modules", {}).setdefault(name, {"version": list(MODULES[name])})


def serialized(document: Document) -> bytes:
    """The file that holds a document."""
    return nodes.serialize(nodes.group_document(document))


def missing_keys(section: str, document: Document) -> list[str]:
    """The keys that the specification requires of this document, and that it lacks."""
    required = {"status": ["state"], "method": ["type", "description", "engine.name"]}
    missing = []
    for path in required.get(section, []):
        value: Any = document
        for key in path.split("."):
            value = value.get(key) if isinstance(value, dict) else None
        if not isinstance(value, str):
            missing.append(path)
    return missing
