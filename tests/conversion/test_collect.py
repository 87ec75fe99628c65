"""`collect`, on folders as people have them."""

import gzip
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ase.io
import numpy as np
import pytest
from ase import Atoms
from ase.calculators.singlepoint import SinglePointCalculator
from places import INPUTS

import molrec_bridge as mrec
from molrec_bridge.ase import Trajectory
from molrec_bridge.formats.vasp.poscar import neighbours

pytestmark = pytest.mark.filterwarnings("ignore::molrec_bridge.AssumptionWarning")


def copper(count, energy, force=0.5, **info):
    atoms = Atoms(f"Cu{count}", np.arange(3.0 * count).reshape(-1, 3), info=info)
    results = {} if energy is None else {"energy": energy}
    atoms.calc = SinglePointCalculator(atoms, forces=np.full((count, 3), force), **results)
    return atoms


def put(path, content):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, Path):
        shutil.copyfile(content, path)
    elif isinstance(content, str):
        path.write_text(content)
    else:
        ase.io.write(path, content)


def sources(path):
    return [(a.info["source"], a.info["source_frame"]) for a in ase.io.read(path, ":")]


@pytest.fixture
def folder(here):
    put("calc/b/two.xyz", [copper(2, -2.0), copper(2, None), copper(2, -2.5, np.nan)])
    put("calc/a/one.traj", [copper(1, -1.0), copper(3, -3.0, 20.0)])
    put("calc/a/notes.txt", "remember to converge the k-points\n")
    put("calc/a/README.md", "# The calculations\n")
    put("calc/c/cut.xyz", "5\nProperties=species:S:1:pos:R:3\nCu 0 0 0\n")
    put("calc/.hidden/one.xyz", copper(1, -9.0))
    put("calc/d/OUTCAR", INPUTS / "outcar-nwrite0/OUTCAR")
    put("calc/d/XDATCAR", INPUTS / "xdatcar-step/XDATCAR")
    return Path("calc")


GOOD = [("a/one.traj", 0), ("a/one.traj", 1), ("b/two.xyz", 0), ("d/OUTCAR", 0), ("d/OUTCAR", 1)]


def test_bad_files_and_frames_are_skipped_and_listed(folder, command):
    printed = command("collect", folder, "set.mrec", "--require", "energy,forces")
    assert sources("set.mrec") == GOOD
    energies = [a.get_potential_energy() for a in ase.io.read("set.mrec", ":")]
    assert energies[:3] + energies[-1:] == [-1, -3, -2, -6.72]
    assert "skipped b/two.xyz, frame 1: no energy" in printed
    assert "skipped b/two.xyz, frame 2: forces is not finite" in printed
    assert "skipped c/cut.xyz" in printed
    assert "set.mrec: 5 frames from 3 files, 1 file skipped, 2 frames skipped" in printed
    assert not list(Path().glob(".set.mrec*"))


def test_what_a_killed_job_leaves_is_listed_and_its_empty_logs_are_not(here):
    put("calc/good.xyz", copper(1, -1.0))
    for name in ("empty.traj", "slurm-1.out", "job.err", "WAVECAR", "DONE"):
        put(f"calc/{name}", "")
    put("calc/broken.xyz.gz", "not gzip")
    Path("calc/moved.traj").symlink_to("nowhere")
    with pytest.warns(mrec.LossWarning):
        skipped = mrec.collect("calc", "set.mrec").skipped
    assert [each.source for each in skipped] == ["broken.xyz.gz", "empty.traj", "moved.traj"]


def test_what_fails_leaves_nothing(folder, command):
    assert "c/cut.xyz" in command.fails("collect", folder, "set.mrec", "--strict")
    assert "matches *.pwo" in command.fails("collect", folder, "set.mrec", "--glob", "*.pwo")
    assert "no dipole" in command.fails("collect", folder, "set.mrec", "--require", "dipole")
    assert "no such file" in command.fails("collect", "missing", "set.mrec")
    assert ".mrec" in command.fails("collect", folder, "set.xyz")
    command("collect", folder, "set.mrec")
    assert "--append" in command.fails("collect", folder, "set.mrec")


