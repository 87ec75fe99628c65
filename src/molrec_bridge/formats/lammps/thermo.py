"""What the commands of a LAMMPS script or log say of a run, and the thermo tables between them."""

from __future__ import annotations

import math
import os
import re
from array import array
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from molrec_bridge.formats.methods import Parameters, method_document
from molrec_bridge.model import Array
from molrec_bridge.model.units import PRESETS

_STYLE_COMMANDS = {"boundary", "kspace_style"} | {
    f"{kind}_style" for kind in ("atom", "pair", "bond", "angle", "dihedral", "improper")
}
_INTEGRATOR = re.compile(r"(nve|nvt|npt|nph|rigid|brownian)(/.*)?")
_NOSE_HOOVER = re.compile(r"(rigid/)?(nvt|npt|nph)(/.*)?")
# Their first two arguments are the temperatures at the start and the end of a run.
_THERMOSTATS = ("langevin", "temp/berendsen", "temp/csvr", "temp/csld")
_NO = ("no", "off", "false", "0")
_PRESSURE_KEYWORDS = ("iso", "aniso", "tri", "x", "y", "z")
# Pair styles whose only arguments are their cutoffs.
_CUT_OFF = re.compile(
    r"(lj/(cut|class2|charmm|charmmfsw|expand|gromacs)|buck|born|morse|soft|coul/(cut|long))"
    r"(/coul/(cut|long|msm|charmm|charmmfsh))?(/(omp|opt|gpu|kk|intel))?"
)
_VERSION = re.compile(r"\((\d+ \w+ \d{4}.*)\)")
_VARIABLE = re.compile(r"\$(?:\{(\w+)\}|(\w))")
_QUOTED = r'''"""(.*?)"""|"([^"]*)"|'([^']*)\''''
_WORD = re.compile(rf"{_QUOTED}|#.*|([^\s#]+)", re.DOTALL)
_SUBSTITUTION = re.compile(r"\$(?:\{\w+\}|\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)|\w)")


def words_of(command: str) -> list[str]:
    """Without its comment. What stands in quotes is one word."""
    return ["".join(found.groups("")) for found in _WORD.finditer(command) if found.lastindex]


def _awaits_variables(command: str) -> bool:
    """A log has such a command again, once they are filled in. Those in quotes stay."""
    return "$" in command and any("$" in found[3] for found in _WORD.findall(command))


def _whole_commands(lines: Iterable[str]) -> Iterator[str]:
    """The lines, of which those within triple quotes are joined."""
    rest = iter(lines)
    for line in rest:
        pieces = [line]
        if line.count('"""') % 2 and '"""' in line.partition("#")[0]:
            for more in rest:
                pieces.append(more)
                if more.count('"""') % 2:
                    break
        yield "".join(pieces)


def _printed_by(words: list[str]) -> list[re.Pattern[str]]:
    """A pattern for each line that a text and its options, as `print` takes them, put in a log."""
    text, *options = words
    if dict(zip(options[::2], options[1::2], strict=False)).get("screen") in _NO:
        return []

    def pattern(line: str) -> re.Pattern[str]:
        literal, *others = map(re.escape, _SUBSTITUTION.split(line))
        for variable, after in zip(_SUBSTITUTION.findall(line), others, strict=True):
            literal += (r" *+\S*" if "%" in variable else r"\S*") + after
        return re.compile(literal + r"\n?")

    return list(map(pattern, text.split("\n")))


def without_printed(lines: Iterable[str]) -> Iterator[str]:
    """The lines of a log, but for those that `print` wrote, which may look like commands."""
    due: list[re.Pattern[str]] = []
    for line in _whole_commands(lines):
        if due and due.pop(0).fullmatch(line):
            continue
        is_print = line.lstrip().startswith("print") and not _awaits_variables(line)
        if is_print and len(words := words_of(line)) > 1 and words[0] == "print":
            due = _printed_by(words[1:])
        else:
            yield line


