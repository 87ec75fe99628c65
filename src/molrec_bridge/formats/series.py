"""What the energy files share: a source that has series and no frames."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterator

import numpy as np
from numpy.typing import ArrayLike

from molrec_bridge.formats.contract import Source
from molrec_bridge.formats.text import open_text
from molrec_bridge.model import Parts
from molrec_bridge.model.series import Observable


class EnergySource(Source):
    """An input whose content is `observables()`."""

    length = 0
    has_frames = False
    names_atoms = False

    def _stream(self) -> Iterator[Callable[[], Parts]]:
        return iter(())

    def _announce_cut(self, last_sample: str) -> None:
        self.job.notices.lost(f"{self.name} is cut short; its series end at {last_sample}")


def whole_lines(path: str) -> Iterator[str]:
    """The lines of a file, without a last one that a killed job may have cut inside a number."""
    with open_text(path) as stream:
        yield from (line for line in stream if line[-1] == "\n" or line[-1].isalpha())


def series(
    values: ArrayLike,
    description: str,
    unit: str | None,
    *,
    times: ArrayLike | None = None,
    steps: ArrayLike | None = None,
) -> Observable:
    """Samples on their own clock. With neither times nor steps they are a plain array."""
    return Observable(
        np.array(values, np.float64),
        description,
        unit or None,
        time_dependent=times is not None or steps is not None,
        times=None if times is None else np.asarray(times, np.float64),
        steps=None if steps is None else np.asarray(steps, np.int64),
    )


def unused_name(name: str, taken: Container[str]) -> str:
    """`name`, numbered if the file has used it already."""
    candidate, number = name, 1
    while candidate in taken:
        number += 1
        candidate = f"{name} ({number})"
    return candidate
