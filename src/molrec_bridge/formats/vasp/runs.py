"""What OUTCAR and vasprun.xml share: the settings of a run, its clock and its learned steps."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping

from ase import Atoms

from molrec_bridge.formats.vasp.structures import VaspSource
from molrec_bridge.model import Parts

#: The key that is true in frames whose results are the force field's, and not first principles.
MACHINE_LEARNED = "machine_learned"

Setting = bool | int | float | str


def setting(word: str) -> Setting:
    """The value of an INCAR tag."""
    for number in (int, float):
        if word[-1:].isdecimal() or word.endswith("."):
            try:
                return number(word)
            except ValueError:
                continue
    return {"T": True, "TRUE": True, "F": False, "FALSE": False}.get(word.strip(".").upper(), word)


def dynamics_in(text: str, patterns: Mapping[str, str]) -> dict[str, float]:
    """The number that each pattern finds. One too wide for its field is printed as stars."""
    found = {key: re.search(pattern, text) for key, pattern in patterns.items()}
    words = {key: match[1] for key, match in found.items() if match}
    return {key: math.nan if "*" in word else float(word) for key, word in words.items()}


class RunSource(VaspSource):
    """A file with the results of each ionic step."""

    #: INCAR tags, in lower case.
    _settings: Mapping[str, Setting] = {}
    _version: str | None = None

    def _skips_steps(self) -> bool:
        """Whether counting the steps in the file would miss some of those that were run."""
        strides = (self._settings.get(tag, 1) for tag in ("ml_outblock", "nblock"))
        return self._settings.get("ml_lmlff") is True and any(stride != 1 for stride in strides)

    def _parts(self, atoms: Atoms, step: int | None, is_learned: bool | None) -> Parts:
        """`is_learned` is None in a run without a machine-learned force field."""
        if is_learned is not None:
            atoms.info[MACHINE_LEARNED] = is_learned
        if is_learned:
            self.job.notices.assumed(
                f"{self.name} has steps whose energy, forces and stress come from VASP's "
                f"machine-learned force field; {MACHINE_LEARNED} is true in those frames"
            )
        if step is None and self._skips_steps():
            self.job.notices.assumed(
                f"{self.name} leaves out steps (NBLOCK or ML_OUTBLOCK) and does not number the "
                "others, so its frames are counted from 0 and have no times"
            )
        if self._settings.get("nsw") == 0:
            step = None
        femtoseconds = self._settings.get("potim")
        if step and self._settings.get("ibrion") == 0 and isinstance(femtoseconds, int | float):
            # The first step is the POSCAR's own structure.
            time = (step - 1) * femtoseconds / 1000
            atoms.info |= {"step": step, "time": time, "time_unit": "ps"}
        parts = self._encoder.encode(atoms)
        if step is not None:
            parts.state.step = step
        if self.method is None and self._encoder.method is not None:
            engine = {"name": "vasp"} | ({"version": self._version} if self._version else {})
            stated = {"parameters": dict(self._settings)} if self._settings else {}
            self.method = stated | self._encoder.method | {"engine": engine}
        return parts
