"""`--where` on a record, and what `--unique` says of repeats."""

import ase.io
import numpy as np
import pytest
from ase import Atoms
from ase.calculators.singlepoint import SinglePointCalculator

import molrec_bridge as mrec
from molrec_bridge.ase import Trajectory
from molrec_bridge.formats.mrec import RecordSource


def pair(distance, energy, force=1.0):
    atoms = Atoms("H2", [[0, 0, 0], [distance, 0, 0]])
    atoms.calc = SinglePointCalculator(atoms, energy=energy, forces=[[force, 0, 0], [-force, 0, 0]])
    return atoms


@pytest.mark.parametrize(("frames", "kept"), [(":", [7, 8, 9]), ("8:1:-1", [7]), ("6:", [7, 8, 9])])
def test_where_reads_only_the_matches_of_a_record(here, monkeypatch, frames, kept):
    ase.io.write("a.mrec", [pair(n + 1, float(n)) for n in range(10)])
    with mrec.open("a.mrec", "a") as record:
        record.observables["n"] = mrec.Observable(np.arange(10), "", time_dependent=True)
    read, frame = set(), RecordSource._frame
    monkeypatch.setattr(RecordSource, "_frame", lambda self, n: read.add(n) or frame(self, n))
    mrec.convert("a.mrec", "b.mrec", where="energy>6,id>1", frames=frames, verify=True)
    assert Trajectory("b.mrec").values("energy").tolist() == sorted(read) == kept
    assert mrec.open("b.mrec").observables["n"].values.tolist() == kept


@pytest.mark.parametrize("rename", [[], ["--rename", "energy=E,forces=F"]])
def test_unique_says_when_repeats_disagree(command, rename):
    ase.io.write("a.xyz", [pair(1, -1.0), pair(1, -1.0 + 1e-8), pair(2, -2.0)])
    assert "disagree" not in command("convert", "a.xyz", "set.mrec", "--unique", *rename)
    ase.io.write("b.xyz", [pair(3, -3.0), pair(3, -3.1), pair(2, -2.0, 1.01)])
    printed = command("convert", "b.xyz", "set.mrec", "--unique", "--append", *rename)
    energy, forces = ("E", "F") if rename else ("energy", "forces")
    assert f"frame 0 of b.xyz and frame 1 of b.xyz in {energy};" in printed
    assert f"frame 1 of set.mrec and frame 2 of b.xyz in {forces}\n" in printed
    assert Trajectory("set.mrec").values(energy).tolist() == [-1, -2, -3]
