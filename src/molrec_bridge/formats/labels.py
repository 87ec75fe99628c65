"""The other names under which fitting codes and simulation programs write the standard labels."""

from __future__ import annotations

import re
from collections.abc import Iterable

from molrec_bridge.formats.contract import Source
from molrec_bridge.model import Parts
from molrec_bridge.model.frame import columns_of
from molrec_bridge.model.quantities import unescaped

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
_COLUMN_OF = {"forces": "fx", "velocities": "vx", "masses": "mass"}
_KEY_OF = {"energy": "pe", "stress": "stress"}

#: GPUMD and QUIP count time in femtoseconds, and their files do not say so.
CUSTOMARY_UNITS = {"vel": "angstrom/fs", "velo": "angstrom/fs", "time": "fs"}


def standard_name(name: str) -> str | None:
    """`forces` for `force`, `Forces` or `REF_forces`, and so on. None for any other label."""
    return _STANDARD.get(_REFERENCE.sub("", name.lower()))


class Hint:
    """Gathers the labels that are under a well-known other name, where the standard one is free."""

    def __init__(self, chosen: Iterable[str]) -> None:
        self._chosen = set(chosen)
        self._schema: object = None
        self._found: dict[str, str] = {}
        self._where = ""

    def note(self, source: Source, parts: Parts) -> None:
        state = parts.state
        schema = tuple(state.meta), tuple(columns_of(state))
        if schema == self._schema:
            return
        self._schema = schema
        free_keys = {name for name, key in _KEY_OF.items() if key not in state.meta}
        free_keys |= {"time"} if state.time is None else set()
        free_keys |= {"virial"} if "stress" in free_keys else set()
        free_columns = {name for name, column in _COLUMN_OF.items() if parts.column(column) is None}
        for names, free in zip(schema, (free_keys, free_columns), strict=True):
            for name in map(unescaped, names):
                standard = standard_name(name)
                if standard in free and name != standard and name not in self._chosen:
                    self._found.setdefault("stress" if standard == "virial" else standard, name)
                    self._where = self._where or source.name

    def message(self) -> str | None:
        # A time or a virial alone is no surprise to anyone.
        if all(standard_name(old) in ("time", "virial") for old in self._found.values()):
            return None
        pairs = ",".join(f"{old}={new}" for new, old in self._found.items())
        return (
            f"{self._where} has {', '.join(self._found.values())}, and such names are kept; "
            f"for the standard ones, which readers look for, add --rename {pairs}"
        )
