"""The `method` document of a run with a force field."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

_LEARNED_PAIR_STYLES = re.compile(
    r"\b(snap|pace|mliap|hdnnp|pod|rann|quip|uf3|deepmd|nequip|allegro|mace|m3gnet|mlip|nep)\b"
)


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
