"""GRO, G96, PDB and TPR files, against what GROMACS's own tools make of them."""

import subprocess
from pathlib import Path

import numpy as np
import pytest
from MDAnalysisTests import datafiles as md
from places import INPUTS
from sweep import files_in, first_frame, package_folders

import molrec_bridge as mrec

pytestmark = pytest.mark.engines


def gmx(*arguments, check=True):
    command = ["gmx", *map(str, arguments)]
    return subprocess.run(command, input="0\n", capture_output=True, text=True, check=check)


def rows(frame, names="x y z"):
    return np.column_stack([frame["atoms"][name] for name in names.split()])


def test_gromacs_reads_our_g96_trajectory_and_we_read_its_own(command):
    given = (INPUTS / "g96-ions/ions.g96").read_text()
    Path("in.g96").write_text(given + given.replace("3.00000 step= 1500", "4.00000 step= 2000"))
    command("convert", "in.g96", "a.mrec")
    command("convert", "a.mrec", "ours.g96")
    command("convert", "a.mrec", "first.g96", "-n", "0")
    gmx("editconf", "-f", "first.g96", "-o", "names.gro")
    assert Path("names.gro").read_text().splitlines()[5].split()[:4] == [
        "820NA",
        "NA",
        "4",
        "2.958",
    ]
    for name in ("theirs.gro", "theirs.g96"):
        gmx("trjconv", "-f", "ours.g96", "-s", "names.gro", "-o", name, "-ndec", 6)
        command("convert", name, "b.mrec", "-t", "names.gro", "--force")
        frames = list(mrec.open("b.mrec").trajectory)
        assert [(frame.step, frame.time) for frame in frames] == [(1500, 3), (2000, 4)]
        assert rows(frames[1])[3] == pytest.approx([29.579294, 29.190068, 4.695562], abs=6e-3)
        assert frames[1]["atoms"]["vz"][2] == pytest.approx(-36.578989, abs=1e-3)
        assert frames[1].box.vectors[:, 2] == pytest.approx(
            [16.52312, 16.52312, 23.36719], abs=1e-4
        )


def test_a_structure_is_the_same_in_each_of_gromacs_formats(here):
    expected = first_frame(md.GRO)
    assert expected["atoms"]["res_id"][-1] == 11302
    for name in ("a.pdb", "a.g96"):
        gmx("editconf", "-f", md.GRO, "-o", name)
        found = first_frame(name)
        for column in ("id", "name", "res_id", "res_index"):
            assert np.array_equal(found["atoms"][column], expected["atoms"][column]), column
        np.testing.assert_allclose(rows(found), rows(expected), atol=1e-3)
        np.testing.assert_allclose(found.box.vectors, expected.box.vectors, atol=5e-3)


@pytest.mark.slow
def test_installed_run_inputs_have_the_numbers_that_gromacs_gives_them(here):
    outcomes = {}
    for path in files_in(package_folders("MDAnalysisTests"), {"tpr"}):
        if gmx("editconf", "-f", path, "-o", "a.g96", check=False).returncode:
            outcomes[path.name] = "it refuses"
            continue
        theirs = first_frame("a.g96")
        Path("a.g96").unlink()
        try:
            ours = first_frame(path)
        except mrec.InputError as error:
            outcomes[path.name] = "it refuses" if "beta" in str(error) else str(error)
            continue
        columns = ("id", "res_id", "res_name")
        same = [np.array_equal(ours["atoms"][name], theirs["atoms"][name]) for name in columns]
        same.append(np.allclose(rows(ours), rows(theirs), atol=1e-4))
        outcomes[path.name] = "same" if all(same) else f"differs: {same}"
    assert {
        name: text for name, text in outcomes.items() if text not in ("same", "it refuses")
    } == {}
    assert list(outcomes.values()).count("same") > 40
