"""The `method` document, from the files that say how a run was made."""

from __future__ import annotations

import re
import struct
from collections.abc import Iterable, Mapping
from typing import Any

from molrec_bridge.errors import InputError
from molrec_bridge.formats.lammps.script import Parameters, Settings, script_commands
from molrec_bridge.formats.method_document import method_document
from molrec_bridge.formats.text import first_bytes, open_text, split_compression

# For each option of an .mdp file: our name for it, and its unit.
_MDP_OPTIONS = {
    "integrator": ("integrator", ""),
    "dt": ("timestep", "ps"),
    "nsteps": ("steps", ""),
    "tcoupl": ("thermostat", ""),
    "reft": ("temperature", "K"),
    "pcoupl": ("barostat", ""),
    "refp": ("pressure", "bar"),
    "constraints": ("constraints", ""),
    "coulombtype": ("electrostatics", ""),
    "rcoulomb": ("coulomb_cutoff", "nm"),
    "rvdw": ("vdw_cutoff", "nm"),
}
_MINIMIZERS = ("steep", "cg", "l-bfgs")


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


def stated_method(path: str) -> dict[str, Any] | None:
    """What a GROMACS .mdp or .tpr file or a LAMMPS input script says of its run.

    Parameters
    ----------
    path
        Any file. The result is None for one of another kind.
    """
    try:
        start = first_bytes(path)
    except InputError:
        return None
    if start[8:15] == b"VERSION":
        return _from_tpr(start)
    if b"\0" in start:
        return None
    is_mdp = split_compression(path)[0].lower().endswith(".mdp")
    is_script = re.search(rb"^[ \t]*(units|atom_style|pair_style|read_restart)[ \t]", start, re.M)
    if not (is_mdp or is_script):
        return None
    with open_text(path) as lines:
        return _from_mdp(lines) if is_mdp else _from_script(lines)


def _from_tpr(start: bytes) -> dict[str, Any] | None:
    """The header is an XDR string with the version, and then the size of a real number."""
    length = int.from_bytes(start[4:8], "big")
    try:
        text, real_size = struct.unpack_from(f">{length}s{-length % 4}xi", start, 8)
    except struct.error:
        return None
    version = text.decode("ascii", "replace").removeprefix("VERSION").strip()
    return method_document(
        "GROMACS", version, {"precision": {4: "mixed", 8: "double"}.get(real_size)}
    )


def _from_mdp(lines: Iterable[str]) -> dict[str, Any]:
    stated: Parameters = {}
    for line in lines:
        option, _, value = line.partition(";")[0].partition("=")
        # grompp ignores letter case, dashes and underscores in an option's name.
        known = _MDP_OPTIONS.get(re.sub(r"[-_\s]", "", option).lower())
        if known and value.strip():
            name, unit = known
            text = " ".join([*value.split(), unit]).strip()
            stated[name] = int(text) if re.fullmatch(r"-?\d{1,18}", text, re.ASCII) else text
    # The file often keeps values that its own switches turn off.
    integrator = str(stated.get("integrator")).lower()
    if integrator in _MINIMIZERS:
        stated |= dict.fromkeys(("timestep", "thermostat", "barostat"))
    if integrator in ("sd", "bd"):
        stated["thermostat"] = integrator
    for coupling, target in (("thermostat", "temperature"), ("barostat", "pressure")):
        if str(stated.get(coupling) or "no").lower() == "no":
            stated[target] = None
    return method_document("GROMACS", None, stated)


def _from_script(lines: Iterable[str]) -> dict[str, Any] | None:
    settings = Settings()
    for words in script_commands(lines):
        settings.obey(words)
    parameters = settings.parameters()
    return method_document("LAMMPS", settings.version, parameters) if parameters else None
