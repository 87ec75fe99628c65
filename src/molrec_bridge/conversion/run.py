"""The stream of frames from the inputs through the steps."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from tqdm import tqdm

from molrec_bridge.conversion.inputs import Topology, chosen_frames
from molrec_bridge.conversion.source import WHOLE, Source
from molrec_bridge.conversion.steps.step import Step, Stream
from molrec_bridge.errors import InputError
from molrec_bridge.model import Parts


class Run:
    """The frames to write, which `--verify` goes through a second time."""

    def __init__(
        self,
        topologies: dict[Source, Topology | None],
        chosen: slice,
        steps: Mapping[str, Step],
        progress: bool,
    ) -> None:
        self._sources, self._topologies = list(topologies), topologies
        self._chosen, self._steps, self._progress = chosen, steps, progress
        self.count = 0
        #: The fewest and the most atoms in a frame.
        self.atoms: tuple[int, int] | None = None

    def frames(self) -> Stream:
        label = "verifying" if self.count else "converting"
        self.count = 0
        for pair in self._through(self._steps.values(), self._read(label)):
            yield pair
            self.count += 1

    def change(self, source: Source, parts: Parts) -> Parts:
        """Do to a `system` or a snapshot what is done to the frames."""
        steps = [step for step in self._steps.values() if not step.picks_frames]
        [(_, changed)] = self._through(steps, iter([(source, parts)]))
        return changed

    def _read(self, label: str) -> Stream:
        lengths = [source.length for source in self._sources]
        total = None if None in lengths else len(range(sum(filter(None, lengths)))[self._chosen])
        is_empty = True
        hidden = None if self._progress else True
        with tqdm(total=total, desc=label, unit="frame", leave=False, disable=hidden) as bar:
            for pair in chosen_frames(self._sources, self._chosen):
                is_empty = False
                yield pair
                bar.update()
        if is_empty and self._chosen != WHOLE:
            available = sum(source.count() for source in self._sources)
            raise InputError(f"the frame range picks none of the {available} frames")

    def _through(self, steps: Iterable[Step], stream: Stream) -> Stream:
        stream = self._with_topology(stream)
        for step in steps:
            stream = step(stream)
        for source, parts in stream:
            count = parts.atom_count() or 0
            fewest, most = self.atoms or (count, count)
            self.atoms = min(fewest, count), max(most, count)
            yield source, parts

    def _with_topology(self, stream: Stream) -> Stream:
        for source, parts in stream:
            topology = self._topologies[source]
            yield source, topology.applied(source, parts) if topology else parts