@pytest.mark.parametrize("pattern", ["*.traj", "a/*.traj", "**/one.*"])
def test_glob(folder, pattern):
    assert mrec.collect(folder, "set.mrec", glob=pattern).files == 1
    assert sources("set.mrec") == GOOD[:2]


def test_append_adds_new_files_and_names_changed_ones(folder, command):
    arguments = ["collect", folder, "calc/set.mrec", "--require", "energy,forces", "--append"]
    command(*arguments)
    assert "0 frames added" in command(*arguments)
    put("calc/a/one.traj", copper(1, -1.5))
    put("calc/c/cut.xyz", copper(5, -5.0))
    put("calc/d/vasprun.xml", INPUTS / "vasprun-mlff/vasprun.xml")
    printed = command(*arguments)
    assert "a/one.traj has changed" in printed and printed.count("has changed") == 1
    assert sources("calc/set.mrec") == [*GOOD, ("a/one.traj (2)", 0), ("c/cut.xyz", 0)]
    energies = [atoms.get_potential_energy() for atoms in ase.io.read("calc/set.mrec", ":")]
    assert (energies[0], energies[-2]) == (-1, -1.5)
    assert "0 frames added" in command(*arguments)


def test_append_knows_a_file_from_another_folder_or_compressed(here):
    put("calc/a/one.xyz", copper(1, -1.0))
    put("calc/b/two.xyz", copper(2, -2.0))
    mrec.collect("calc/b", "set.mrec")
    assert mrec.collect("calc", "set.mrec", append=True).frames == 1
    for path in ("calc/a", "calc/a/one.xyz"):
        assert mrec.collect(path, "set.mrec", append=True).frames == 0
    plain = Path("calc/a/one.xyz")
    Path("calc/a/one.xyz.gz").write_bytes(gzip.compress(plain.read_bytes()))
    plain.unlink()
    put("calc/c/two.xyz", copper(2, -2.5))
    assert mrec.collect("calc", "set.mrec", append=True).changed == []
    assert sources("set.mrec") == [("two.xyz", 0), ("a/one.xyz", 0), ("c/two.xyz", 0)]


def test_each_vasp_run_gives_its_fullest_readable_output(here):
    outcar, vasprun = INPUTS / "outcar-nwrite0/OUTCAR", INPUTS / "vasprun-mlff/vasprun.xml"
    for run in ("whole", "killed", "lost", "stages"):
        put(f"vasp/{run}/XDATCAR", INPUTS / "xdatcar-step/XDATCAR")
        put(f"vasp/{run}/OUTCAR", "" if run == "lost" else outcar)
    put("vasp/whole/vasprun.xml", vasprun)
    put("vasp/killed/vasprun.xml", vasprun.read_text()[:900])
    put("vasp/stages/OUTCAR_relax", outcar)
    Path("vasp/stages/vasprun.relax.xml.gz").write_bytes(gzip.compress(vasprun.read_bytes()))
    with pytest.warns(mrec.LossWarning) as caught:
        done = mrec.collect("vasp", "set.mrec")
    assert sum("NWRITE=0" in str(warning.message) for warning in caught) == 1
    assert [source for source, frame in sources("set.mrec") if frame == 0] == [
        "killed/OUTCAR",
        "stages/OUTCAR",
        "stages/vasprun.relax.xml.gz",
        "whole/vasprun.xml",
    ]
    assert [each.source for each in done.skipped] == ["killed/vasprun.xml", "lost/OUTCAR"]


