"""Damaged LAMMPS and energy files are read or refused, and never fail in another way."""

import random
from pathlib import Path

import pytest
from energy_files import LOG, MDOUT, XVG
from places import PROJECT

from molrec_bridge import MolRecError
from molrec_bridge.errors import Notices
from molrec_bridge.formats.contract import WHOLE, Job
from molrec_bridge.formats.detection import input_format, stated_method
from molrec_bridge.formats.table import open_source
from molrec_bridge.options import Options

pytestmark = [pytest.mark.usefixtures("here"), pytest.mark.filterwarnings("ignore::RuntimeWarning")]

RUN = PROJECT / "fixtures" / "lammps"
SAMPLES = {
    "dump": (
        "lammps-dump",
        (PROJECT / "tests/inputs/lammps/unwrapped-with-images.dump").read_text(),
    ),
    "data": ("lammps-data", (PROJECT / "tests/inputs/lammps/type-labels.data").read_text()),
    "log": ("lammps-log", LOG),
    "restart": ("lammps-log", (RUN / "part2.log").read_text()),
    "xvg": ("xvg", XVG),
    "mdout": ("mdout", MDOUT),
}
WORDS = [
    "",
    "0",
    "-1",
    "1.5",
    "nan",
    "inf",
    "1e999",
    "9" * 30,
    "*****",
    "é",
    "²",
    "#",
    "&",
    "=",
    "\0",
]
ROUNDS = 150


def damaged(text, rng):
    lines = text.splitlines(keepends=True)
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(lines))
        words = lines[at].split() or [""]
        match rng.randrange(5):
            case 0:
                lines[at] = ""
            case 1:
                lines.insert(at, rng.choice(lines))
            case 2:
                lines[at:] = [lines[at][: rng.randrange(len(lines[at]) + 1)]]
            case _:
                words[rng.randrange(len(words))] = rng.choice([*WORDS, rng.choice(text.split())])
                lines[at] = " ".join(words) + "\n"
    return "".join(lines)


def read_whole(path, format_name):
    job = Job(Options(), Notices(silent=True), "real")
    source = open_source(path, path, input_format(path, format_name, None), job)
    for series in source.observables().values():
        clocks = [clock for clock in (series.times, series.steps) if clock is not None]
        assert {len(clock) for clock in clocks} <= {len(series.values)}
        assert series.time_dependent == bool(clocks)
    for parts in source.read(WHOLE):
        assert len(parts.column("x")) == parts.atom_count()


@pytest.mark.parametrize("sample", SAMPLES)
def test_damage_is_read_or_refused(sample):
    (format_name, text), refusals = SAMPLES[sample], 0
    for seed in range(ROUNDS):
        Path("file").write_text(damaged(text, random.Random(seed)), encoding="utf-8")
        try:
            read_whole("file", format_name)
        except MolRecError:
            refusals += 1
        except Exception as error:
            error.add_note(f"with seed {seed}")
            raise
    assert 0 < refusals < ROUNDS


def test_a_damaged_script_states_what_it_can():
    text, stated = (RUN / "part1.in").read_text(), 0
    for seed in range(ROUNDS):
        Path("in").write_text(damaged(text, random.Random(seed)), encoding="utf-8")
        stated += stated_method("in") is not None
    assert stated > ROUNDS / 2


def test_an_absurd_atom_count_in_a_dump_is_refused():
    Path("file").write_text(SAMPLES["dump"][1].replace("ATOMS\n5\n", f"ATOMS\n{10**15}\n"))
    with pytest.raises(MolRecError, match="past the limit rows"):
        read_whole("file", "lammps-dump")
