import json
import subprocess
import sys
from pathlib import Path

from click.testing import CliRunner
from places import FIXTURES

import molrec_bridge as mrec
from molrec_bridge.cli import main

LAMMPS = FIXTURES / "lammps"


def test_one_record_shows_its_method_and_the_users_notes(command):
    inputs = [LAMMPS / "part1.dump", LAMMPS / "part1.log", "-t", LAMMPS / "nitrogen.data"]
    credits = ["--title", "N2, 300 K", "--author", "The lab <lab@example.org>", "--license", "CC0"]
    command("convert", *inputs, "a.mrec", *credits)
    with mrec.open("a.mrec", "a") as record:
        assert record.meta["author"] == {"name": "The lab", "email": "lab@example.org"}
        record.meta["replica"] = 7
    rows = [line.split(None, 1) for line in command("info", "a.mrec").splitlines()]
    for row in (["title", "N2, 300 K"], ["license", "CC0"], ["replica", "7"], ["timestep", "2 fs"]):
        assert row in rows
    assert "--title can only" in command.fails("convert", "copper.xyz", "b.xyz", "--title", "x")


def test_several_records_get_a_line_each_and_a_bad_one_hides_none(command):
    command("convert", LAMMPS / "part1.dump", LAMMPS / "part1.log", "a.mrec", "--title", "N2")
    command("convert", "copper.xyz", "b.mrec")
    assert [line.split() for line in command("info", "a.mrec", "b.mrec").splitlines()] == [
        ["record", "title", "atoms", "frames", "length", "engine", "temperature"],
        ["a.mrec", "N2", "16", "4", "0.6", "ps", "LAMMPS", "300", "K"],
        ["b.mrec", "-", "32", "40", "-", "-", "-"],
    ]
    result = CliRunner().invoke(main, ["info", "a.mrec", "gone.mrec", "b.mrec", "--json"])
    assert [each["atoms"] for each in json.loads(result.stdout)] == [16, 32]
    assert result.exit_code == 1 and "gone.mrec" in result.stderr


def test_a_folder_is_attached_and_comes_back_as_a_tree(command):
    command("convert", "copper.xyz", "a.mrec")
    Path("in/ff").mkdir(parents=True)
    for name in ("in/topol.top", "in/ff/topol.top", "in/.token"):
        Path(name).write_text(name)
    assert "2 files" in command("attach", "a.mrec", "in")
    command("extract", "a.mrec", "-o", "out")
    assert {path.read_text() for path in Path("out").rglob("*") if path.is_file()} == {
        "in/topol.top",
        "in/ff/topol.top",
    }
    assert Path("out/in/ff/topol.top").read_text() == "in/ff/topol.top"
    command("attach", "a.mrec", ".")
    assert not [name for name in mrec.open("a.mrec").attachments if "a.mrec" in name]
    Path("linked").mkdir()
    Path("linked/in").symlink_to(Path("out").resolve())
    assert "outside" in command.fails("extract", "a.mrec", "-o", "linked")


def test_help_imports_no_numpy():
    code = "import sys, molrec_bridge.cli; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