def script_commands(lines: Iterable[str]) -> Iterator[list[str]]:
    """The words of each command, with the variables filled in that have one fixed value."""
    variables: dict[str, str] = {}
    pieces: list[str] = []
    for line in _whole_commands(lines):
        pieces.append(line.rstrip().removesuffix("&"))
        if line.rstrip().endswith("&"):
            continue
        text = " ".join(pieces)
        pieces.clear()
        words = words_of(_VARIABLE.sub(lambda use: variables.get(use[1] or use[2], use[0]), text))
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
        if words == ["clear"]:
            self._fixes.clear()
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

    def printed_lines(self) -> list[re.Pattern[str]]:
        """The patterns of what `fix print` writes among the thermo rows."""
        prints = (fix[2:] for fix in self._fixes.values() if fix[0] == "print" and fix[2:])
        return [pattern for words in prints for pattern in _printed_by(words)]

    def parameters(self) -> Parameters:
        """The main parameters, with those of the dynamics as they were in the last run."""
        stated = {"units": self.unit_style, **self._styles, **(self._last_run or self._dynamics())}
        style, _, cutoffs = str(self._styles.get("pair_style")).partition(" ")
        if _CUT_OFF.fullmatch(style) and cutoffs and self.unit_style:
            stated["cutoff"] = f"{cutoffs} {PRESETS[self.unit_style]['length']}"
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
            if style == "temp/rescale":
                stated["thermostat"] = style
                stated["temperature"] = self._quantity(arguments[1:3], "temperature")
            is_nose_hoover = _NOSE_HOOVER.fullmatch(style)
            if is_nose_hoover and "temp" in arguments:
                stated["thermostat"] = "Nose-Hoover"
                stated["temperature"] = self._quantity(_ramp(arguments, "temp"), "temperature")
            if style.startswith("press/") or (is_nose_hoover and is_nose_hoover[2] != "nvt"):
                stated["barostat"] = "Nose-Hoover" if is_nose_hoover else style
                ramps = (_ramp(arguments, word) for word in _PRESSURE_KEYWORDS if word in arguments)
                targets = dict.fromkeys(self._quantity(ramp, "pressure") for ramp in ramps)
                stated["pressure"] = (
                    None if None in targets else ", ".join(map(str, targets)) or None
                )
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


_DEFAULT_TIMESTEPS = {
    "lj": 0.005,
    "real": 1.0,
    "metal": 0.001,
    "si": 1e-8,
    "cgs": 1e-8,
    "electron": 0.001,
    "micro": 2.0,
    "nano": 0.00045,
}
_COLUMN_NAME = re.compile(r"[^\W\d][^\s:=]*")
_MULTI_TITLE = re.compile(r"-+ Step +(\d+) -+ CPU")
_BEFORE_TABLE = ("Per MPI rank memory allocation", "Memory usage per processor")
# What the screen shows in place of commands.
_SCREEN_LINES = {"Unit style": "units", "Time step": "timestep"}


@dataclass(eq=False)
class Table:
    """The rows of one `run` or `minimize`, and the settings that they were made under."""

    names: list[str]
    #: For each column, its keyword in `thermo_style` if known, or else its name; in lower case.
    keywords: list[str]
    is_minimization: bool
    is_restart: bool
    #: None where `thermo_modify norm` was not given, so that the unit style decides.
    is_per_atom: bool | None
    timestep: float | None
    is_timestep_variable: bool
    #: The time that `reset_timestep` set just before.
    stated_time: float | None
    #: The file names of the dumps that were being written.
    dumps: tuple[str, ...]
    values: array[float] = field(default_factory=lambda: array("d"))

    def rows(self) -> Array:
        return np.reshape(self.values, (-1, len(self.names)))

    def column(self, keyword: str) -> Array | None:
        return self.rows()[:, self.keywords.index(keyword)] if keyword in self.keywords else None

    def add(self, row: list[float]) -> None:
        """Take a row, unless its step shows it to be some other output of as many numbers."""
        if "step" in self.keywords:
            at = self.keywords.index("step")
            previous = self.values[at - len(row)] if self.values else -1
            if not (row[at].is_integer() and previous < row[at] < 2**63):
                return
        self.values.extend(row)


