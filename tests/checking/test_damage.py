"""Damage is loud, says where it is, and spares the other frames."""

import struct
from pathlib import Path

import ase.io
import MDAnalysis as mda
import numpy as np
import pytest
from generators import water

import molrec_bridge as mrec
import molrec_bridge.mdanalysis

# With 256 atoms, a chunk of float64 holds four frames.
FRAMES = [water(number, 256) for number in range(12)]
X = Path("a.mrec/trajectory/atoms/x/0.0")


def write(path, frames, **options):
    with mrec.open(path, "w", units="metal", **options) as record:
        record.trajectory.extend(frames)
    return Path(path)


def flip(file, bit):
    data = bytearray(file.read_bytes())
    data[bit // 8] ^= 1 << bit % 8
    file.write_bytes(data)


def flip_in_chunk(number):
    (offset,) = struct.unpack_from("<Q", X.read_bytes(), 16 * number)
    flip(X, 8 * offset)


@pytest.fixture
def record(here):
    return write("a.mrec", FRAMES)


def test_a_flipped_bit_through_everything(record, command):
    flip_in_chunk(1)
    message = (
        r"a.mrec: trajectory/atoms/x is damaged in frames 4-7 \(checksum mismatch\); "
        "the other frames can be saved with: mrec convert a.mrec out.mrec -n :4 and -n 8:"
    )
    universe = mda.Universe("a.mrec")
    for read in (
        lambda: mrec.open("a.mrec").trajectory[5],
        lambda: mrec.open("a.mrec").trajectory.column("atoms", "x")[:],
        lambda: ase.io.read("a.mrec", ":"),
        lambda: list(universe.trajectory),
        lambda: list(universe.trajectory[::2]),
        lambda: list(mda.Universe("a.mrec", ["a.mrec", "a.mrec"]).trajectory),
        universe.trajectory.timeseries,
        universe.transfer_to_memory,
    ):
        with pytest.raises(mrec.DamageError, match=message):
            read()
    assert "frames 4-7" in command.fails("convert", "a.mrec", "out.mrec")
    command("convert", "a.mrec", "out.mrec", "-n", ":4")
    command("convert", "a.mrec", "out.mrec", "-n", "8:", "--append")
    assert list(mrec.open("out.mrec").trajectory) == FRAMES[:4] + FRAMES[8:]


def test_damage_in_the_first_frames_spares_the_rest(record):
    flip_in_chunk(0)
    with pytest.raises(mrec.DamageError, match="frames 0-3"):
        mda.Universe("a.mrec")
    assert len(list(mda.Universe("a.mrec", frames=slice(4, None)).trajectory)) == 8
    assert ase.io.read("a.mrec").positions[0, 0] == 11 / 8


@pytest.mark.parametrize("layout", ["packed", "ragged"])
def test_every_file_cut_or_missing(here, layout):
    frames = [*FRAMES[:3], water(3, 256 + (layout == "ragged"))]
    frames[1] = water(1, 256, late="text")
    record = write("a.mrec", frames, layout=layout)
    for file in [file for file in record.rglob("*") if file.is_file()]:
        data = file.read_bytes()
        for damage in (lambda: file.write_bytes(data[:-1]), file.unlink):  # noqa: B023
            damage()
            assert not mrec.validate(record).ok, file
            try:
                assert list(mrec.open(record).trajectory) == frames, file
            except mrec.FormatError as error:
                assert "a.mrec" in str(error)
        file.write_bytes(data)


def test_every_folder_of_the_trajectory_missing(record):
    folders = [folder for folder in (record / "trajectory").rglob("*") if folder.is_dir()]
    for folder in [record / "system", *folders]:
        folder.rename("aside")
        with pytest.raises(mrec.DamageError, match="a.mrec"):
            list(mrec.open(record).trajectory)
        Path("aside").rename(folder)


def test_validate_lists_all_the_damage(record):
    for chunk in (0, 2):
        flip_in_chunk(chunk)
    (record / "trajectory/meta/pe/0").unlink()
    errors = "\n".join(mrec.validate(record).errors)
    for place in ("x is damaged in frames 0-3", "x is damaged in frames 8-11", "pe is damaged"):
        assert place in errors


@pytest.mark.parametrize(
    ("name", "options"),
    [("a.mrec", {}), ("a.mrec", {"layout": "ragged", "compression": "zstd"}), ("a.mrec.zip", {})],
)
def test_200_bit_flips(here, name, options):
    record, rng = write(name, FRAMES[:6], **options), np.random.default_rng(0)
    files = [file for file in [record, *record.rglob("*")] if file.is_file()]
    files = sorted(file for file in files if file.name != "zarr.json")
    detected = 0
    for _ in range(200):
        file = files[rng.integers(len(files))]
        bit = int(rng.integers(8 * file.stat().st_size))
        flip(file, bit)
        try:
            assert list(mrec.open(record).trajectory) == FRAMES[:6], (file, bit)
        except mrec.FormatError:
            detected += 1
        flip(file, bit)
    assert detected > 150
