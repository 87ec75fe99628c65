"""`--where` and `--unique`, which keep frames by what ASE would see in them."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable

import numpy as np

from molrec_bridge.ase.decoder import AtomsDecoder
from molrec_bridge.ase.sets import labels
from molrec_bridge.ase.sets.labels import Group, Lookup
from molrec_bridge.ase.sets.query import Query, Rows
from molrec_bridge.conversion.request import Request
from molrec_bridge.conversion.steps import Filter, Step
from molrec_bridge.conversion.steps.rename import Rename
from molrec_bridge.formats.contract import Job, Source, Stream, StreamFrame
from molrec_bridge.model import Parts
from molrec_bridge.model.transforms import rescaler_for_host
from molrec_bridge.model.units import ASE_UNITS, Units
from molrec_bridge.record.reader import parts_with_aligned_joined


class _AsAse:
    """The frames of one source as ASE would see them, without building `Atoms`."""

    def __init__(self, source: Source, job: Job) -> None:
        name, units = source.name, source.units
        self._rescale = rescaler_for_host(units, Units(ASE_UNITS), name, job.notices)
        self._decoder = AtomsDecoder(name, job.notices, is_reduced=units.is_reduced)

    def _converted(self, parts: Parts) -> Parts:
        return self._rescale(parts_with_aligned_joined(parts))

    def group(self, parts: Parts, lookups: Iterable[Lookup]) -> Group:
        with self._decoder.reporting():
            return labels.group_of_one(self._decoder.open(self._converted(parts)), lookups)

    def row(self, parts: Parts, group: Group, number: int) -> Rows:
        return Rows(
            group, np.array([number]), lambda _: self._decoder.decode(self._converted(parts))
        )


def _views(job: Job) -> Callable[[Source], _AsAse]:
    return functools.lru_cache(1)(functools.partial(_AsAse, job=job))


class Where(Filter):
    """It comes before renaming, and yet knows the new names, so a query may use either."""

    def __init__(self, request: Request, job: Job) -> None:
        super().__init__(request, job)
        self._query, self._view = Query(request.where or ""), _views(job)
        self._rename = Rename(request, job, exporting=False)
        new_names, lookups = (request.rename or {}).values(), self._query.lookups
        self._renamed = [lookup for lookup in lookups if lookup[0] in new_names]
        self._as_given = [lookup for lookup in lookups if lookup not in self._renamed]
        self._known: set[str] = set()

    def __call__(self, stream: Stream) -> Stream:
        yield from super().__call__(stream)
        for doubt in self._doubts() if self.seen else ():
            self.job.notices.assumed(doubt)

    def keeps(self, frame: StreamFrame) -> bool:
        view, parts = self._view(frame.source), frame.parts
        self._known = self._known or set(parts.state.meta)
        group = view.group(parts, self._as_given)
        if self._renamed:
            renamed = self._rename.applied(frame.source, parts)
            group.labels.update(view.group(renamed, self._renamed).labels)
        return bool(self._query.matches(view.row(parts, group, self.seen))[0])

    def none_kept(self, source: Source) -> str:
        problem = f"--where: none of the {self.seen} frames matches {self.request.where!r}"
        return "; ".join([problem, *self._doubts()])

    def _doubts(self) -> list[str]:
        return self._query.doubts(lambda: set(filter(_is_users, self._known)))


def _is_users(name: str) -> bool:
    return name.isidentifier() and not name.startswith(("ase_", "mda_", "mrec_"))


class Unique(Step):
    """It remembers 16 bytes of each frame that it keeps, whatever the frame's size."""

    picks_frames = follows_on = True

    def __call__(self, stream: Stream) -> Stream:
        seen: set[bytes] = set()
        view, lookups = _views(self.job), [(name, None) for name in labels.GEOMETRY]
        for frame in stream:
            group = view(frame.source).group(frame.parts, lookups)
            if ("positions", None) in group.labels:
                (digest,) = labels.digests_of(group)
                if digest in seen:
                    continue
                seen.add(digest)
            yield frame
