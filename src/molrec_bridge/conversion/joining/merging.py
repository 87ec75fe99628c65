"""One frame from those that several streams of a run have for the same instant."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from molrec_bridge.conversion.steps.geometry import cell_of, positions_of, stacked, unstacked
from molrec_bridge.errors import InputError, Notices
from molrec_bridge.formats.source import Source
from molrec_bridge.model import Array, Block, Frame, Parts, same_array
from molrec_bridge.model.frame import columns_of
from molrec_bridge.model.quantities import IMAGE, POSITION
from molrec_bridge.model.transforms import Rescaler
from molrec_bridge.model.units import REDUCED, factor

#: In Å, or in reduced units. It allows for the rounding of a coarse XTC file.
_SAME_PLACE = 0.1
_MOST_DECIMALS = 5

Pair = tuple[Source, Parts]


def check_same_atoms(first: Pair, second: Pair, counts_are_fixed: bool) -> None:
    """Refuse two frames that are not of one run."""
    (our_source, ours), (their_source, theirs) = first, second
    problem = None
    if ours.atom_count() != theirs.atom_count():
        if counts_are_fixed:
            problem = f"it has {theirs.atom_count()} atoms, and not {ours.atom_count()}"
    elif counts_are_fixed:
        for name in ("element", "name"):
            a, b = ours.column(name), theirs.column(name)
            if a is not None and b is not None and not same_array(a, b):
                differing = np.flatnonzero((a != b) & (a != "") & (b != ""))
                if len(differing):
                    at = differing[0]
                    problem = f"its atom {at} is {b[at]}, and not {a[at]}"
    if problem:
        raise InputError(f"{their_source.name} cannot be joined to {our_source.name}: {problem}")


class Merger:
    def __init__(self, notices: Notices) -> None:
        self._notices = notices
        self._rescaler = functools.cache(self._new_rescaler)

    def _new_rescaler(self, given: Source, wanted: Source) -> Rescaler:
        return Rescaler(given.units, wanted.units, given.name, self._notices)

    def merged(self, frames: Sequence[Pair], starts: Sequence[int]) -> Pair:
        """`starts` has the instant at which the part of each frame begins; the latest is last."""
        pair, start = frames[0], starts[0]
        for later, later_start in zip(frames[1:], starts[1:], strict=True):
            pair, start = self._two_merged(pair, later, later_start > start), later_start
        return pair

    def _two_merged(self, earlier: Pair, later: Pair, may_be_restart: bool) -> Pair:
        if earlier[1].atom_count() != later[1].atom_count():
            check_same_atoms(earlier, later, counts_are_fixed=True)
        # Of two equals the later one leads, since the sort is stable.
        (other_source, other), (source, main) = sorted((earlier, later), key=_precision)
        other = self._rescaler(other_source, source)(other)
        if not _same_places(source, main, other):
            taken = later[0] if may_be_restart else source
            self._notices.assumed(
                f"{earlier[0].name} and {later[0].name} have different positions for the same "
                f"time, so they may not be of one run; those of {taken.name} are taken"
            )
            if may_be_restart:
                return later
        steps = main.state.step, other.state.step
        if None not in steps and steps[0] != steps[1]:
            self._notices.assumed(
                f"{source.name} and {other_source.name} have different steps for the same time, "
                f"so one may only count its frames; those of {source.name} are taken where both "
                "have a frame",
                kind="steps of streams",
            )
        return source, Parts(main.system, _filled(main, other))


def _precision(pair: Pair) -> tuple[bool, bool, int, int]:
    """Sorts frames by how much their positions say."""
    source, parts = pair
    positions = parts.column("x") if parts.column("x") is not None else parts.column("xyz")
    if positions is None:
        return False, False, 0, 0
    return True, source.format_name != "XTC", _decimals(positions), positions.dtype.itemsize


def _decimals(positions: Array) -> int:
    """The decimals that a text file or a compressed one has rounded to."""
    sample = np.asarray(positions).ravel()[:100].astype(np.float64)
    for decimals in range(_MOST_DECIMALS):
        if np.allclose(sample.round(decimals), sample, rtol=3e-7, atol=0):
            return decimals
    return _MOST_DECIMALS


def _same_places(source: Source, first: Parts, second: Parts) -> bool:
    ours, theirs = positions_of(first), positions_of(second)
    if ours is None or theirs is None:
        return True
    distances = ours - theirs
    if cell := cell_of(first):
        rows, images = cell.nearest_images(distances)
        distances[:, rows] += cell.vectors @ images
    unit = source.units.label("length")[0]
    tolerance = _SAME_PLACE * (1 if unit == REDUCED else factor("angstrom", unit))
    return not (np.abs(distances) > tolerance).any()


def _image_flags(main: Parts, other: Parts) -> dict[str, Array]:
    """The flags of `other` for the positions of `main`, whose atoms may be in other images."""
    columns, cell = columns_of(other.state), cell_of(main) or cell_of(other)
    flags, ours, theirs = stacked(columns, IMAGE), positions_of(main), positions_of(other)
    if flags is None or ours is None or theirs is None or cell is None:
        return {}
    return unstacked(flags + np.rint(cell.to_fractions @ (theirs - ours)), IMAGE, columns)


def _filled(main: Parts, lesser: Parts) -> Frame:
    """The state of `main`, with whatever it lacks taken from `lesser`."""
    state, other = main.state, lesser.state
    blocks = other.blocks | state.blocks
    if "atoms" in state and "atoms" in other:
        taken = {*state["atoms"], *columns_of(main.system)}
        if taken & {"x", "xyz"}:
            taken |= {*POSITION, "xyz"}
        offered = other["atoms"].columns | _image_flags(main, lesser)
        added = {name: values for name, values in offered.items() if name not in taken}
        blocks["atoms"] = Block.of(
            state["atoms"].columns | added, state["atoms"].count, state["atoms"]
        )
    return Frame.of(
        blocks,
        other.meta | state.meta,
        state.box or other.box,
        other.step if state.step is None else state.step,
        other.time if state.time is None else state.time,
    )
