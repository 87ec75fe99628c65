"""GROMACS's free-energy series, which are the same from a dhdl.xvg file and from an .edr file."""

from __future__ import annotations

import re
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from numpy.typing import ArrayLike

from molrec_bridge.formats.series import series
from molrec_bridge.model.series import RUN, STATE, Observable

#: Keys of `Observable.extra`. `gmx bar` and alchemlyb go by the legends and their order.
LEGEND, _COLUMN = "legend", "column"
LABELS = {"title": "dH/dλ and ΔH", "yaxis label": "dH/dλ and ΔH (kJ/mol)"}
_STATE_LEGEND = "Thermodynamic state"
# The ids of an .edr file's blocks, and GROMACS's numbers for the kinds of λ and of series.
_HEADER_BLOCK, _SERIES_BLOCK = 4, 6
_COMPONENTS = ("fep", "mass", "coul", "vdw", "bonded", "restraint", "temperature")
_DIFFERENCE, _DERIVATIVE = 0, 1
# The blocks hold the total energy, even under `dhdl-print-energy = potential`.
_OTHER_LEGENDS = {2: "Total Energy (kJ/mol)", 3: "pV (kJ/mol)", 4: _STATE_LEGEND}


def is_dhdl(title: str, legends: Sequence[str]) -> bool:
    return title.startswith(("dH/dλ", "ΔH")) and all(legends)


def window(
    state: str, legends: Iterable[str], columns: Iterable[ArrayLike], times: ArrayLike
) -> Iterator[tuple[str, Observable]]:
    """The series of one λ window. `state` is the subtitle, with its temperature and λ."""
    for place, (legend, values) in enumerate(zip(legends, columns, strict=True)):
        unit = None if legend == _STATE_LEGEND else "kJ/mol"
        observable = series(values, f"{LABELS['title']}: {state}", unit, times=times)
        observable.extra = {STATE: state, LEGEND: legend, _COLUMN: place}
        yield legend, observable


def windows_in(observables: Mapping[str, Observable]) -> dict[str, list[str]]:
    """The columns of each window, under `dhdl`, or for several `dhdl0`, `dhdl1` and so on."""
    found: dict[tuple[str, str], list[str]] = defaultdict(list)
    columns = [name for name, each in observables.items() if STATE in each.extra]
    for name in sorted(columns, key=lambda name: observables[name].extra[_COLUMN]):
        extra = observables[name].extra
        found[extra[STATE], extra.get(RUN, "")].append(name)
    if len(found) == 1:
        return {"dhdl": found.popitem()[1]}
    keys = sorted(found)
    numbers = [match[1] for state, _ in keys if (match := re.search(r"state (\d+)", state))]
    if len(set(numbers)) < len(keys):
        numbers = list(map(str, range(len(keys))))
    return {f"dhdl{number}": found[key] for number, key in zip(numbers, keys, strict=True)}


class EdrBlocks:
    """Gathers the blocks that `separate-dhdl-file = no` puts in the frames of an .edr file."""

    def __init__(self) -> None:
        self.has_others = False
        self._state, self._times = "", array("d")
        self._legends: list[str] = []
        self._columns: list[array[float]] = []

    def add(self, blocks: Iterable[tuple[int, list[Any]]]) -> None:
        """Take the blocks of one frame, each as its id and its arrays."""
        by_id = defaultdict(list)
        for block_id, arrays in blocks:
            by_id[block_id].append(arrays)
        self.has_others |= bool(by_id.keys() - {_HEADER_BLOCK, _SERIES_BLOCK})
        if not by_id[_SERIES_BLOCK]:
            return
        [header], columns = by_id[_HEADER_BLOCK], by_id[_SERIES_BLOCK]
        if not self._columns:
            self._name(header, columns)
        _, start, interval, *_ = header[0]
        for column, (_, _, values) in zip(self._columns, columns, strict=True):
            column.extend(values)
        count = len(columns[0][2])
        self._times.extend(round(start + interval * at, 9) for at in range(count))

    def _name(self, header: list[Any], columns: list[Any]) -> None:
        temperature, _, _, single_lambda, _, *own = header[0]
        number, _, *kinds = header[1] if len(header) > 1 else (-1, 0)
        if number < 0 or not own:  # the run has one λ, and no list of states
            state, difference = f"λ = {single_lambda:.4f}", "ΔH λ"
            derivatives = [f"dH/dλ λ {single_lambda:.4f}"]
        else:
            names = [f"{_COMPONENTS[kind]}-lambda" for kind in kinds]
            state, difference = f"λ state {number}: {_vector(names)} = {_lambdas(own)}", "ΔH λ to"
            derivatives = [f"dH/dλ {name} = {at:.4f}" for name, at in zip(names, own, strict=True)]
        self._state = f"T = {temperature:g} (K) {state}"
        for (kind, component, *_), lambdas, _ in columns:
            if kind == _DIFFERENCE:
                self._legends.append(f"{difference} {_lambdas(lambdas)}")
            elif kind == _DERIVATIVE:
                self._legends.append(derivatives[component])
            else:
                self._legends.append(_OTHER_LEGENDS[kind])
            self._columns.append(array("d"))

    def observables(self) -> Iterator[tuple[str, Observable]]:
        columns = (column[: len(self._times)] for column in self._columns)
        return window(self._state, self._legends, columns, self._times)


def _lambdas(values: Sequence[float]) -> str:
    return _vector([f"{value:.4f}" for value in values])


def _vector(words: Sequence[str]) -> str:
    return words[0] if len(words) == 1 else f"({', '.join(words)})"
