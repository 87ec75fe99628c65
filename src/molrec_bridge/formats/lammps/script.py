"""What the commands of a LAMMPS script, or their echo in a log, say about a run."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Iterator

from molrec_bridge.model.units import PRESETS

_STYLE_COMMANDS = {"boundary", "kspace_style"} | {
    f"{kind}_style" for kind in ("atom", "pair", "bond", "angle", "dihedral", "improper")
}
_INTEGRATOR = re.compile(r"(nve|nvt|npt|nph|rigid|brownian)(/.*)?")
_NOSE_HOOVER = re.compile(r"(rigid/)?(nvt|npt|nph)(/.*)?")
# Their first two arguments are the temperatures at the start and the end of a run.
_THERMOSTATS = ("langevin", "temp/berendsen", "temp/csvr", "temp/csld")
_PRESSURE_KEYWORDS = ("iso", "aniso", "tri")
_VERSION = re.compile(r"\((\d+ \w+ \d{4}.*)\)")
_VARIABLE = re.compile(r"\$(?:\{(\w+)\}|(\w))")

#: A quantity is text with its unit, such as `0.002 ps`. None stands for "not stated".
Parameters = dict[str, str | int | None]


def script_commands(lines: Iterable[str]) -> Iterator[list[str]]:
    """The words of each command, with the variables filled in that have one fixed value."""
    variables: dict[str, str] = {}
    pieces: list[str] = []
    for line in lines:
        pieces.append(line.rstrip().removesuffix("&"))
        if line.rstrip().endswith("&"):
            continue
        text = " ".join(pieces).partition("#")[0]
        pieces.clear()
        words = _VARIABLE.sub(lambda use: variables.get(use[1] or use[2], use[0]), text).split()
        if words[:1] == ["variable"] and len(words) > 2:
            variables.pop(words[1], None)
            # The command line may override an `index` variable, so its value here proves nothing.
            is_number = words[2] == "equal" and number_in(words[3:]) is not None
            if len(words) == 4 and (is_number or words[2] == "string") and len(words[3]) < 100:
                variables[words[1]] = words[3]
        yield words


def number_in(words: list[str]) -> float | None:
    """The value of `words`, if they are one finite number."""
    try:
        (value,) = map(float, words)
    except ValueError:
        return None
    return value if math.isfinite(value) else None


class Settings:
    """The settings that the commands so far have made."""

    def __init__(self) -> None:
        self.version: str | None = None
        self.unit_style: str | None = None
        self.timestep: float | None = None
        self._styles: Parameters = {}
        #: By id, the style and arguments of each fix in force.
        self._fixes: dict[str, list[str]] = {}
        self._last_run: Parameters = {}

    def obey(self, words: list[str]) -> None:
        """Take in one command. Any other line is passed over."""
        if len(words) < 2:
            return
        command, *arguments = words
        if command == "LAMMPS" and (banner := _VERSION.match(" ".join(arguments))):
            self.version = banner[1]
        elif command == "units" and arguments[0] in PRESETS:
            self.unit_style, self.timestep = arguments[0], None
        elif command == "timestep":
            self.timestep = number_in(arguments)
        elif command in _STYLE_COMMANDS:
            self._styles[command] = _if_literal(" ".join(arguments))
        elif command == "fix" and len(arguments) > 2:
            self._fixes[arguments[0]] = arguments[2:]
        elif command == "unfix":
            self._fixes.pop(arguments[0], None)
        elif command == "run":
            self._last_run = self._dynamics()
        elif command == "minimize" and not self._last_run:
            self._last_run = {"integrator": "minimization"}

    def has_fix(self, style: str) -> bool:
        return any(fix[0] == style for fix in self._fixes.values())

    def parameters(self) -> Parameters:
        """The main parameters, with those of the dynamics as they were in the last run."""
        stated = {"units": self.unit_style, **self._styles, **self._last_run}
        return {name: value for name, value in stated.items() if value is not None}

    def _dynamics(self) -> Parameters:
        stated: Parameters = {}
        if self.timestep is not None and not self.has_fix("dt/reset"):
            stated["timestep"] = self._quantity([str(self.timestep)], "time")
        for style, *arguments in self._fixes.values():
            if _INTEGRATOR.fullmatch(style):
                stated["integrator"] = style
            if style in _THERMOSTATS:
                stated["thermostat"] = style
                stated["temperature"] = self._quantity(arguments[:2], "temperature")
            is_nose_hoover = _NOSE_HOOVER.fullmatch(style)
            if is_nose_hoover and "temp" in arguments:
                stated["thermostat"] = "Nose-Hoover"
                stated["temperature"] = self._quantity(_ramp(arguments, "temp"), "temperature")
            if style.startswith("press/") or (is_nose_hoover and is_nose_hoover[2] != "nvt"):
                stated["barostat"] = "Nose-Hoover" if is_nose_hoover else style
                for keyword in set(_PRESSURE_KEYWORDS) & set(arguments):
                    stated["pressure"] = self._quantity(_ramp(arguments, keyword), "pressure")
        return stated

    def _quantity(self, words: list[str], quantity: str) -> str | None:
        """A value such as `300 K`, or `300 to 500 K` for a ramp."""
        values = [number_in([word]) for word in words]
        if not values or None in values:
            return None
        text = " to ".join(f"{value:.12g}" for value in dict.fromkeys(values))
        return f"{text} {PRESETS[self.unit_style][quantity]}" if self.unit_style else text


def _ramp(arguments: list[str], keyword: str) -> list[str]:
    at = arguments.index(keyword)
    return arguments[at + 1 : at + 3]


def _if_literal(text: str) -> str | None:
    return None if "$" in text else text
