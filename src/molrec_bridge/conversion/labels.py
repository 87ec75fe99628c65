"""The other names under which fitting codes and simulation programs write the standard labels."""

from __future__ import annotations

import re

_STANDARD = {
    **dict.fromkeys(("energy", "totenergy", "total_energy"), "energy"),
    **dict.fromkeys(("force", "forces"), "forces"),
    **dict.fromkeys(("virial", "virials"), "virial"),
    **dict.fromkeys(("mass", "masses"), "masses"),
    **dict.fromkeys(("vel", "velo", "velocity", "velocities"), "velocities"),
    "stress": "stress",
    "time": "time",
}
_REFERENCE = re.compile(r"^(ref|dft|qm)_|_(ref|dft|qm)$")

#: GPUMD and QUIP count time in femtoseconds, and their files do not say so.
CUSTOMARY_UNITS = {"vel": "angstrom/fs", "velo": "angstrom/fs", "time": "fs"}


def standard_name(name: str) -> str | None:
    """`forces` for `force`, `Forces` or `REF_forces`, and so on. None for any other label."""
    return _STANDARD.get(_REFERENCE.sub("", name.lower()))
