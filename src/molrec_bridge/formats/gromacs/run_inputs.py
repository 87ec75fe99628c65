"""What a GROMACS run starts from: its .tpr, .mdp and .top files.

This is the one use of MDAnalysis's low-level TPR routines.
"""

from __future__ import annotations

import os
import re
import struct
from collections.abc import Iterable
from typing import Any

from molrec_bridge.formats.contract import MDANALYSIS, Format
from molrec_bridge.formats.mdanalysis_files import MDAnalysisSource
from molrec_bridge.formats.methods import Parameters, method_document
from molrec_bridge.formats.text import decoded, open_bytes

_FIRST_WITH_INTERMOLECULAR = 103
_FIRST_GENERATION_WITH_SIZE = 27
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


class TprSource(MDAnalysisSource):
    """MDAnalysis gets a copy without intermolecular interactions.

    It does not pass over them, and so would read the positions from the wrong place.
    """

    def _set_up(self) -> None:
        try:
            with open_bytes(self.path) as file:
                without = _without_intermolecular(file.read())
        except Exception:  # reading it as it is says what is wrong
            without = None
        if without is not None:
            self.job.notices.lost(
                f"{self.name} has intermolecular interactions, which are left out of its bonds, "
                "angles and dihedrals"
            )
            self.path = os.path.join(self.job.scratch_folder(), "topol.tpr")
            with open(self.path, "wb") as copy:
                copy.write(without)
        super()._set_up()


def _without_intermolecular(content: bytes) -> bytes | None:
    """The file as it would be without those interactions, or None if it has none."""
    from MDAnalysis.topology.tpr import setting, utils

    data = utils.TPXUnpacker(content)
    header = utils.read_tpxheader(data)
    version = header.fver
    if version < _FIRST_WITH_INTERMOLECULAR or not header.bTop:
        return None
    if version >= setting.tpxv_AddSizeField and header.fgen >= _FIRST_GENERATION_WITH_SIZE:
        data = utils.TPXUnpacker2020.from_unpacker(data)
    if header.bBox:
        utils.extract_box_info(data, version)
    utils.ndo_real(data, header.ngtc)
    symbols = utils.do_symtab(data)
    utils.do_symstr(data, symbols)  # the name of the system
    utils.do_ffparams(data, version)
    for _ in range(data.unpack_int()):
        utils.do_moltype(data, symbols, version)
    for _ in range(data.unpack_int()):
        utils.do_molblock(data)
    data.unpack_int()  # the number of atoms
    flag = data.get_position()
    if not data.unpack_uchar():
        return None
    lists = data.get_position()
    utils.do_ilists(data, version)
    return content[:flag] + bytes(lists - flag) + content[data.get_position() :]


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


TPR = Format(
    MDANALYSIS,
    "TPR",
    "GROMACS run input",
    suffixes=("tpr",),
    reader=TprSource,
    binary=True,
    checked_against="`gmx dump`",
    checked_by="tests/engines/test_tpr.py::test_a_tpr_has_the_state_that_gmx_dump_shows",
    note="Its coordinates need MDAnalysis 2.10.",
)
TOP = Format(
    MDANALYSIS,
    "ITP",
    "GROMACS topology",
    recognises=lambda file: file.suffix == "top" and not file.text.startswith("%VERSION"),
    precedence=-1,
    reader=MDAnalysisSource,
)
