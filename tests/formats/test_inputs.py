"""Files as people really have them: renamed, compressed, edited, cut, or not what they seem."""

import bz2
import gzip
import lzma
import re
import shutil
import sys
from pathlib import Path

import ase.io
import MDAnalysis as mda
import pytest
from MDAnalysisTests import datafiles as md

import molrec_bridge as mrec

ASE_DATA = Path(ase.__file__).parent / "test" / "testdata"

pytestmark = pytest.mark.filterwarnings("ignore::molrec_bridge.AssumptionWarning")

SAVED_AS = {
    "crlf": lambda name, data: (name, data.replace(b"\n", b"\r\n")),
    "bom": lambda name, data: (name, b"\xef\xbb\xbf" + data),
    "blank lines": lambda name, data: (name, data + b"\n  \n\n"),
    "no last line end": lambda name, data: (name, data.rstrip(b"\n")),
    "upper case": lambda name, data: (name.upper(), data),
    "odd path": lambda name, data: (f"é d@1/my run@2 ü {name}", data),
    "gzip": lambda name, data: (f"{name}.GZ", gzip.compress(data.replace(b"\n", b"\r\n"))),
    "bzip2": lambda name, data: (f"{name}.bz2", bz2.compress(data)),
    "xz": lambda name, data: (f"{name}.xz", lzma.compress(data, preset=0)),
}


def frames_of(path):
    mrec.convert(path, "out.mrec", force=True, lammps_units="real")
    record = mrec.open("out.mrec")
    return list(record.trajectory or [record.frame])


@pytest.mark.parametrize(
    "name", ["a.xyz", "a.pdb", "a.gro", "a.cif", "POSCAR", "XDATCAR", "a.lammpstrj", "a.data"]
)
def test_text_as_people_save_it(command, name):
    if name == "a.lammpstrj":
        Path(name).write_bytes(bz2.decompress(Path(md.LAMMPSDUMP).read_bytes()))
    else:
        source = "solvated.pdb" if name in ("a.pdb", "a.gro", "a.data") else "copper.xyz"
        command(
            "convert",
            source,
            name,
            "-n",
            ":2" if name in ("a.xyz", "XDATCAR") else 0,
            "--lammps-units",
            "real",
        )
    expected, clean = frames_of(name), Path(name).read_bytes()
    Path("é d@1").mkdir()
    for way, save in SAVED_AS.items():
        saved, data = save(name, clean)
        Path(saved).write_bytes(data)
        assert frames_of(saved) == expected, way


def test_binary_files_renamed_and_compressed(command):
    expected = frames_of("solvated.xtc")
    Path("é@1 .XTC.gz").write_bytes(gzip.compress(Path("solvated.xtc").read_bytes()))
    assert frames_of("é@1 .XTC.gz") == expected
    command("convert", "solvated.xtc", "é@1 .MREC", "-t", "solvated.pdb")
    command("convert", "é@1 .MREC", "b@2.XYZ.gz", "--verify")
    assert gzip.decompress(Path("b@2.XYZ.gz").read_bytes()).startswith(b"79\n")
    assert not list(Path().glob(".*"))


@pytest.mark.parametrize("name", ["a.xtc", "a.trr", "a.dcd", "a.pdb", "a.xyz", "a.traj", "XDATCAR"])
@pytest.mark.parametrize("missing", [4, 200])
def test_a_cut_last_frame(command, name, missing):
    command("convert", "solvated.xtc", name, "-t", "solvated.pdb")
    data = Path(name).read_bytes()
    Path(name).write_bytes(data[: data.rindex(b"ENDMDL") if name == "a.pdb" else None][:-missing])
    if (name, missing) == ("a.pdb", 4):  # only blanks are gone
        assert len(frames_of(name)) == 10
        return
    assert "-n :9" in command.fails("convert", name, "a.mrec")
    assert "9 frames" in command("convert", name, "a.mrec", "-n", ":9", "--verify")


def test_cut_lammps_and_vasp_output(command):
    Path("a.dump").write_bytes(bz2.decompress(Path(md.LAMMPSDUMP).read_bytes())[:-60])
    assert "-n :2" in command.fails("convert", "a.dump", "a.mrec")
    text = (ASE_DATA / "vasp/OUTCAR_example_1").read_text()
    Path("OUTCAR").write_text(text[: text.rindex("TOTAL-FORCE") + 300])
    assert "cut short" in command.fails("convert", "OUTCAR", "a.mrec")


@pytest.mark.parametrize(
    ("name", "frames", "missing"),
    [("TRJ", 11, 2), ("TRJ", 11, 400), ("XYZ", 10, 2), ("XYZ", 10, 400), ("ARC", 2, 400)],
)
def test_cut_text_that_mdanalysis_would_pass_over(command, name, frames, missing):
    source = Path(getattr(md, name))
    Path(source.name).write_bytes(source.read_bytes().rstrip()[:-missing])
    flags = ["-t", md.PRM] if name == "TRJ" else []
    assert f"-n :{frames - 1}" in command.fails("convert", source.name, "a.mrec", *flags)
    command("convert", source.name, "a.mrec", "-n", f":{frames - 1}", "--verify", *flags)


def test_cut_files_that_have_no_frame_to_save(command):
    for name in ("POSCAR", "a.ncdf", "a.xtc.gz"):
        command("convert", "solvated.pdb", name)
        Path(name).write_bytes(Path(name).read_bytes()[:-4])
        assert re.search("cut short|ended before", command.fails("convert", name, "a.mrec"))


