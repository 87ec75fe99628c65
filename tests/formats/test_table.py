"""The format table, and telling a file's format by it."""

import ast
import re
import subprocess
import sys
import tomllib
import tracemalloc
from pathlib import Path

import ase.io
import pytest
from ase.io.formats import ioformats
from places import PROJECT

from molrec_bridge import InputError, convert
from molrec_bridge.formats import detection
from molrec_bridge.formats.table import TABLE
from molrec_bridge.mdanalysis.internals import format_tables


@pytest.mark.parametrize("row", [row for row in TABLE if row.checked_by], ids=lambda row: row.name)
def test_each_claim_to_be_checked_names_a_test_that_asserts(row):
    file, name = row.checked_by.split("::")
    functions = ast.parse((PROJECT / file).read_text(encoding="utf-8")).body
    [test] = [node for node in functions if getattr(node, "name", None) == name]
    assert name.startswith("test_")
    assert "assert" in ast.unparse(test.body)
    assert not re.search(r"xfail|skip\b", ast.unparse(test.decorator_list))


def test_rows_name_what_exists():
    extras = tomllib.loads((PROJECT / "pyproject.toml").read_text())["project"]
    extras = extras["optional-dependencies"]
    assert len(set(TABLE)) == len(TABLE)
    for row in TABLE:
        assert row.title
        assert callable(row.reader or row.writer)
        assert row.checked_by or not row.checked_against
        if row.extra:
            assert row.extra.name in extras and row.extra.name in extras["all"][0]


def test_rows_that_share_a_name_differ_in_precedence():
    claims = [(word, row.precedence) for row in TABLE for word in set(row.words)]
    assert len(set(claims)) == len(claims)


@pytest.mark.parametrize(
    ("name", "expected"),
    [("CHGCAR_OUTCAR", "chgcar"), ("POSCAR_OUTCAR", "vasp-out"), ("CONFIG_POSCAR", "vasp")],
)
def test_precedence_settles_a_name_that_two_rows_claim(name, expected):
    assert detection.known_format(name).name == expected


def test_the_table_imports_no_host():
    script = (
        "import sys, molrec_bridge.formats.detection\n"
        "heavy = {'ase', 'MDAnalysis', 'scipy', 'h5py', 'gsd', 'pyedr', 'periodictable'}\n"
        "assert not heavy & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_every_format_of_a_host_can_be_asked_for():
    readers, parsers, single, multi = format_tables()
    not_files = {"CHAIN", "MEMORY", "MINIMAL", "NULL", "IMD", "PARMED", "RDKIT"}
    ase_names = {name: known for name, known in ioformats.items() if known.can_read}
    for engine, readable, writable in (
        ("ase", ase_names, [name for name, known in ase_names.items() if known.can_write]),
        ("mdanalysis", (readers | parsers).keys() - not_files, (single | multi).keys() - not_files),
    ):
        for asked in (engine, None):
            for name in readable:
                assert detection.input_format(__file__, name, asked).reader, name
            for name in set(writable) - {"mrec", "MREC"}:
                assert detection.output_format("out", name, asked).writer, name


@pytest.mark.parametrize("engine", [None, "ase", "mdanalysis"])
def test_the_suffix_extxyz_is_written_as_extended_xyz(engine):
    assert detection.output_format("a.EXTXYZ.gz", None, engine).name == "extxyz"


def test_asking_whether_a_format_is_known_is_no_error(here):
    Path("notes.docx").write_text("Dear colleague")
    Path("empty.xyz").touch()
    Path("broken.xyz.gz").write_text("not gzip")
    for name in ("notes.docx", "."):
        assert detection.known_format(name) is None
    for name in ("empty.xyz", "broken.xyz.gz", "absent.xyz"):
        assert detection.known_format(name).name == "extxyz"
    assert detection.known_format("solvated.pdb").name == "PDB"


def test_an_everyday_name_counts_only_if_the_content_agrees(here):
    for name in (
        "README.md",
        "config.json",
        "run.log",
        "history.txt",
        "dump.py",
        "job.in",
        "a.cfg",
    ):
        Path(name).write_text("Dear colleague\n")
        assert detection.known_format(name) is None, name
    assert detection.input_format("README.md", None, None).name == "castep-md"
    Path("geometry.in").write_text("atom 0 0 0 H\n")
    Path("out.txt").write_text("ITEM: TIMESTEP\n")
    ase.io.write("h.json", ase.Atoms("H"))
    found = [detection.known_format(name).name for name in ("geometry.in", "out.txt", "h.json")]
    assert found == ["aims", "lammps-dump", "json"]


def test_what_ase_opens_as_bytes_is_never_copied_as_text():
    """CIF is text, which we read ourselves."""
    names = [name for name, known in ioformats.items() if known.can_read and known.isbinary]
    rows = [detection.input_format(__file__, name, "ase") for name in names]
    assert [row.name for row in rows if not row.binary] == ["cif"]


@pytest.mark.parametrize(
    ("name", "content", "what"),
    [
        ("state.bak", b"\x00\x02\x9f\x29" + bytes(40), "checkpoint of a GROMACS run"),
        ("md.log", b"      :-) GROMACS - gmx mdrun, 2025 (-:\n", "log of a GROMACS run"),
        ("melt.rst", b"LammpS RestartT\x00" + bytes(40), "LAMMPS restart"),
        ("dyn.res", b"REST    44     1  CUBI\n\n       2 !NTITLE\n", "CHARMM restart"),
        ("a.cms", b"{ \n s_m_m2io_version\n :::\n 2.0.0\n}\n", "Maestro"),
        ("1abc-sf.cif", b"data_r1abcsf\n_entry.id 1abc\n_refln.index_h 1\n", "structure factors"),
    ],
)
def test_a_known_file_that_is_not_read_is_refused_by_name(command, name, content, what):
    Path(name).write_bytes(content)
    error = command.fails("convert", name, "a.mrec")
    assert what in error and "malformed" not in error


@pytest.mark.parametrize(
    ("name", "content", "engine"),
    [
        ("a.gro", b"t\n90000000\n    1SOL     OW    1   0.125   0.250   0.500\n 2 2 2\n", None),
        ("a.gro", b"t\n90000000\n    1SOL     OW    1   0.125   0.250   0.500\n 2 2 2\n", "ase"),
        ("a.xyz", b"90000000\n\nH 0 0 0\n", "mdanalysis"),
        ("a.txyz", b"90000000 t\n 1 H 0.0 0.0 0.0 1\n", None),
        ("a.psf", b"PSF\n\n90000000 !NATOM\n 1 A 1 A A A 0.0 1.0 0\n", None),
        ("a.crd", b"*\n90000000\n", None),
        ("a.cfg", b"Number of particles = 90000000\n", None),
        ("a.cube", b"a\nb\n90000000 0 0 0\n1 1 0 0\n1 0 1 0\n1 0 0 1\n1 0 0 0 0\n", None),
        ("a.coor", (90_000_000).to_bytes(4, "little") + bytes(48), None),
    ],
)
def test_a_small_file_that_states_many_atoms_costs_little(here, name, content, engine):
    Path(name).write_bytes(content)
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match="90000000"):
            convert(name, "a.mrec", engine=engine)
        assert tracemalloc.get_traced_memory()[1] < 50e6
    finally:
        tracemalloc.stop()
