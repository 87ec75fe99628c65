"""`--where` and `--unique`, which keep frames by what ASE would see in them."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np

from molrec_bridge.ase.decoder import AtomsDecoder
from molrec_bridge.ase.labelled import LabelledFrame
from molrec_bridge.ase.sets import labels
from molrec_bridge.ase.sets.chain import AtomsSource, Chain
from molrec_bridge.ase.sets.labels import Group, Lookup
from molrec_bridge.ase.sets.query import Query, Rows, with_record_settings
from molrec_bridge.conversion.request import Request
from molrec_bridge.conversion.resuming import LENGTH
from molrec_bridge.conversion.steps import Filter, Step
from molrec_bridge.conversion.steps.rename import Rename
from molrec_bridge.errors import InputError
from molrec_bridge.formats.contract import Job, Source, Stream, StreamFrame
from molrec_bridge.model import Array, Block, Frame, Parts
from molrec_bridge.model.settings import settings_keys
from molrec_bridge.model.transforms import rescaler_for_host
from molrec_bridge.model.units import ASE_UNITS, Units
from molrec_bridge.options import Options
from molrec_bridge.record.reader import parts_with_aligned_joined
from molrec_bridge.storage.stores.locations import Location

#: In eV and Å. Labels that differ by less have only been rounded, as in a text file.
_SAME_LABEL = 1e-5
_GOLDEN_RATIO = (1 + 5**0.5) / 2
_MOST_NAMED = 3
_UNIQUE = "unique"


class _AsAse:
    """The frames of one source as ASE would see them, without building `Atoms`."""

    def __init__(self, source: Source, job: Job) -> None:
        name, units = source.name, source.units
        self._rescale = rescaler_for_host(units, Units(ASE_UNITS), name, job.notices)
        self._settings = settings_keys(source.method)
        self._decoder = AtomsDecoder(name, job.notices, is_reduced=units.is_reduced)

    def _converted(self, parts: Parts) -> Parts:
        return self._rescale(parts_with_aligned_joined(parts))

    def group(self, parts: Parts, lookups: Iterable[Lookup]) -> Group:
        with self._decoder.reporting():
            opened = self._decoder.open(self._converted(parts))
            [group] = with_record_settings(
                lambda asked: [labels.group_of_one(opened, asked)], tuple(lookups), self._settings
            )
            return group

    def row(self, parts: Parts, group: Group, number: int) -> Rows:
        return Rows(
            group, np.array([number]), lambda _: self._decoder.decode(self._converted(parts))
        )


def _views(job: Job) -> Callable[[Source], _AsAse]:
    return functools.lru_cache(1)(functools.partial(_AsAse, job=job))


def _chain_of(path: str, options: Options, job: Job) -> Chain:
    source = AtomsSource(Location.of(path), options, None)
    job.cleanup.callback(source.frames.close)
    return Chain([source])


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
        self._has_foreseen = False

    def foresee(self, record: Source, frames: slice) -> Array | None:
        """As `Trajectory.where` does it."""
        if self._renamed or not record.length:
            return None
        chain, numbers = _chain_of(record.path, self.job.options, self.job), range(record.length)
        self.seen = len(numbers[frames])
        matches = chain.where(numbers[frames], self._query)
        self._known, self._has_foreseen = chain.known_names, True
        if self.seen and not len(matches):
            raise InputError(self.none_kept(record))
        return matches

    def __call__(self, stream: Stream) -> Stream:
        yield from stream if self._has_foreseen else super().__call__(stream)
        for doubt in self._doubts() if self.seen and not self._has_foreseen else ():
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
    """It remembers a few numbers of each frame that it keeps, whatever the frame's size."""

    picks_frames = True

    def __call__(self, stream: Stream) -> Stream:
        #: The name of each first frame, and the fingerprints of its labels, by its digest.
        self._kept: dict[bytes, tuple[str, int, dict[str, float] | None]] = {}
        self._disagreements: list[str] = []
        view = _views(self.job)
        self._note_earlier_frames()
        for frame in stream:
            lookups = self._lookups(LabelledFrame(frame.parts).names())
            group = view(frame.source).group(frame.parts, lookups)
            source, number = frame.origins[0]
            if not any(self._are_repeats(group, source.name, [number])):
                yield frame
        if count := len(self._disagreements):
            others = f"; and {count - _MOST_NAMED} more" if count > _MOST_NAMED else ""
            self.job.notices.lost(
                "--unique keeps the first of repeats that disagree in their labels: "
                + "; ".join(self._disagreements[:_MOST_NAMED])
                + others
            )

    def _note_earlier_frames(self) -> None:
        """Those of the record that is added to, but for any that the new frames replace."""
        if (earlier := self.setting.earlier) is None:
            return
        earlier.refuse_later_frames("--unique")
        name = earlier.record.name
        if earlier.is_as_left and (recalled := earlier.recalled(_UNIQUE)) is not None:
            digests = recalled["digest"][: earlier.before]
            self._kept = {row.tobytes(): (name, at, None) for at, row in enumerate(digests)}
            return
        options = replace(self.job.options, section=None, units=None)
        with contextlib.suppress(InputError):  # a record without atoms has nothing to repeat
            chain = _chain_of(name, options, self.job)
            for group in chain.scan(range(earlier.before), self._lookups(chain.known_names)):
                self._are_repeats(group, chain.name, group.slots.tolist())
        self._disagreements.clear()

    def remember(self, memory: Frame) -> None:
        """The digests, where the record's frames are no longer those that were compared."""
        is_changed = self.setting.steps.keys() & {"whole", "center", "fit", "select"}
        if (is_changed or self.job.options.precision) and len(self._kept) == memory.meta[LENGTH]:
            rows = np.frombuffer(b"".join(self._kept), np.uint8).reshape(len(self._kept), -1)
            memory[_UNIQUE] = Block({"digest": rows})

    def _lookups(self, names: Iterable[str]) -> tuple[Lookup, ...]:
        """The geometry, and the labels that follow from it, under whatever name."""
        new_names = {new for old, new in (self.request.rename or {}).items() if is_label(old)}
        found = sorted(name for name in names if is_label(name) or name in new_names)
        return tuple((name, None) for name in (*labels.GEOMETRY, *found))

    def _are_repeats(self, group: Group, name: str, numbers: list[int]) -> list[bool]:
        if ("positions", None) not in group.labels:
            return []
        answers = []
        frames = zip(numbers, labels.digests_of(group), _fingerprints(group), strict=True)
        for number, digest, prints in frames:
            answers.append(digest in self._kept)
            first_name, first_number, known = self._kept.setdefault(digest, (name, number, prints))
            if answers[-1] and known is not None and (differing := _differing(known, prints)):
                self._disagreements.append(
                    f"frame {first_number} of {first_name} and frame {number} of {name} "
                    f"in {', '.join(differing)}"
                )
        return answers


def is_label(name: str) -> bool:
    """Whether the name is one that people give to energies, forces and stresses."""
    return name.lower().endswith(("energy", "force", "forces", "stress", "virial"))


def _fingerprints(group: Group) -> list[dict[str, float]]:
    """For each frame, a number for each label, which changes if any of its values does."""
    found: list[dict[str, float]] = [{} for _ in group.counts]
    for (name, _), (values, is_per_atom) in group.labels.items():
        if name in labels.GEOMETRY or values.dtype.kind not in "iuf":
            continue
        rows = np.split(values, group.counts.cumsum()[:-1]) if is_per_atom else values
        for prints, row in zip(found, rows, strict=True):
            # Unequal weights keep two opposite changes from cancelling.
            weights = 1 + np.arange(row.size) * _GOLDEN_RATIO % 1
            prints[name] = float(np.ravel(row) @ weights / np.sqrt(max(row.size, 1)))
    return found


def _differing(first: dict[str, float], repeat: dict[str, float]) -> list[str]:
    """The labels that the repeat has, and the first frame lacks or has other values for."""
    return [
        name
        for name, value in repeat.items()
        if math.isfinite(value) and not abs(first.get(name, math.nan) - value) <= _SAME_LABEL
    ]
