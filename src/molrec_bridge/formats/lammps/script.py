"""LAMMPS input scripts, which give the files beside them their units and their force field."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator

from molrec_bridge.formats.contract import OWN, Format, Job, Sample, Source
from molrec_bridge.formats.lammps import units as lammps
from molrec_bridge.formats.lammps.log import LogSource, is_log
from molrec_bridge.formats.lammps.thermo import Settings, script_commands, without_printed, words_of
from molrec_bridge.formats.methods import method_document
from molrec_bridge.formats.text import open_text
from molrec_bridge.model.units import REDUCED

_MOST_INCLUDES = 100
_INCLUDE = re.compile(r"""\s*include\s+("[^"$]+"|'[^'$]+'|[^\s#$]+)\s*(#.*)?""", re.DOTALL)
# In a log, the commands that an `if` or an `include` runs follow it, and so does each command
# again once its variables are filled in.
_ECHOED = re.compile(r"\s*(?!if\s|include\s)[a-z][^$]*")


class ScriptSource(Source):
    has_frames = False

    def _set_up(self) -> None:
        self._includes = 0
        self.commands = [words for words in script_commands(self._lines(self.path)) if words]
        settings = Settings()
        for words in self.commands:
            settings.obey(words)
        verbs = {words[0] for words in self.commands}
        has_default = "read_data" in verbs and verbs.isdisjoint(("units", "include"))
        lammps.share_style(self.name, REDUCED if has_default else settings.unit_style, self.job)
        self.units = lammps.stored_units(self.job.lammps_units)
        self.method = method_document("LAMMPS", None, settings.parameters())
        self.job.lammps_scripts.append(self)

    def _lines(self, path: str) -> Iterator[str]:
        """With each `include` replaced by its file, where that is there."""
        with open_text(path) as lines:
            for line in lines:
                named = _INCLUDE.fullmatch(line)
                included = named and beside(self, named[1])
                self._includes += bool(named)
                if included and os.path.isfile(included) and self._includes < _MOST_INCLUDES:
                    yield from self._lines(included)
                else:
                    yield line


def beside(source: Source, name: str) -> str:
    """Where a file that a script or a log names is, if LAMMPS ran in its folder."""
    return os.path.join(os.path.dirname(source.path), name.strip("\"'"))


def commands_of(job: Job) -> tuple[Source, list[list[str]]] | None:
    """The commands that set up the conversion's run, and the file that has them.

    A log that shows the start is surer than a script, whose variables may be unknown.
    """
    found: list[tuple[Source, list[list[str]]]] = []
    for log in job.lammps_logs:
        if isinstance(log, LogSource):
            with open_text(log.path) as lines:
                echoed = (line.partition("#")[0] for line in without_printed(lines))
                found.append((log, [words_of(line) for line in echoed if _ECHOED.fullmatch(line)]))
    if scripts := [script for script in job.lammps_scripts if isinstance(script, ScriptSource)]:
        found.append((scripts[0], [words for script in scripts for words in script.commands]))

    def completeness(candidate: tuple[Source, list[list[str]]]) -> tuple[bool, bool]:
        verbs = {words[0] for words in candidate[1]}
        return "pair_style" in verbs, "read_data" in verbs

    return max(found, key=completeness, default=None)


def is_script(file: Sample) -> bool:
    commands = (
        r"(?m)^[ \t]*(units|atom_style|pair_style|pair_coeff|read_data|read_restart)[ \t]+[^\s=]"
    )
    return not is_log(file) and len(re.findall(commands, file.text)) > 1


LAMMPS_SCRIPT = Format(
    OWN,
    "lammps-script",
    "LAMMPS input script",
    recognises=is_script,
    precedence=-1,
    reader=ScriptSource,
    checked_against="LAMMPS's energies",
    checked_by="tests/engines/test_forcefields.py::test_a_script_has_the_energies_that_lammps_gives",
    note="Gives a data file its unit style and its [force field](../guides/forcefields.md).",
)
