"""The one table of formats, and the calls that read and write through a row of it."""

from __future__ import annotations

import importlib
import importlib.util
import inspect
from collections.abc import Callable
from typing import Any

from molrec_bridge.errors import InputError, how_to_install
from molrec_bridge.formats import others
from molrec_bridge.formats.amber import rows as amber
from molrec_bridge.formats.checks import announce_omissions
from molrec_bridge.formats.databases import rows as databases
from molrec_bridge.formats.energies import rows as energies
from molrec_bridge.formats.gromacs import rows as gromacs
from molrec_bridge.formats.lammps import rows as lammps
from molrec_bridge.formats.molecules import rows as molecules
from molrec_bridge.formats.row import OWN, Format
from molrec_bridge.formats.simulations import rows as simulations
from molrec_bridge.formats.source import Job, Source, Stream
from molrec_bridge.formats.vasp import rows as vasp
from molrec_bridge.formats.xyz import rows as xyz

RECORD = Format(OWN, "mrec", "MolRec record", suffixes=("mrec",), reader="mrec:RecordSource")

#: Where two rows claim a file or a name, the earlier one has it.
TABLE: tuple[Format, ...] = (
    RECORD,
    *lammps.ROWS,
    *gromacs.ROWS,
    *xyz.ROWS,
    *vasp.ROWS,
    *amber.ROWS,
    *simulations.ROWS,
    *molecules.ROWS,
    *energies.ROWS,
    *databases.ROWS,
    *others.ROWS,
)


def open_source(
    path: str,
    name: str,
    row: Format,
    job: Job,
    atoms: int | None = None,
    frames: bool = True,
    topology: Source | None = None,
) -> Source:
    """Open a file with its row's reader.

    Parameters
    ----------
    path, name
        Where the file is, and what messages call it.
    row
        Its format.
    job
        The conversion that it is opened for.
    atoms, topology
        The number of atoms and the source that says what they are, if that is another file.
    frames
        False if only the topology is wanted.
    """
    if row.reader is None:
        raise InputError(f"{name}: the format {row.name} can be written but not read")
    reader = _imported(row, row.reader, f"reading {name}")
    offered = {
        "path": path,
        "name": name,
        "format_name": row.name,
        "job": job,
        "atoms": atoms,
        "frames": frames,
        "topology": topology,
    }
    taken = inspect.signature(reader).parameters
    source: Source = reader(**{key: value for key, value in offered.items() if key in taken})
    source.format = row
    announce_omissions(source)
    return source


def write_format(path: str, row: Format, stream: Stream, name: str, job: Job) -> None:
    """Write a stream of frames with its row's writer.

    Parameters
    ----------
    path
        The file to make.
    row
        Its format.
    stream
        The frames, each in the units of its source.
    name
        What messages call the input.
    job
        The conversion that it is written for.
    """
    if row.writer is None:
        raise InputError(f"the format {row.name} can be read but not written")
    _imported(row, row.writer, f"writing {row.name}")(path, row.name, stream, name, job)


def _imported(row: Format, reference: str, purpose: str) -> Callable[..., Any]:
    if row.extra is not None and importlib.util.find_spec(row.extra.module) is None:
        raise InputError(
            f"{purpose} needs the package {row.extra.module}, which is not installed; "
            + how_to_install(row.extra.name)
        )
    module, _, name = reference.partition(":")
    module = module if module.startswith("molrec_bridge.") else f"{__package__}.{module}"
    found: Callable[..., Any] = getattr(importlib.import_module(module), name)
    return found
