"""What the energy files share: a source that has series and no frames."""

from __future__ import annotations

import contextlib
import re
from array import array
from collections.abc import Callable, Container, Iterator, Sequence

import numpy as np
from numpy.typing import ArrayLike

from molrec_bridge.errors import InputError
from molrec_bridge.formats.contract import Source
from molrec_bridge.formats.text import READ_ERRORS, open_text
from molrec_bridge.model import Array, Parts
from molrec_bridge.model.series import Observable


class EnergySource(Source):
    """An input whose content is `observables()`."""

    length = 0
    has_frames = False
    names_atoms = False
    #: True where an engine writes the file, so that a line without its end may be half written.
    ends_every_line = True

    def _stream(self) -> Iterator[Callable[[], Parts]]:
        return iter(())

    @contextlib.contextmanager
    def _lines(self) -> Iterator[Iterator[str]]:
        """The lines that are not blank, stripped. What is wrong with one is said with its place."""
        number = 0

        def stripped(stream: Iterator[str]) -> Iterator[str]:
            nonlocal number
            previous = ""
            for line in stream:
                number += 1
                if not (text := line.strip()):
                    continue
                if line.endswith("\n") or not self.ends_every_line or _is_as_long(text, previous):
                    yield text
                else:
                    self._announce_cut(f"line {number - 1}")
                previous = text

        try:
            with open_text(self.path) as stream:
                yield stripped(stream)
        except InputError:
            raise
        except READ_ERRORS as error:
            raise InputError(
                f"{self.name} cannot be read as {self.format.title}, at line {number}: {error}"
            ) from error

    def _announce_cut(self, last_sample: str) -> None:
        self.job.notices.lost(f"{self.name} is cut short; its series end at {last_sample}")


def _is_as_long(row: str, previous: str) -> bool:
    """Whether a last row without a line end has the fields and the decimals of the one above."""
    words, above = (re.split(r"[\s,;]+", text) for text in (row, previous))
    decimals, usual = (len(each[-1].partition(".")[2]) for each in (words, above))
    return previous.startswith("#") or (len(words) >= len(above) and decimals >= usual)


class NamedRows:
    """Rows of numbers under the names of their columns."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names: list[str] = []
        for name in names:
            self.names.append(unused_name(name, self.names))
        self._values = array("d")

    def __len__(self) -> int:
        return len(self._values) // max(1, len(self.names))

    def add(self, words: Sequence[str]) -> None:
        if len(words) != len(self.names):
            raise ValueError(f"it has {len(words)} columns, and its header {len(self.names)}")
        self._values.extend(map(float, words))

    def columns(self) -> dict[str, Array]:
        table = np.reshape(self._values, (len(self), len(self.names)))
        return dict(zip(self.names, table.T, strict=True))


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
