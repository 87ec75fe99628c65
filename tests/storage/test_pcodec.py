"""The codec pcodec: exact, small, bounded, and readable without this package."""

import json

import ase.io
import numpy as np
import pytest
from pcodec import standalone
from plain_zarr import files_in, read_plain

import molrec_bridge as mrec
from molrec_bridge.options import CHOICES
from molrec_bridge.storage.arrays import compressors
from molrec_bridge.storage.arrays.codecs import COMPRESSIONS
from molrec_bridge.storage.arrays.compressors import checksum


def write(path, rows, mode="w", **options):
    with mrec.open(path, mode, **options) as record:
        record.trajectory.extend(mrec.Frame({"atoms": {"x": row}}) for row in rows)
    return path


def uses_pcodec(path, key):
    return "numcodecs.pcodec" in (path / key / "zarr.json").read_text()


def test_the_option_offers_what_the_table_has():
    assert CHOICES["compression"] == tuple(COMPRESSIONS) == ("none", "zstd", "pcodec")


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
@pytest.mark.parametrize("count", [1, 2, 17, 5000])
def test_every_bit_is_kept_whatever_the_guess(dtype, count):
    rng = np.random.default_rng(count)
    noise = np.frombuffer(rng.bytes(count * np.dtype(dtype).itemsize), dtype)
    on_grid = np.cumsum(rng.normal(size=count)).round(2).astype(dtype)
    mixed = np.where(rng.random(count) < 0.01, noise, on_grid)
    extremes = np.finfo(dtype).max, np.finfo(dtype).smallest_subnormal, -0.0, np.nan, np.inf
    for values in (noise, on_grid, mixed, *(np.full(count, v, dtype) for v in extremes)):
        with np.errstate(all="raise"):
            encoded = compressors.pcodec(values)
        assert standalone.simple_decompress(encoded).tobytes() == values.tobytes()


@pytest.mark.parametrize("layout", ["packed", "ragged"])
def test_with_precision_and_appending(tmp_path, layout):
    rows = np.random.default_rng(0).normal(0, 9, (30, 5000))
    path = write(tmp_path / "a.mrec", rows[:2], compression="pcodec", precision=0.01, layout=layout)
    write(path, rows[2:], "a")
    assert uses_pcodec(path, "trajectory/atoms/x")
    assert np.array_equal(
        read_plain(path, "trajectory/atoms/x").ravel(), np.rint(rows.ravel() * 128) / 128
    )
    assert sum(map(len, files_in(path).values())) < 1.7 * rows.size


def test_as_a_series_that_is_appended_to(tmp_path):
    rows = np.random.default_rng(0).normal(0, 9, (35, 1100)).round(2)
    path = tmp_path / "b.mrec"
    mrec.convert(write(tmp_path / "a.mrec", rows[:34]), path, access="series", compression="pcodec")
    assert uses_pcodec(path, "trajectory/atoms/x")
    assert np.array_equal(read_plain(path, "trajectory/atoms/x"), rows[:34])
    write(path, rows[34:], "a")
    assert uses_pcodec(path, "trajectory/atoms/x")
    assert np.array_equal(mrec.open(path).trajectory.column("atoms", "x")[:], rows)


@pytest.mark.parametrize("stream", [np.zeros(2), np.zeros(5_000_000), np.zeros(3, "f4")])
def test_a_stream_of_another_length_or_type_is_damage(tmp_path, stream):
    path = tmp_path / "a.mrec"
    with mrec.open(path, "w", compression="pcodec") as record:
        record.frame = mrec.Frame({"atoms": {"x": [1.0, 2, 3], "psi": [1j, 2, 3]}})
    assert mrec.open(path).frame["atoms"]["psi"].tolist() == [1j, 2, 3]
    data = compressors.pcodec(stream)
    (path / "frame/atoms/x/c.0").write_bytes(data + checksum(data))
    with pytest.raises(mrec.DamageError, match="frame/atoms/x is damaged"):
        mrec.open(path).frame  # noqa: B018


def test_info_says_who_can_read_it(command):
    command("convert", "copper.xyz", "a.mrec", "--layout", "ragged", "--compression", "pcodec")
    facts = json.loads(command("info", "a.mrec", "--json"))
    assert (facts["packages_needed"], facts["molrs_readable"]) == (["pcodec"], False)
    assert "zarr-python, with the package pcodec" in command("info", "a.mrec")
    assert len(ase.io.read("a.mrec", ":")) == 40
