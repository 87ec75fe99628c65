"""What a GROMACS run starts from: its .tpr and .mdp files."""

from __future__ import annotations

import re
import struct
from collections.abc import Iterable
from typing import Any

from molrec_bridge.formats.methods import MINIMIZERS, TARGETS, Parameters, method_document
from molrec_bridge.formats.text import decoded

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


def method_in_tpr(start: bytes) -> dict[str, Any] | None:
    """The header is an XDR string with the version, and then the size of a real number."""
    length = int.from_bytes(start[4:8], "big")
    try:
        text, real_size = struct.unpack_from(f">{length}s{-length % 4}xi", start, 8)
    except struct.error:
        return None
    version = decoded(text).removeprefix("VERSION").strip()
    return method_document(
        "GROMACS", version, {"precision": {4: "mixed", 8: "double"}.get(real_size)}
    )


def method_in_mdp(lines: Iterable[str]) -> dict[str, Any]:
    stated: Parameters = {}
    for line in lines:
        option, _, value = line.partition(";")[0].partition("=")
        # grompp ignores letter case, dashes and underscores in an option's name.
        known = _MDP_OPTIONS.get(re.sub(r"[-_\s]", "", option).lower())
        if known and value.strip():
            name, unit = known
            words = value.split()
            # There is a value for each coupling group or axis, and usually they are one.
            text = " ".join([*(words[:1] if len(set(words)) == 1 else words), unit]).strip()
            stated[name] = int(text) if re.fullmatch(r"-?\d{1,18}", text, re.ASCII) else text
    # The file often keeps values that its own switches turn off.
    integrator = str(stated.get("integrator")).lower()
    if integrator in MINIMIZERS:
        stated |= dict.fromkeys(("timestep", "thermostat", "barostat"))
    if integrator in ("sd", "bd"):
        stated["thermostat"] = integrator
    for coupling, target in TARGETS.items():
        if str(stated.get(coupling) or "no").lower() == "no":
            stated[target] = None
    return method_document("GROMACS", None, stated)
