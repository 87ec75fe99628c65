"""`--where` and `--unique`: keep the frames that a selection matches, and the first of repeats."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

import numpy as np

from molrec_bridge.ase.decoder import AtomsDecoder
from molrec_bridge.ase.sets import labels
from molrec_bridge.ase.sets import labels as repeats
from molrec_bridge.ase.sets.labels import Group, Wish
from molrec_bridge.ase.sets.query import Query, Rows
from molrec_bridge.conversion.steps import Step
from molrec_bridge.conversion.steps.rename import Rename, parse_renames
from molrec_bridge.errors import InputError, suggestion
from molrec_bridge.formats.source import Job, Source, Stream
from molrec_bridge.model import Parts
from molrec_bridge.model.transforms import rescaler_for_host
from molrec_bridge.model.units import ASE_UNITS, Units
from molrec_bridge.record.reader import parts_with_aligned_joined


class _AsAse:
    """The frames of one source as ASE would see them, without building `Atoms`."""

    def __init__(self, source: Source, job: Job) -> None:
        self.source, name, units = source, source.name, source.units
        self._rescale = rescaler_for_host(units, Units(ASE_UNITS), name, job.notices)
        self._decoder = AtomsDecoder(name, job.notices, is_reduced=units.is_reduced)

    def _converted(self, parts: Parts) -> Parts:
        return self._rescale(parts_with_aligned_joined(parts))

    def group(self, parts: Parts, wishes: Iterable[Wish]) -> Group:
        with self._decoder.reporting():
            return labels.group_of_one(self._decoder.open(self._converted(parts)), wishes)

    def row(self, parts: Parts, group: Group, number: int) -> Rows:
        return Rows(
            group, np.array([number]), lambda _: self._decoder.decode(self._converted(parts))
        )


def _seen_by_ase(stream: Stream, job: Job) -> Iterable[tuple[_AsAse, Parts]]:
    view = None
    for source, parts in stream:
        if view is None or view.source is not source:
            view = _AsAse(source, job)
        yield view, parts


class Where(Step):
    """It comes before renaming, and yet knows the new names, so a query may use either."""

    picks_frames = True

    def __init__(self, text: str, job: Job, renames: Mapping[str, str] | str | None) -> None:
        self._text, self._query, self._job = text, Query(text), job
        self._rename = Rename(renames, job)
        new_names = parse_renames(renames).values() if renames else ()
        wishes = self._query.wishes
        self._renamed = [wish for wish in wishes if wish[0] in new_names]
        self._as_given = [wish for wish in wishes if wish not in self._renamed]

    def __call__(self, stream: Stream) -> Stream:
        seen = kept = 0
        known: set[str] = set()
        for view, parts in _seen_by_ase(stream, self._job):
            seen += 1
            known = known or set(parts.state.meta)
            group = view.group(parts, self._as_given)
            if self._renamed:
                renamed = self._rename.applied(view.source, parts)
                group.labels.update(view.group(renamed, self._renamed).labels)
            if self._query.matches(view.row(parts, group, seen))[0]:
                kept += 1
                yield view.source, parts
        doubts = self._query.doubts(lambda: set(filter(_is_users, known))) if seen else []
        if seen and not kept:
            problem = f"--where: none of the {seen} frames matches {self._text!r}"
            raise InputError("; ".join([problem, *doubts]))
        for doubt in doubts:
            self._job.notices.assumed(doubt)


def _is_users(name: str) -> bool:
    return name.isidentifier() and not name.startswith(("ase_", "mda_", "mrec_"))


class Unique(Step):
    """It remembers 16 bytes of each frame that it keeps, whatever the frame's size."""

    picks_frames = True
    follows_on = True

    def __init__(self, _: bool, job: Job) -> None:
        self._job = job

    def __call__(self, stream: Stream) -> Stream:
        seen: set[bytes] = set()
        wishes = [(name, None) for name in repeats.NAMES]
        for view, parts in _seen_by_ase(stream, self._job):
            group = view.group(parts, wishes)
            batch = {name: label.values for (name, _), label in group.labels.items()}
            if "positions" in batch:
                (digest,) = repeats.digests(batch | {"natoms": group.counts})
                if digest in seen:
                    continue
                seen.add(digest)
            yield view.source, parts


_COLUMNS = {"positions": ("x", "xyz"), "velocities": ("vx",), "forces": ("fx",)}


def _held_by(parts: Parts) -> set[str]:
    """Which of positions, velocities and forces a frame has."""
    return {
        quantity
        for quantity, names in _COLUMNS.items()
        if any(parts.column(name) is not None for name in names)
    }


class Having(Step):
    picks_frames = True

    def __init__(self, wanted: str | Iterable[str], job: Job) -> None:
        names = wanted.split(",") if isinstance(wanted, str) else wanted
        self._wanted = {name.strip().lower() for name in names}
        if unknown := self._wanted - _COLUMNS.keys():
            name = min(unknown)
            raise InputError(f"--having cannot be {name!r}; {suggestion(name, _COLUMNS)}")

    def __call__(self, stream: Stream) -> Stream:
        seen = kept = 0
        for source, parts in stream:
            seen += 1
            if self._wanted <= _held_by(parts):
                kept += 1
                yield source, parts
        if seen and not kept:
            wanted = " and ".join(sorted(self._wanted))
            raise InputError(f"--having: none of the {seen} frames has {wanted}")
