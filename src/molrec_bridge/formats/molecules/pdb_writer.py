"""Writing PDB files. Each model has its own atoms, cell, clock and bonds."""

from __future__ import annotations

import collections
import sys
import tempfile
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from molrec_bridge.errors import InputError
from molrec_bridge.formats.contract import OutputFile, Stream
from molrec_bridge.formats.molecules.atoms import (
    ANISOU,
    SPACE_GROUP,
    TENSOR_ORDER,
    labels,
    title_of,
)
from molrec_bridge.formats.timesteps import require
from molrec_bridge.formats.writers import in_units, on_single_lines
from molrec_bridge.model import Block, Frame
from molrec_bridge.model.frame import columns_of
from molrec_bridge.model.quantities import RESIDUE_INDEX, SEGMENT_NAME
from molrec_bridge.record.host import MDANALYSIS

if TYPE_CHECKING:
    from MDAnalysis.coordinates.timestep import Timestep

_SERIALS, _RESIDUE_NUMBERS = 10**5, 10**4
_CELL = "CRYST1{:9.3f}{:9.3f}{:9.3f}{:7.2f}{:7.2f}{:7.2f} {:11.11}   1\n"
_NO_CELL = _CELL.format(1, 1, 1, 90, 90, 90, "P 1")


class _Labels(NamedTuple):
    """What the atoms' lines have before and after their numbers, and the CONECT records."""

    starts: list[str]
    ends: list[str]
    #: Whether TER follows the atom.
    breaks: list[bool]
    bonds: str


def write_pdb(file: OutputFile, stream: Stream) -> None:
    # Only the last model shows whether the bonds can be written once, so the atoms must wait.
    models: list[tuple[str, str, int, str]] = []
    with tempfile.TemporaryFile(dir=file.job.scratch_folder()) as waiting:
        for frame, ts, named in _frames(file, stream):
            size = waiting.write("".join(_atom_lines(frame["atoms"], ts, named)).encode())
            models.append((_title(frame), _cell(frame, ts), size, named.bonds))
        waiting.seek(0)
        shares_bonds = len({bonds for *_, bonds in models}) == 1
        no_cell = _NO_CELL if any(cell for _, cell, _, _ in models) else ""
        with open(file.path, "w", encoding="utf-8") as out:
            for number, (title, cell, size, bonds) in enumerate(models, 1):
                atoms = waiting.read(size).decode() + ("" if shares_bonds else bonds)
                if len(models) > 1:
                    atoms = f"MODEL {number:8}\n{atoms}ENDMDL\n"
                out.write(title + (cell or no_cell) + atoms)
            out.write((bonds if shares_bonds else "") + "END\n")


def _frames(file: OutputFile, stream: Stream) -> Iterator[tuple[Frame, Timestep, _Labels]]:
    """Each frame, with a Timestep that has it turned to the standard axes."""
    from MDAnalysis.coordinates.timestep import Timestep

    from molrec_bridge.mdanalysis.decoder import TimestepDecoder

    system, job = None, file.job
    for number, parts in enumerate(in_units(on_single_lines(stream, job), MDANALYSIS.units, job)):
        frame = parts.joined()
        if system is None or parts.system is not system:
            system, named = parts.system, _labels(frame, file)
            ts = Timestep(frame["atoms"].count)
            decoder = TimestepDecoder(parts, file.input_name, job.notices)
        decoder.fill(ts, parts, number, 1)
        require(["positions"], ts, file)
        yield frame, ts, named


def _title(frame: Frame) -> str:
    return "" if frame.time is None else f"TITLE     {title_of(frame)}\n"


def _cell(frame: Frame, ts: Timestep) -> str:
    if ts.dimensions is None:
        return ""
    return _CELL.format(*ts.dimensions, str(frame.meta.get(SPACE_GROUP, "P 1")))


def _atom_lines(atoms: Block, ts: Timestep, named: _Labels) -> Iterator[str]:
    occupancies = labels(atoms, "mda_data_occupancy", "occupancy", default=1.0)
    b_factors = labels(atoms, "tempfactor", "b_factor", default=0.0)
    tensors = ts.data.get(ANISOU)
    for row, (x, y, z) in enumerate(ts.positions.tolist()):
        start, end, position = named.starts[row], named.ends[row], f"{x:8.3f}{y:8.3f}{z:8.3f}"
        if len(position) > 24:
            raise InputError(
                f"PDB has room for -999.999 to 9999.999 Å, and atom {row} of frame {ts.frame} is "
                f"at {x:g}, {y:g}, {z:g}; use --wrap, or write extxyz"
            )
        # A large number gives up decimals to stay in its columns.
        measures = f"{occupancies[row]:6.2f}"[:6] + f"{b_factors[row]:6.2f}"[:6]
        yield f"{start}   {position}{measures}      {end}\n"
        if tensors is not None and np.isfinite(tensors[row]).all():
            six = "".join(f"{round(1e4 * u):7}" for u in tensors[row][TENSOR_ORDER].tolist())
            yield f"ANISOU{start[6:]} {six}  {end}\n"
        if named.breaks[row]:
            yield "TER\n"


