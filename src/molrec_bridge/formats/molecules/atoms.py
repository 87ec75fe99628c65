"""What the readers and writers of files with named atoms and residues share.

The readers give their atoms MDAnalysis's attributes, so that a Universe of the record has those
that a Universe of the file has.
"""

from __future__ import annotations

import contextlib
import itertools
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from molrec_bridge.adapter.packing import vector_columns
from molrec_bridge.formats.mdanalysis_files import TimestepSource
from molrec_bridge.model import Array, Block, Box, Frame
from molrec_bridge.model.box import box_of_dimensions
from molrec_bridge.model.quantities import POSITION, VELOCITY

#: The column of anisotropic displacements, in Å², and the key of a space group's symbol.
ANISOU, SPACE_GROUP = "anisou", "space_group"
#: Where U11, U22, U33, U12, U13 and U23 are in their matrix.
TENSOR_ORDER = (0, 1, 2, 0, 0, 1), (0, 1, 2, 1, 2, 2)

#: By MDAnalysis's name for it, a value for each atom, or the rows of a relation such as `bonds`.
#: `ids` and `resids` may be the file's text, which `counted` reads. `bond_orders` go with `bonds`.
Attributes = dict[str, Any]
_RESIDUE_LABELS = ("segids", "chainIDs", "resids", "resnums", "icodes", "resnames", "breaks")
#: How far a number may be ahead of the one before it, and still be taken to continue its scheme.
_LARGEST_GAP = 1000


class NamedAtomsSource(TimestepSource):
    """Each frame says what its atoms are, which is parsed only when it changes."""

    #: The columns that the format has for an atom's number and for a residue's.
    widths = 5, 5
    #: The attributes that are not the file's own.
    guessed: tuple[str, ...] = ()
    _known: tuple[object, Frame] | None = None

    def _system_for(self, labels: object, count: int, parse: Callable[[], Attributes]) -> Frame:
        """`labels` are equal for frames of the same atoms. Another topology overrides them."""
        if self._known is None or self._known[0] != labels:
            is_bare = self.file.atoms is not None or not count
            system = self._unnamed_atoms(count) if is_bare else self._system_of(parse())
            self._known = labels, system
        return self._known[1]

    def _system_of(self, given: Attributes) -> Frame:
        from MDAnalysis import Universe
        from MDAnalysis.core.topology import Topology

        from molrec_bridge.mdanalysis import internals
        from molrec_bridge.mdanalysis.topology import encode_topology

        count = len(given["names"])
        given = {"resids": ["1"] * count} | given
        if not any(given.get("segids", ())):
            chains = given.get("chainIDs", ())
            given["segids"] = chains if any(chains) else ["SYSTEM"] * count
        starts = _residue_starts(given)
        firsts = np.flatnonzero(starts)

        def of_residues(name: str) -> Array:
            return np.array(given[name], object)[firsts]

        segments = of_residues("segids")
        segment_starts = _changes([segments])
        chains = of_residues("chainIDs") if "chainIDs" in given else segments
        numbers = counted(of_residues("resids"), self.widths[1], _changes([chains]))
        settled = {
            "ids": counted(given["ids"], self.widths[0]),
            "resids": numbers,
            "resnums": counted(of_residues("resnums"), 5) if "resnums" in given else numbers,
            "segids": segments[segment_starts],
        }
        attributes = []
        for name, values in (given | settled).items():
            kind = internals.attribute_class(name)
            if kind is None:
                continue
            if internals.level_of(kind) == "relations":
                orders = given.get("bond_orders") if name == "bonds" else None
                attributes.append(kind(list(map(tuple, values)), order=orders))
                continue
            if internals.level_of(kind) == "residues" and name not in settled:
                values = of_residues(name)
            values = values if isinstance(values, np.ndarray) else np.array(values, object)
            attributes.append(internals.attribute(kind, values, name in self.guessed))
        sizes = count, len(firsts), len(settled["segids"])
        topology = Topology(*sizes, attributes, starts.cumsum() - 1, segment_starts.cumsum() - 1)
        return encode_topology(Universe(topology, to_guess=()), self.job.notices)


