"""Damaged files of simulation programs give frames or one of our errors, and do so quickly."""

import random
import warnings
from pathlib import Path

import pytest
from places import INPUTS

from molrec_bridge import MolRecError
from molrec_bridge.errors import Notices
from molrec_bridge.formats.contract import WHOLE, Job
from molrec_bridge.formats.detection import input_format
from molrec_bridge.formats.table import open_source
from molrec_bridge.model.frame import columns_of
from molrec_bridge.options import Options

POSCAR = (
    b"t\n1\n4.0 0 0\n0 4.0 0\n0 0 4.0\nNa Cl\n1 1\nDirect\n0.000 0.000 0.000\n0.500 0.500 0.500\n\n"
)
GRID = b"2 2 2\n" + b" 0.1000E+01" * 5 + b"\n" + b" 0.1000E+01" * 3 + b"\n"
MADE = {"POSCAR": POSCAR, "CHGCAR": POSCAR + (GRID + b"augmentation occupancies 1 1\n 0.100\n") * 2}
SAMPLES = [
    *MADE,
    *("outcar-mlff/OUTCAR", "vasprun-mlff/vasprun.xml", "xdatcar-step/XDATCAR"),
    *("xdatcar-blank-separator/XDATCAR", "dlpoly-units/CONFIG", "dlpoly-units/HISTORY"),
    *("amber-rst7-box/md.rst7", "amber-ncrst/md.ncrst", "amber-mdcrd-octahedron/run.mdcrd"),
    "dcd-charmm-shape/run.dcd",
]
WORDS = [b"", b"\n", b" ", b"-1", b"0", b"99999999999", b"nan", b"*****", b"\xff\xff\xff\x7f", b"x"]


def content(sample):
    return MADE.get(sample) or (INPUTS / sample).read_bytes()


@pytest.fixture
def read(tmp_path):
    """Reads some bytes with the reader of a sample's format."""

    def frames(sample, data):
        path = tmp_path / Path(sample).name
        path.write_bytes(content(sample))
        row = input_format(str(path), None, None)
        path.write_bytes(data)
        job = Job(Options(), Notices(silent=True))
        with job.cleanup, warnings.catch_warnings(action="ignore"):
            atoms = 4 if "mdcrd" in sample else None
            return list(open_source(str(path), path.name, row, job, atoms).read(WHOLE))

    return frames


# The NetCDF library takes seconds over some damaged headers.
@pytest.mark.parametrize(
    "sample", [pytest.param(s, marks=pytest.mark.slow) if "ncrst" in s else s for s in SAMPLES]
)
def test_random_damage(read, sample):
    chance, refused = random.Random(sample), 0
    for _ in range(80):
        data = bytearray(content(sample))
        for _ in range(chance.randint(1, 3)):
            at = chance.randrange(len(data))
            data[at : at + chance.choice([0, 1, 4, 30])] = chance.choice(WORDS)
        try:
            read(sample, bytes(data))
        except MolRecError:
            refused += 1
    assert refused > 10


@pytest.mark.parametrize("sample", SAMPLES)
def test_a_cut_never_changes_a_number(read, sample):
    data = content(sample)
    whole = read(sample, data)
    for size in random.Random(sample).sample(range(1, len(data)), 60):
        try:
            frames = read(sample, data[:size])
        except MolRecError:
            continue
        for got, given in zip(frames, whole, strict=False):
            for name, values in columns_of(got.state).items():
                assert values.tolist() == given.state["atoms"][name].tolist(), size
            assert got.state.meta.get("pe") == given.state.meta.get("pe"), size


@pytest.mark.parametrize(
    ("sample", "count", "absurd"),
    [
        ("POSCAR", b"\n1 1\n", b"\n1 99999999999\n"),
        ("CHGCAR", b"2 2 2", b"9999 9999 9999"),
        ("xdatcar-step/XDATCAR", b" 1 1\n", b" 1 99999999999\n"),
        ("outcar-mlff/OUTCAR", b"=               2", b"= 99999999999"),
        ("dlpoly-units/CONFIG", b" 2 2 2", b" 2 2 99999999999"),
        ("dlpoly-units/HISTORY", b"100 2", b"100 99999999999"),
        ("amber-rst7-box/md.rst7", b"    4  ", b"99999999999  "),
        ("dcd-charmm-shape/run.dcd", b"\4\0\0\0\2\0\0\0", b"\4\0\0\0\xff\xff\xff\x7f"),
    ],
    ids=range(8),
)
def test_an_absurd_count_is_refused(read, sample, count, absurd):
    with pytest.raises(MolRecError, match="past the limit"):
        read(sample, content(sample).replace(count, absurd))
