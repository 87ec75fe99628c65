"""The settings of calculations stay with their labels."""

import json
from pathlib import Path

import ase.io
import pytest
from ase import Atoms
from places import INPUTS

import molrec_bridge as mrec
from molrec_bridge.ase import Trajectory
from molrec_bridge.model.settings import incomparable


@pytest.fixture
def runs(here):
    """Two frames each, with the cutoffs 400, 400 and 520, and a structure from nowhere."""
    first, rest = (INPUTS / "outcar-nwrite0/OUTCAR").read_text().split("\n", 1)
    for name, cutoff in ("a", 400), ("b", 400), ("c", 520):
        Path(name).mkdir()
        tags = f" SYSTEM = {name}\n   ENCUT  =  {cutoff}.0 eV\n   GGA     =    PE\n"
        Path(name, "OUTCAR").write_text(f"{first}\n{tags}{rest}")
    ase.io.write("other.xyz", Atoms("H"))


def selected(query):
    return len(Trajectory("set.mrec").where(query))


def settings():
    return mrec.open("set.mrec").method["settings"]


def test_collect_keeps_what_is_shared_in_method_and_says_what_is_mixed(runs, command):
    assert "mixes" not in command("collect", "a", "b", "set.mrec")
    assert (settings()["cutoff"], selected("cutoff=400,functional=PBE")) == (400, 4)
    printed = command("collect", "c", "set.mrec", "--append")
    assert "cannot be compared (cutoff: 400.0, 520.0)" in printed
    assert settings()["functional"] == "PBE" and "cutoff" not in settings()
    command("collect", "other.xyz", "set.mrec", "--append")
    assert "settings" not in mrec.open("set.mrec").method
    assert [selected(query) for query in ("cutoff<500", "cutoff=520", "-cutoff")] == [4, 2, 1]


def test_convert_gives_frames_their_settings_where_inputs_differ(runs, command):
    printed = command("convert", "a/OUTCAR", "c/OUTCAR", "set.mrec", "--verify")
    assert "cutoff: 400.0, 520.0" in printed and "cutoff" not in settings()
    assert [atoms.info["cutoff"] for atoms in Trajectory("set.mrec")] == [400, 400, 520, 520]
    assert "2 frames" in command(
        "convert", "a/OUTCAR", "c/OUTCAR", "c.xyz", "--where", "cutoff>500"
    )
    assert "2 frames" in command("convert", "a/OUTCAR", "a.xyz", "--where", "cutoff=400")


@pytest.mark.parametrize("verb", ["convert", "collect"])
def test_settings_in_method_alone_hold_for_the_frames_that_came_with_them(runs, command, verb):
    command("convert", "a/OUTCAR", "b/OUTCAR", "set.mrec")
    assert "cutoff" not in ase.io.read("set.mrec").info and selected("cutoff=400") == 4
    assert "cutoff: 400.0, 520.0" in command(verb, "c/OUTCAR", "set.mrec", "--append")
    command(verb, "other.xyz", "set.mrec", "--append")
    groups = json.loads(command("stats", "set.mrec", "--by", "cutoff", "--json"))["groups"]
    assert [(group["value"], group["frames"]) for group in groups] == [
        (400, 4),
        (520, 2),
        (None, 1),
    ]


def test_an_element_with_and_without_hubbard_u_cannot_be_compared():
    oxide = {"pseudopotentials": "Fe: Fe_pv; O: O", "hubbard_u": "Fe: 5.3"}
    assert not incomparable([oxide, {"pseudopotentials": "O: O"}])
    mixed = incomparable([oxide, {"pseudopotentials": "Fe: Fe_pv"}])
    assert mixed == {"hubbard_u of Fe": ["0.0", "5.3"]}
