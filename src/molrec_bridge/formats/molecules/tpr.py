"""GROMACS run inputs. This is the one use of MDAnalysis's low-level TPR routines.

MDAnalysis does not pass over a TPR's intermolecular interactions, and so reads the positions from
the wrong place. It gets a copy without them.
"""

from __future__ import annotations

import os

from MDAnalysis.topology.tpr import setting, utils

from molrec_bridge.formats.mdanalysis_files import MDAnalysisSource
from molrec_bridge.formats.source import Job, Source
from molrec_bridge.formats.text import open_bytes

_FIRST_WITH_INTERMOLECULAR = 103
_FIRST_GENERATION_WITH_SIZE = 27


def open_tpr(
    path: str, name: str, format_name: str, job: Job, atoms: int | None, frames: bool
) -> Source:
    try:
        with open_bytes(path) as file:
            without = _without_intermolecular(file.read())
    except Exception:  # reading it as it is says what is wrong
        without = None
    if without is not None:
        job.notices.lost(
            f"{name} has intermolecular interactions, which are left out of its bonds, "
            "angles and dihedrals"
        )
        path = os.path.join(job.scratch_folder(), "topol.tpr")
        with open(path, "wb") as copy:
            copy.write(without)
    return MDAnalysisSource(path, name, format_name, job, atoms, frames)


def _without_intermolecular(content: bytes) -> bytes | None:
    """The file as it would be without those interactions, or None if it has none."""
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