def test_files_of_one_name_in_two_folders_stay_apart(here):
    put("first/run.xyz", copper(1, -1.0))
    put("second/run.xyz", copper(2, -2.0))
    mrec.collect(["first", "second"], "both.mrec")
    assert sources("both.mrec") == [("first/run.xyz", 0), ("second/run.xyz", 0)]
    mrec.collect("first", "grown.mrec")
    mrec.collect(["first", "second"], "grown.mrec", append=True)
    assert sources("grown.mrec") == [("run.xyz", 0), ("second/run.xyz", 0)]


def labelled(path):
    frames = Trajectory(path)
    return list(zip(frames.values("source"), frames.values("energy").tolist(), strict=True))


def test_each_round_is_added_though_its_files_have_the_same_names(here):
    for number, folder in enumerate(["round1/calc", "round2/calc", "round3/calc"]):
        put(f"{folder}/0/out.xyz", copper(1, -1.0 - number))
        assert mrec.collect(folder, "set.mrec", append=True).frames == 1
        assert mrec.collect(folder, "set.mrec", append=True).frames == 0
    expected = [("0/out.xyz", -1), ("calc/0/out.xyz", -2), ("round3/calc/0/out.xyz", -3)]
    assert labelled("set.mrec") == expected
    Path("round2").rename("moved")
    assert mrec.collect(["round1", "moved", "round3"], "set.mrec", append=True).frames == 0


def test_a_file_that_grew_or_gave_way_to_another_adds_what_is_new(here):
    def add(*counts):
        put("calc/out.xyz", [copper(count, -1.0 * count) for count in counts])
        return mrec.collect("calc", "set.mrec", append=True, strict=True).frames

    assert [add(1, 2), add(1, 2, 3), add(1, 4, 5), add(1, 4, 5, 6), add(7)] == [2, 1, 3, 1, 1]
    assert sources("set.mrec") == [
        *(("out.xyz", n) for n in range(3)),
        *(("out.xyz (2)", n) for n in range(4)),
        ("out.xyz (3)", 0),
    ]


def test_a_list_of_sources_without_places_still_serves(here):
    put("old/out.xyz", copper(1, -1.0))
    put("new/out.xyz", copper(1, -2.0))
    mrec.collect("old", "set.mrec")
    with mrec.open("set.mrec", "a") as record:
        files = record["sources"]["files"]
        record["sources"] = mrec.Frame({"files": {n: files[n] for n in ("source", "sha256")}})
    for folder in "old", "new", "old":
        mrec.collect(folder, "set.mrec", append=True)
    assert labelled("set.mrec") == [("out.xyz", -1), ("new/out.xyz", -2)]


def test_no_source_names_a_home_folder(here, monkeypatch):
    monkeypatch.setenv("USER", "ada")
    folders = [here / name for name in ("home/bob", "scratch/ada", "home/bob/x/a", "jobs/b")]
    for number, folder in enumerate(folders):
        put(folder / "out.xyz", copper(1, -1.0 - number))
    mrec.collect([folder / "out.xyz" for folder in folders], "set.mrec")
    names = [source for source, _ in sources("set.mrec")]
    assert names == ["out.xyz", "out.xyz (2)", "a/out.xyz", "b/out.xyz"]
    mrec.collect("home/bob/x/a/out.xyz", "typed.mrec")
    assert sources("typed.mrec") == [("x/a/out.xyz", 0)]


def test_frames_that_did_not_converge_are_left_out_unless_asked_for(command):
    put("calc/a.xyz", [copper(1, -1.0, converged=True), copper(2, -9.0, converged=False)])
    printed = command("collect", "calc", "set.mrec")
    assert "skipped a.xyz, frame 1: not converged" in printed and "is kept" not in printed
    assert labelled("set.mrec") == [("a.xyz", -1)]
    assert "skipped" not in command("collect", "calc", "all.mrec", "--unconverged")
    assert Trajectory("all.mrec").values("converged").tolist() == [True, False]