def _changes(columns: Sequence[Any]) -> Array:
    """True for the first row, and for each that differs from the one before it."""
    changes = np.arange(len(columns[0])) == 0
    for column in columns:
        values = np.array(column, object)
        changes[1:] |= values[1:] != values[:-1]
    return changes


def _residue_starts(given: Attributes) -> Array:
    """`breaks` changes where the file ends a residue by other means, as TER does."""
    starts = _changes([given[name] for name in _RESIDUE_LABELS if name in given])
    if "*" in "".join(given["resids"]):
        # Where stars stand for the numbers, a residue ends before an atom's name comes again.
        seen: set[str] = set()
        for row, (name, number) in enumerate(zip(given["names"], given["resids"], strict=True)):
            starts[row] |= "*" in number and name in seen
            seen = {name} if starts[row] else seen | {name}
    return starts


def counted(fields: Iterable[str], width: int, restarts: Array | None = None) -> Array:
    """The numbers that fields stand for, which may have outgrown their `width`.

    After 9999, GROMACS writes 0, Fortran writes stars, VMD 2710 (hexadecimal), OpenMM A000 to
    FFFF (hexadecimal, shifted), and cctbx A000 to zzzz (hybrid-36). Only the number before a field
    tells them apart. Where `restarts` is true, as for a new chain, a low number is itself.
    """
    fields = list(fields)
    with contextlib.suppress(ValueError):
        plain = np.array(list(map(int, fields)), np.int64)
        if 10**width - 1 not in plain[:-1]:
            return plain
    numbers, previous, limit = [], 0, 10**width
    for row, (before, field) in enumerate(itertools.pairwise(map(str.strip, ["", *fields]))):
        readings = _readings(field, width, previous)
        is_in_digits = before == str(previous % limit) and field.isdecimal() and int(field) < limit
        if is_in_digits and (restarts is None or not restarts[row]):
            # It goes round only from the very last number, and stays round while it rises.
            advance = (int(field) - previous) % limit
            if advance == 1 or int(field) >= int(before):
                readings = [previous + advance, *readings[1:]]
        if not readings:
            raise ValueError(f"{field!r} is not the number of an atom or a residue")
        near = [number for number in readings if 0 <= number - previous <= _LARGEST_GAP]
        previous = min(near) if near else readings[0]
        numbers.append(previous)
    return np.array(numbers, np.int64)


def _readings(field: str, width: int, previous: int) -> list[int]:
    """What a field may stand for, the likeliest first."""
    readings, limit = [], 10**width
    if not field.strip("*"):
        return [previous + 1]
    if field.removeprefix("-").isdecimal():
        readings.append(int(field))
    if re.fullmatch(rf"[A-Z][0-9A-Z]{{{width - 1}}}", field):
        readings.append(int(field, 36) - 10 * 36 ** (width - 1) + limit)
    if re.fullmatch("[0-9a-f]+", field) and int(field, 16) >= limit:
        readings.append(int(field, 16))
    if re.fullmatch(rf"[a-z][0-9a-z]{{{width - 1}}}", field):
        readings.append(int(field, 36) + 16 * 36 ** (width - 1) + limit)
    if re.fullmatch("[0-9A-F]+", field) and previous >= limit - 1:
        # OpenMM's numbers go round again after FFFF.
        shifted = int(field, 16) - 10 * 16 ** (width - 1) + limit
        readings.append(previous + (shifted - previous) % 16**width)
    return readings


def by_column(names: str, rows: Iterable[Iterable[str]]) -> Attributes:
    """The fields of each atom as a list for each of the names, without blanks around them."""
    columns = zip(names.split(), zip(*rows, strict=True), strict=True)
    return {name: list(map(str.strip, column)) for name, column in columns}


def elements_in(symbols: Iterable[str]) -> Attributes:
    """The attribute for symbols in any letter case, unless none of them is an element's."""
    from MDAnalysis.guesser.tables import SYMB2Z

    named = ("H" if symbol in ("D", "T") else symbol.capitalize() for symbol in symbols)
    elements = [symbol if symbol in SYMB2Z else "" for symbol in named]
    return {"elements": elements} if any(elements) else {}