class Log:
    """The tables of a log, in the one-line, multi-line and YAML styles."""

    def __init__(self, lines: Iterable[str]) -> None:
        self.settings = Settings()
        self.tables: list[Table] = []
        #: Every unit style that the log sets.
        self.unit_styles: set[str] = set()
        #: What stopped the last run, if LAMMPS said so.
        self.error: str | None = None
        self._open: Table | None = None
        #: By their number of words, the last lines that may be the titles of a table.
        self._titles: dict[int, list[str]] = {}
        #: The names and values so far of a row in the multi-line style.
        self._pairs: list[tuple[str, float]] = []
        self._is_table_due = self._is_minimization = self._is_restart = False
        self._stated_time: float | None = None
        self._start_afresh()
        self._printed: list[re.Pattern[str]] = []
        #: The last line, and the width to which the open table pads its steps.
        self._above, self._step_width = "", 0
        for line in without_printed(lines):
            if (text := line.strip()) and not self._is_printed(line):
                self._read(text, indent=len(line) - len(line.lstrip()))
                self._above = text
        self.is_cut = self._open is not None or bool(self._pairs)
        self._close_table()
        self.tables = [table for table in self.tables if table.values]

    def _start_afresh(self) -> None:
        self._keywords: list[str] = []
        self._is_per_atom: bool | None = None
        self._dumps: dict[str, str] = {}
        #: Whether a setting that no command changed is known to have its default.
        self._has_defaults = False

    def _is_printed(self, line: str) -> bool:
        is_title = self._open is None and line.split()[0] == "Step"
        if is_title or not any(pattern.fullmatch(line) for pattern in self._printed):
            return False
        titles = self._above.split()
        if self._open is None and titles[:1] == ["Step"] and len(titles) == len(line.split()):
            raise ValueError(
                "its thermo rows are spaced just as the lines of `fix print`, and cannot be told "
                "from them; remove those lines and that command"
            )
        return True

    def _read(self, text: str, indent: int) -> None:
        words = re.findall(r"[^\s,'\"]+", text[3:-1]) if text.startswith("- [") else text.split()
        try:
            row = list(map(float, words))
        except ValueError:
            if not self._read_multi_line(text, words):
                self._read_text(text, words)
            return
        width = indent + len(words[0]) if words else 0
        if self._open is None and len(row) in self._titles:
            names = self._titles[len(row)]
            self._open_table(names)
            self._step_width = width if indent and names[0] == "Step" and text[0] != "-" else 0
        # Where commands are not echoed, only its layout gives a printed row away.
        if self._open and len(row) == len(self._open.names) and width >= self._step_width:
            self._open.add(row)

    def _read_multi_line(self, text: str, words: list[str]) -> bool:
        if title := _MULTI_TITLE.match(text):
            self._end_multi_line_row()
            self._pairs = [("Step", float(title[1]))]
            return True
        if not self._pairs or len(words) % 3 or set(words[1::3]) != {"="}:
            return False
        try:
            values = list(map(float, words[2::3]))
        except ValueError:
            return False
        self._pairs += zip(words[::3], values, strict=True)
        return True

    def _end_multi_line_row(self) -> None:
        pairs, self._pairs = dict(self._pairs), []
        if self._open is None and len(pairs) > 1:
            self._open_table(list(pairs))
        if self._open is not None and pairs.keys() >= set(self._open.names):
            self._open.add([pairs[name] for name in self._open.names])

    def _read_text(self, text: str, words: list[str]) -> None:
        label, _, value = text.partition(":")
        if text.startswith(("Loop time of", "ERROR")):
            if self._open is not None and text.startswith("ERROR"):
                self.error = text
            self._close_table()
            self._is_minimization, self._printed = False, []
        elif text.startswith(_BEFORE_TABLE):
            self._close_table()
            self._is_table_due = True
        elif label == "keywords":
            names = re.findall(r"'([^']*)'", value)
            self._titles[len(names)] = names
        elif label == "Minimization stats" and self.tables:
            self.tables[-1].is_minimization = True
        elif label.strip() in _SCREEN_LINES:
            self._read_screen_line(_SCREEN_LINES[label.strip()], value.split())
        elif text.startswith("Setting up") and "minimization" in words:
            self._is_minimization = True
        elif text.startswith("Reading restart file"):
            self._obey(["read_restart"])
        elif not _awaits_variables(text):
            self._obey(words_of(text))
            if (self._is_table_due or "Step" in words) and all(map(_COLUMN_NAME.fullmatch, words)):
                self._titles[len(words)] = words

    def _read_screen_line(self, command: str, arguments: list[str]) -> None:
        if arguments != [self.settings.unit_style]:  # setting the units again resets the timestep
            self.settings.obey([command, *arguments])
        if command == "timestep":
            self.settings.obey(["run", "0"])

    def _obey(self, words: list[str]) -> None:
        command, *arguments = words or [""]
        if command == "timestep" and number_in(arguments) is None:
            return  # something that the script printed
        self.settings.obey(words)
        if words == ["clear"] or (command == "LAMMPS" and arguments[:1] and words[1][0] == "("):
            self._close_table()
            self._start_afresh()
            self.settings.unit_style = self.settings.timestep = None
            self._has_defaults = True
        elif command == "units" and arguments == [self.settings.unit_style]:
            self._has_defaults = True
        elif command in ("create_box", "read_data") and self._has_defaults:
            self.settings.unit_style = self.settings.unit_style or "lj"
        elif command == "read_restart":
            self._close_table()
            self.settings.timestep = None
            self._is_restart, self._has_defaults = True, False
        elif command == "reset_timestep":
            self._is_restart = False  # it starts from a saved state, but on a clock of its own
            self._stated_time = number_in(arguments[2:]) if arguments[1:2] == ["time"] else None
        elif command == "log" or words in (["echo", "none"], ["echo", "screen"]):
            # The commands that follow are not seen, and may change the timestep.
            self.settings.timestep, self._has_defaults = None, False
        elif command in ("run", "minimize") and number_in(arguments[:1]) is not None:
            self._close_table()
            self._is_table_due, self._is_minimization = True, command == "minimize"
            self._printed = self.settings.printed_lines()
        else:
            self._obey_output_command(command, arguments)

    def _obey_output_command(self, command: str, arguments: list[str]) -> None:
        if command == "thermo_style":  # which also undoes every thermo_modify
            self._keywords, self._is_per_atom = arguments[1:], None
        elif command == "thermo_modify" and "norm" in arguments[:-1]:
            self._is_per_atom = arguments[arguments.index("norm") + 1] not in _NO
        elif command == "dump" and len(arguments) > 4:
            self._dumps[arguments[0]] = os.path.basename(arguments[4])
        elif command == "undump" and arguments:
            self._dumps.pop(arguments[0], None)

    def _open_table(self, names: list[str]) -> None:
        settings = self.settings
        timestep = settings.timestep
        if settings.unit_style is not None:
            self.unit_styles.add(settings.unit_style)
            if timestep is None and self._has_defaults:
                timestep = _DEFAULT_TIMESTEPS[settings.unit_style]
        keywords = self._keywords
        if names[:1] == ["Step"] and "step" not in keywords:  # the multi-line style adds it
            keywords = ["step", *keywords]
        is_one_each = len(keywords) == len(names) and not any("*" in word for word in keywords)
        if not is_one_each or (names[:1] == ["Step"] and keywords[0] != "step"):
            keywords = names
        self._open = Table(
            names,
            [word.lower() for word in keywords],
            self._is_minimization,
            self._is_restart,
            self._is_per_atom,
            timestep,
            settings.has_fix("dt/reset"),
            self._stated_time,
            tuple(self._dumps.values()),
        )
        self.tables.append(self._open)
        if self._open.is_timestep_variable:  # later runs go on with the one that it ends with
            settings.timestep, self._has_defaults = None, False
        self._is_restart, self._stated_time, self.error = False, None, None

    def _close_table(self) -> None:
        self._end_multi_line_row()
        self._open, self._is_table_due = None, False
        self._titles.clear()


def method_in_script(lines: Iterable[str]) -> dict[str, Any] | None:
    settings = Settings()
    for words in script_commands(lines):
        settings.obey(words)
    parameters = settings.parameters()
    return method_document("LAMMPS", settings.version, parameters) if parameters else None
