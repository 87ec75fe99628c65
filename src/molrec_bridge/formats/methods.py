"""The `method` document of a run with a force field, from the files that say how it was made."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from typing import Any

_LEARNED_PAIR_STYLES = re.compile(
    r"\b(snap|pace|mliap|hdnnp|pod|rann|quip|uf3|deepmd|nequip|allegro|mace|m3gnet|mlip|nep)\b"
)
#: A quantity is text with its unit, such as `0.002 ps`. None stands for "not stated".
Parameters = dict[str, str | int | None]


def method_document(
    engine: str, version: str | None = None, parameters: Mapping[str, object] | None = None
) -> dict[str, Any]:
    """The document for a run, with only what is stated."""
    stated = {name: value for name, value in (parameters or {}).items() if value is not None}
    is_learned = _LEARNED_PAIR_STYLES.search(str(stated.get("pair_style")))
    document: dict[str, Any] = {
        "type": "ml" if is_learned else "classical",
        "description": f"{engine} run",
        "engine": {"name": engine} | ({"version": version} if version else {}),
    }
    return document | ({"parameters": stated} if stated else {})


def merged_methods(documents: Iterable[Mapping[str, Any] | None]) -> dict[str, Any] | None:
    """One document from those of a run's files.

    Parameters
    ----------
    documents
        The first wins where two differ. Those of another engine than its own are left out.
    """
    stated = [document for document in documents if document]
    if not stated:
        return None
    merged = dict(stated[0])
    for document in stated[1:]:
        if _package(document) != _package(merged):
            continue
        for key in ("engine", "parameters"):
            if key in document:
                merged[key] = {**document[key], **merged.get(key, {})}
    return merged


def _package(document: Mapping[str, Any]) -> str:
    """The engine's first word: one file of a run may say Amber, and another Amber sander."""
    return str(document.get("engine", {}).get("name")).partition(" ")[0]