def rows_of(serials: Iterable[Iterable[str]], ids: Iterable[str]) -> list[list[int]]:
    """Relations that name their atoms by number, as rows."""
    rows = {int(serial): row for row, serial in enumerate(ids)}
    try:
        return [[rows[int(serial)] for serial in relation] for relation in serials]
    except KeyError as error:
        raise ValueError(f"it joins atom {error}, which it does not have") from None


def state_of(
    positions: Array,
    box: Box | None = None,
    velocities: Array | None = None,
    clock: Mapping[str, Any] | None = None,
) -> Frame:
    columns = vector_columns(POSITION, positions.reshape(-1, 3))
    if velocities is not None:
        columns |= vector_columns(VELOCITY, velocities)
    return Frame({"atoms": Block.of(columns, len(positions))}, box=box, **(clock or {}))


def clock_in(title: str) -> dict[str, float | int]:
    """The `time`, in ps, and `step` that GROMACS puts in a title."""
    clock: dict[str, float | int] = {}
    if found := re.search(r"\bt=\s*(-?\d+\.?\d*(?:[eE][-+]?\d+)?)", title):
        clock["time"] = float(found[1])
    if found := re.search(r"\bstep=\s*(\d+)", title):
        clock["step"] = int(found[1])
    return clock


def title_of(frame: Frame) -> str:
    """A title with the clock, as GROMACS writes it. A step without a time may be a mere count."""
    if frame.time is None:
        return "molrec-bridge"
    step = "" if frame.step is None else f" step= {frame.step}"
    return f"molrec-bridge t= {frame.time:.6f}{step}"


def crystal_box(dimensions: Sequence[float], scale: Array | None = None) -> Box | None:
    """The cell of six numbers, on the axes that `scale` gives it.

    The three rows of `scale` make fractional coordinates of (x, y, z, 1). They have few digits,
    so they give only the turn and the origin, and count only if they describe this cell.
    """
    # A cube of 1 Å is the archive's way to say that there is no cell, and VMD's is one of 0 Å.
    box = None if tuple(dimensions[:3]) in ((1, 1, 1), (0, 0, 0)) else box_of_dimensions(dimensions)
    if box is None or scale is None:
        return box
    rounding = 1e-3 + 2e-6 * max(dimensions[:3])
    turn = (box.vectors @ scale[:, :3]).T
    if not np.allclose(turn @ turn.T, np.eye(3), rtol=0, atol=2 * rounding):
        return box
    left, _, right = np.linalg.svd(turn)
    is_turned = not np.allclose(turn, np.eye(3), rtol=0, atol=rounding)
    vectors = left @ right @ box.vectors if is_turned else box.vectors
    return Box(vectors, 0.0 - vectors @ scale[:, 3])


def space_group_key(symbol: str) -> dict[str, str]:
    """The key for a Hermann-Mauguin symbol, or a group's number, unless it is P 1."""
    symbol = " ".join(symbol.split())
    is_group = re.fullmatch(r"[ABCFHIPR] ?-?\d.*|[ABCFIPR] ?[a-emn].*|[1-9]\d*", symbol)
    return {SPACE_GROUP: symbol} if is_group and symbol not in ("P 1", "P1", "1") else {}


def displacement_tensors(count: int, by_row: Mapping[int, Sequence[float]]) -> Array:
    """Matrices of the six numbers that some atoms have, and NaN for the others."""
    tensors = np.full((count, 3, 3), np.nan)
    for row, six in by_row.items():
        tensors[row][TENSOR_ORDER] = tensors[row].T[TENSOR_ORDER] = six
    return tensors


def labels(atoms: Block, *names: str, default: str | float) -> list[Any]:
    """For a writer: each atom's value in the first of the columns that has one for it."""
    found = [default] * atoms.count
    for name in reversed(names):
        if name in atoms:
            pairs = zip(atoms[name].tolist(), found, strict=True)
            found = [other if own in (None, "") or own != own else own for own, other in pairs]
    return found


def words(atoms: Block, *names: str, default: str) -> list[str]:
    """As `labels`, for formats whose fields are told apart by the blanks between them."""
    return [
        "_".join(str(text).split()) or default for text in labels(atoms, *names, default=default)
    ]
