"""The `method` document of a run with a force field, from the files that say how it was made."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

_LEARNED_PAIR_STYLES = re.compile(
    r"\b(snap|pace|mliap|hdnnp|pod|rann|quip|uf3|deepmd|nequip|allegro|mace|m3gnet|mlip|nep)\b"
)
MINIMIZERS = ("steep", "cg", "l-bfgs", "minimization")
#: What each kind of coupling holds constant.
TARGETS = {"thermostat": "temperature", "barostat": "pressure"}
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
        The first may be None. It wins, and the others add the parameters on which they agree.
        Those of another engine than the first that is stated are left out.
    """
    given = list(documents)
    stated = [document for document in given if document]
    if len(stated) < 2:
        return dict(stated[0]) if stated else None
    merged = dict(stated[0])
    alike = [each for each in given[1:] if each and _package(each) == _package(merged)]
    for document in alike:
        if "engine" in document:
            merged["engine"] = {**document["engine"], **merged.get("engine", {})}
    own = (given[0] or {}).get("parameters", {})
    stages = [each.get("parameters", {}) for each in alike]
    if any("timestep" in stage for stage in (own, *stages)):
        stages = [each for each in stages if str(each.get("integrator")).lower() not in MINIMIZERS]
    merged.pop("parameters", None)
    parameters = _agreed(stages) | own
    return merged | ({"parameters": parameters} if parameters else {})


def _agreed(stages: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """A run's folder has the files of its equilibration too, and any may be the frames' own."""
    agreed = {name: value for stage in stages for name, value in stage.items()}
    for stage in stages:
        for name, value in stage.items():
            if str(value).lower() != str(agreed.get(name)).lower():
                agreed.pop(name, None)
            if name in TARGETS and str(value).lower() == "no":
                agreed.pop(TARGETS[name], None)
    return agreed


def _package(document: Mapping[str, Any]) -> str:
    """The engine's first word: one file of a run may say Amber, and another Amber sander."""
    return str(document.get("engine", {}).get("name")).partition(" ")[0]
