"""`collect` takes a run once, whatever else the program left in its folder."""

import shutil
from pathlib import Path

import ase.io
import pytest
from places import INPUTS

import molrec_bridge as mrec

PW_INPUT = """&control
/
&system
ibrav=0, nat=1, ntyp=1
/
ATOMIC_SPECIES
H 1.0 H.upf
CELL_PARAMETERS angstrom
5 0 0
0 5 0
0 0 5
ATOMIC_POSITIONS angstrom
H 0 0 0
"""
GEN, XYZ = "1 C\nH\n1 1 0 0 0\n", "1\n\nH 0 0 0\n"
HSD = 'Geometry = GenFormat {\n  <<< "start.gen"\n}\n'


@pytest.mark.parametrize(
    ("output", "repeated", "other"),
    [
        ("qe-hybrid.out", {"qe-hybrid.in": PW_INPUT}, {"next.in": PW_INPUT}),
        ("xtbopt.log", {"xtbopt.xyz": XYZ}, {"other.xyz": XYZ}),
        ("geo_end.xyz", {"geo_end.gen": GEN, "start.gen": GEN, "dftb_in.hsd": HSD}, {"b.gen": GEN}),
    ],
)
def test_an_output_stands_for_its_input_and_last_structure(here, output, repeated, other):
    Path("run").mkdir()
    shutil.copy(INPUTS / "calculations" / output, "run")
    for name, text in (repeated | other).items():
        Path("run", name).write_text(text)
    assert not mrec.collect("run", "set.mrec").skipped
    assert {atoms.info["source"] for atoms in ase.io.read("set.mrec", ":")} == {output, *other}


def test_dftb_dynamics_are_collected_with_their_energies(command):
    Path("run").mkdir()
    for name in ("geo_end.xyz", "md.out"):
        shutil.copy(INPUTS / "calculations" / name, "run")
    assert not mrec.collect("run", "set.mrec").skipped
    assert ase.io.read("set.mrec").get_potential_energy() == pytest.approx(-137.8748, abs=1e-4)
    assert "geo_end.xyz" in command.fails("convert", "run/md.out", "a.mrec")


def test_of_hdf5_files_only_those_with_particles_are_collected(here):
    h5py = pytest.importorskip("h5py")
    Path("run").mkdir()
    for name, group in (("wfc1.hdf5", "evc"), ("run.h5", "particles")):
        with h5py.File(f"run/{name}", "w") as file:
            file.create_group(group)
    Path("run/h.xyz").write_text(XYZ)
    with pytest.warns(mrec.LossWarning):
        assert [each.source for each in mrec.collect("run", "set.mrec").skipped] == ["run.h5"]