_KILLED_WITH_WORKERS = """
import multiprocessing, os, sys
import molrec_bridge
from molrec_bridge.conversion.collecting import _GrowingSet

def die(*_):
    print(len(multiprocessing.active_children()), flush=True)
    os.kill(os.getpid(), 9)

_GrowingSet.take = die
molrec_bridge.collect("calc", "set.mrec", jobs=2)
"""


@pytest.mark.slow
def test_workers_end_with_a_killed_parent(folder):
    """They hold its output open, so that reading it to the end waits for them."""
    done = subprocess.run(
        [sys.executable, "-c", _KILLED_WITH_WORKERS], capture_output=True, text=True, timeout=120
    )
    assert (done.returncode, done.stdout) == (-9, "2\n")


def test_a_source_key_of_the_file_is_kept(here):
    put("calc/run.xyz", copper(1, -1.0, source="a paper"))
    with pytest.warns(mrec.AssumptionWarning, match="kept as earlier_source"):
        mrec.collect("calc", "set.mrec")
    info = ase.io.read("set.mrec").info
    assert (info["source"], info["earlier_source"]) == ("run.xyz", "a paper")


def test_other_units_and_a_link_that_leads_back_up(here):
    put("calc/dft.xyz", copper(1, -1.0))
    with mrec.open("calc/md.mrec", "w", units={"length": "nm", "energy": "kJ/mol"}) as record:
        atoms = {"element": ["Ar"], "x": [0.5], "y": [0.0], "z": [0.0]}
        record.trajectory.append(mrec.Frame({"atoms": atoms}, meta={"pe": 96.48533212}))
    Path("calc/loop").symlink_to(".")
    assert mrec.collect("calc", "set.mrec", require="energy").frames == 2
    argon = ase.io.read("set.mrec", 1)
    assert (argon.positions[0, 0], argon.get_potential_energy()) == pytest.approx((5, 1))


def collected(name, **how):
    with pytest.warns(mrec.LossWarning):
        done = mrec.collect("calc", name, require=["energy", "forces"], **how)
    return done.skipped, list(mrec.open(name).trajectory)


def test_workers_give_the_same_result(folder):
    alone = collected("alone.mrec")
    assert len(alone[1]) == len(GOOD)
    assert collected("processes.mrec", jobs=2) == alone
    with ThreadPoolExecutor(3) as threads:
        assert collected("threads.mrec", executor=threads) == alone


@pytest.mark.slow
def test_dask_gives_the_same_result(folder):
    from dask.distributed import Client, LocalCluster

    local = {"host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(n_workers=2, threads_per_worker=1, **local) as cluster, Client(cluster) as c:
        assert collected("dask.mrec", executor=c.get_executor()) == collected("alone.mrec")


def test_an_export_does_not_call_the_list_of_sources_a_loss(folder, command):
    command("collect", "calc/a", "set.mrec")
    command("convert", "set.mrec", "set.xyz", "--strict")
    with mrec.open("set.mrec", "a") as record:
        record["sources"] = {"taken from": "a paper"}
    assert "not the sources" in command.fails("convert", "set.mrec", "other.xyz", "--strict")


def test_runs_in_one_folder_share_a_listing_until_it_changes(here, monkeypatch):
    for number in range(4):
        put(f"calc/OUTCAR_{number}", INPUTS / "outcar-nwrite0/OUTCAR")
    os.utime("calc", (1, 1))
    listed, listdir = [], os.listdir
    monkeypatch.setattr(os, "listdir", lambda path: listed.append(str(path)) or listdir(path))
    with pytest.warns(mrec.LossWarning, match="NWRITE"):
        assert mrec.collect("calc", "set.mrec").files == 4
    assert listed.count(os.path.abspath("calc")) == 1
    put("calc/poscar_2.gz", "")
    assert list(neighbours("calc/OUTCAR_2", "POSCAR")) == [os.path.join("calc", "poscar_2.gz")]