GRO_FRAME = """water
    2
    1SOL     OW    1   0.126   1.624   1.679  0.1227 -0.0580  0.0434
    1SOL    HW1    2   0.190   1.661   1.747  0.8085  0.3191 -0.7791
   2.00000   2.50000   3.25000{}
"""


@pytest.mark.parametrize("frames", [1, 2])
@pytest.mark.parametrize("tilts", ["", "   0.00000" * 5 + "   0.25000"])
def test_a_gro_file_that_ends_in_its_box(command, frames, tilts):
    text = GRO_FRAME.format(tilts) * frames
    Path("a.gro").write_text(text.rstrip())
    assert frames_of("a.gro")[-1].box.vectors.diagonal() == pytest.approx((20, 25, 32.5))
    # Only an earlier frame can show that three of nine numbers are not the whole box.
    for missing in (4, 10, 60) if tilts and frames > 1 else (4, 10):
        Path("a.gro").write_text(text.rstrip()[:-missing])
        assert "cut short" in command.fails("convert", "a.gro", "a.mrec")


def test_a_lammps_data_file_that_ends_in_a_number(command):
    head = "title\n\n2 atoms\n1 atom types\n\nAtoms # atomic\n\n"
    Path("a.data").write_text(head + "1 1 0.1000 0.1000 0.1000\n2 1 0.2000 0.2000 0.25")
    assert "cut short" in command.fails("convert", "a.data", "a.mrec")
    Path("a.data").write_text(head + "1 1 0 0 0\n2 1 0 0 12")
    assert "taken to be whole" in command("convert", "a.data", "a.mrec")
    assert mrec.open("a.mrec").frame["atoms"]["z"].tolist() == [0, 12]


def test_a_dcd_header_with_the_planned_number_of_frames(command):
    assert "98 whole frames, though its header says 500" in command("convert", md.DCD, "a.mrec")


def test_names_in_an_xyz_file_are_not_elements(command):
    Path("a.xyz").write_text("2\n\nN 0 0 0\nCA 1.5 0 0\n")
    command("convert", "a.xyz", "a.mrec")
    assert str(ase.io.read("a.mrec").symbols) == "NC"
    Path("b.xyz").write_text("2\nAtoms. Timestep: 0\n1 0 0 0\n2 1.5 0 0\n")
    command("convert", "b.xyz", "b.mrec")
    assert str(ase.io.read("b.mrec").symbols) == "X2"


def test_what_is_not_a_trajectory(command):
    Path("empty.xyz").write_text("\n")
    Path("notes.docx").write_text("Dear colleague")
    Path("folder").mkdir()
    shutil.copy("solvated.pdb", "pdb.xyz")
    for name, cause in {
        "absent.xyz": "no such file",
        "absent.mrec": "no such record",
        "empty.xyz": "is empty",
        "notes.docx": "--input-format",
        "folder": "is a directory",
        "pdb.xyz": "--input-format",
    }.items():
        assert cause in command.fails("convert", name, "a.mrec")
    assert "79 atoms" in command("convert", "pdb.xyz", "a.mrec", "--input-format", "PDB")
    assert "did you mean 'extxyz'" in command.fails(
        "convert", "copper.xyz", "b.mrec", "--input-format", "extxzy"
    )
    assert "no frames" in command.fails(
        "convert", "copper.xyz", "b.mrec", "--input-format", "espresso-out"
    )


def test_the_host_that_keeps_more_unless_told(command):
    for source, flags, module in [
        ("copper.xyz", [], "ase"),
        ("solvated.pdb", [], "mdanalysis"),
        ("copper.xyz", ["--engine", "mdanalysis"], "mdanalysis"),
        ("solvated.pdb", ["--engine", "ase"], "ase"),
    ]:
        command("convert", source, "a.mrec", "-f", *flags)
        assert mrec.open("a.mrec").meta["modules"].keys() & {"ase", "mdanalysis"} == {module}
    command("convert", "a.mrec", "a.txt", "--output-format", "gro")
    assert len(mda.Universe("a.txt", format="GRO").atoms) == 79


def test_missing_and_mismatched_topologies(command):
    assert "give one with -t" in command("convert", "solvated.xtc", "a.mrec")
    assert "needs elements" in command.fails("convert", "solvated.xtc", "a.xyz")
    assert "give its topology with -t" in command.fails("convert", md.TRJ_bz2, "b.mrec")
    error = command.fails("convert", "solvated.xtc", "b.mrec", "-t", "copper.xyz")
    assert "79 atoms" in error and "has 32" in error
    assert "cannot be the topology" in command.fails(
        "convert", "solvated.xtc", "b.mrec", "-t", "solvated.xtc"
    )
    Path("gold.xyz").write_text(Path("copper.xyz").read_text().replace("Cu", "Au"))
    assert "atom 0 is Cu" in command.fails("convert", "copper.xyz", "b.mrec", "-t", "gold.xyz")


@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
def test_a_tng_file_without_its_package_is_one_error(command, monkeypatch):
    monkeypatch.setitem(sys.modules, "pytng", None)
    Path("a.tng").write_bytes(bytes(range(256)))
    assert "pip install pytng" in command.fails("convert", "a.tng", "a.mrec")