def _labels(frame: Frame, file: OutputFile) -> _Labels:
    from ase.data import chemical_symbols

    atoms = frame["atoms"]

    def texts(*names: str, default: str = "") -> list[str]:
        return list(map(str, labels(atoms, *names, default=default)))

    numbers = labels(atoms, "atomic_number", default=0)
    symbols = zip(texts("element"), numbers, strict=True)
    elements = [own or chemical_symbols[number] for own, number in symbols]
    elements = ["" if symbol == "X" else symbol for symbol in elements]
    # Readers guess the element from the name, and give up on a type's number.
    kinds = ["" if kind.isdecimal() else kind for kind in texts("bead_type", "type")]
    choices = zip(texts("name"), elements, kinds, strict=True)
    names = [name or element or kind or "X" for name, element, kind in choices]
    chains, segments = texts("chain"), texts(SEGMENT_NAME)
    # Readers make these segment names of none.
    if set(segments) == {"SYSTEM"} or (segments == chains and max(map(len, chains), default=0) < 2):
        segments = [""] * atoms.count
    serials, residues = _serials(atoms, file), texts("res_name", default="UNK")
    starts = map(
        "{:6.6}{:5} {:4.4}{:1.1}{:4.4}{:1}{:4}{:1.1}".format,
        texts("record_types", default="ATOM"),
        [serial % _SERIALS for serial in serials],
        map(_aligned, names, elements, residues),
        texts("altloc"),
        [name.rjust(3) for name in residues],
        [chain if len(chain) == 1 else "" for chain in chains],
        [n if -1000 < n < 0 else n % _RESIDUE_NUMBERS for n in labels(atoms, "res_id", default=1)],
        texts("icode"),
    )
    charges = map(_charge, labels(atoms, "formal_charge", default=0))
    ends = map("{:4.4}{:>2}{:2}".format, segments, map(str.upper, elements), charges)
    named = _Labels(list(starts), list(ends), [], _conect(frame, serials))
    # A chain ends, or a residue that has the same label as the next.
    indices = labels(atoms, RESIDUE_INDEX, default=0)
    for row in range(1, atoms.count):
        is_twin = named.starts[row - 1][17:] == named.starts[row][17:]
        is_new_chain = (chains[row - 1], segments[row - 1]) != (chains[row], segments[row])
        named.breaks.append(is_new_chain or (is_twin and indices[row - 1] != indices[row]))
    named.breaks.append(False)
    return named


def _serials(atoms: Block, file: OutputFile) -> list[int]:
    """The atoms' own numbers, if CONECT records can tell them apart by those."""
    ids, counted = labels(atoms, "id", default=0), list(range(1, atoms.count + 1))
    if ids == counted or min(ids, default=0) < 1 or len(set(ids)) < len(ids):
        return counted
    if max(ids) < _SERIALS:
        return ids
    file.job.notices.lost(f"PDB has no room for the id {max(ids)}, so atoms are numbered from 1")
    return counted


def _aligned(name: str, element: str, residue: str) -> str:
    """An element's symbol ends in the second column, which tells calcium from an alpha carbon."""
    is_long = len(element) == 2 if element else len(name) > 1 and name == residue
    return name if is_long or len(name) > 3 or name[0].isdecimal() else f" {name}"


def _charge(charge: int) -> str:
    if abs(charge) > 9:
        raise InputError(f"PDB has one digit for a formal charge, so it cannot hold {charge}")
    return f"{abs(charge)}{'+' if charge > 0 else '-'}" if charge else ""


def _conect(frame: Frame, serials: list[int]) -> str:
    """Nothing where the serial numbers go round, since they would name the wrong atoms."""
    bonds = columns_of(frame, "bonds")
    if "atomj" not in bonds or len(serials) >= _SERIALS:
        return ""
    partners: collections.defaultdict[int, set[int]] = collections.defaultdict(set)
    for first, second in zip(bonds["atomi"].tolist(), bonds["atomj"].tolist(), strict=True):
        partners[serials[first]].add(serials[second])
        partners[serials[second]].add(serials[first])
    lines = []
    for serial in sorted(partners):
        others = [f"{other:5}" for other in sorted(partners[serial])]
        for at in range(0, len(others), 4):
            lines.append(f"CONECT{serial:5}{''.join(others[at : at + 4])}\n")
    return sys.intern("".join(lines))
