"""Feeding a training loop: workers, memory maps, and records that are damaged or replaced."""

import multiprocessing
import os
import pickle
import shutil
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import ase.io
import numpy as np
import pytest
from comparing import assert_same_images
from training_sets import INHERITED, LABELS, assert_gathered, load, plain_set

import molrec_bridge
from molrec_bridge import DamageError, StorageError
from molrec_bridge.ase import Trajectory
from molrec_bridge.storage.arrays import array as mapping
from molrec_bridge.storage.arrays import shards

# Enough atoms for every atom column to have the large form, with uncompressed chunks.
IMAGES = [atoms for count in (40, 70, 55) for atoms in plain_set(40, seed=count, count=count)]
ORDER = np.random.default_rng(0).permutation(len(IMAGES)).tolist()
both_ways = pytest.mark.parametrize("mmap", [False, True])
on_linux = pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="reads /proc")


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    path = tmp_path_factory.mktemp("loading") / "set.mrec"
    ase.io.write(path, IMAGES)
    return path


@pytest.fixture
def path(original, here):
    return Path(shutil.copytree(original, "set.mrec"))


def check(frames, indices, images=IMAGES):
    expected = [images[i] for i in indices]
    assert_gathered(frames.gather(indices, LABELS), expected, LABELS)
    assert_same_images(frames.__getitems__(indices), expected)


def shard_of(path, column):
    return next(file for file in (path / "trajectory/atoms" / column).glob("c*") if file.is_file())


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_workers_get_the_right_batches(original, method):
    if method not in multiprocessing.get_all_start_methods():
        pytest.skip(f"there is no {method} here")
    frames = Trajectory([original, original], mmap=True).where("energy<0")
    kept = [atoms for atoms in IMAGES * 2 if atoms.get_potential_energy() < 0]
    batches = np.random.default_rng(1).integers(len(kept), size=(6, 10)).tolist()
    check(frames, batches[0], kept)
    INHERITED[:] = [frames]
    with ProcessPoolExecutor(2, multiprocessing.get_context(method)) as pool:
        given = [None if method == "fork" else frames] * len(batches)
        for indices, (got, energies) in zip(batches, pool.map(load, given, batches), strict=True):
            assert_gathered(got, [kept[i] for i in indices], LABELS)
            assert energies.tolist() == got["energy"].tolist()
    INHERITED.clear()


@both_ways
def test_threads_share_a_reader(original, mmap):
    frames = Trajectory(original, mmap=mmap)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda start: check(frames, ORDER[start::8]), range(8)))


@on_linux
@pytest.mark.parametrize("name", ["set.mrec", "set.mrec.zip"])
def test_maps_hold_no_files_and_end_with_the_reader(path, name):
    if name != "set.mrec":
        ase.io.write(name, IMAGES)
    address = os.path.realpath(name)
    frames = Trajectory(name, mmap=True)
    check(frames, ORDER)
    assert address in Path("/proc/self/maps").read_text()
    opened = [os.path.realpath(link) for link in Path("/proc/self/fd").iterdir()]
    assert not [file for file in opened if file.startswith(address) and "/fx/" in file]
    frames.close()
    assert f"{address}/trajectory" not in Path("/proc/self/maps").read_text()
    check(frames, ORDER[:9])


def test_a_mapped_chunk_is_checked_once(path, monkeypatch):
    checked, is_intact = [], mapping.is_intact
    monkeypatch.setattr(mapping, "is_intact", lambda data: checked.append(1) or is_intact(data))
    frames = Trajectory(path, mmap=True)
    frames.gather(ORDER, ["forces"])
    check(frames, ORDER)
    first = len(checked)
    check(frames, ORDER[::-1])
    assert frames[7] == IMAGES[7]
    assert len(checked) == first >= 6 * 6


def test_the_core_reads_through_maps_into_arrays_of_its_own(path):
    with molrec_bridge.open(path, mmap=True) as record:
        x = record.trajectory[50]["atoms"]["x"]
        assert record.trajectory.batch(["fx"]).columns["fx"][-1] == IMAGES[-1].get_forces()[-1, 0]
    assert x.flags.writeable and x.tolist() == IMAGES[50].positions[:, 0].tolist()


@both_ways
@pytest.mark.parametrize("column", ["fy", "element", "offset"])
@pytest.mark.parametrize("harm", ["flipped", "cut", "removed"])
def test_damage_under_a_gather_is_an_error(path, mmap, column, harm):
    folder = path / "trajectory/atoms" / column
    (file,) = (file for file in folder.rglob("*") if file.is_file() and file.name != "zarr.json")
    data = bytearray(file.read_bytes())
    data[-9] ^= 1
    file.unlink() if harm == "removed" else file.write_bytes(data[:-9] if harm == "cut" else data)
    for read in (
        lambda frames: frames.gather(ORDER, LABELS),
        lambda frames: frames.__getitems__(ORDER),
        lambda frames: frames.where("Cu,fmax<9"),
    ):
        with pytest.raises(DamageError, match=f"atoms/{column} is damaged"):
            read(Trajectory(path, mmap=mmap))


@both_ways
def test_iterating_gives_every_frame_before_the_damage(path, mmap):
    file = shard_of(path, "fy")
    data = bytearray(file.read_bytes())
    data[shards.header_bytes(shards.CHUNKS_PER_SHARD) + 3 * 8196 + 5] ^= 1
    file.write_bytes(data)
    frames, read = Trajectory(path, mmap=mmap), []
    with pytest.raises(DamageError, match="in frames 61-75"):
        read.extend(frames)
    assert read == IMAGES[:61]
    check(frames, [*range(50), *range(76, 120)])


@both_ways
def test_a_file_older_than_its_metadata_is_not_read_as_zeros(path, mmap):
    old = shard_of(path, "fx").read_bytes()
    ase.io.write(path, IMAGES[:3], append=True)
    shard_of(path, "fx").write_bytes(old)
    frames = Trajectory(path, mmap=mmap)
    check(frames, ORDER)
    with pytest.raises(DamageError, match="older than its metadata"):
        frames.gather([121, 3, 120], ["forces"])


CHANGES = {
    "replaced": "ase.io.write('set.mrec', other)",
    "cut and continued": (
        "with molrec_bridge.open('set.mrec', 'a') as record: record.trajectory.truncate(20)\n"
        "ase.io.write('set.mrec', other[20:], append=True)"
    ),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_record_that_changes_meanwhile_is_never_mixed(path, change):
    readers = [Trajectory(path, mmap=mmap) for mmap in (False, True) for _ in range(3)]
    # Of each three, one has read nothing yet.
    for frames in readers[1::3]:
        assert frames[0] == IMAGES[0]
    for frames in readers[2::3]:
        frames.gather([1, 0, 2], LABELS)
    prepare = (
        "import ase.io, molrec_bridge\n"
        "other = ase.io.read('set.mrec', ':')\n"
        "for a in other: a.positions += 1; a.calc.atoms = a.copy(); a.calc.results['forces'] += 1\n"
    )
    subprocess.run([sys.executable, "-c", prepare + CHANGES[change]], check=True)
    refusals = 0
    for frames in readers:
        try:
            check(frames, ORDER)
        except StorageError as error:
            assert "refresh" in str(error)
            refusals += 1
        frames.refresh()
        assert (
            frames.gather([99], ["positions"])["positions"][0, 0] == IMAGES[99].positions[0, 0] + 1
        )
    assert refusals


@pytest.mark.parametrize("chosen", [None, slice(1, 4)], ids=["whole", "slice"])
def test_a_worker_gets_the_senders_frames_of_several_records(tmp_path, chosen):
    first, second = tmp_path / "first.mrec", tmp_path / "second.mrec"
    ase.io.write(first, IMAGES[:2])
    ase.io.write(second, IMAGES[2:5])
    frames = Trajectory([first, second])
    sent = pickle.dumps(frames if chosen is None else frames[chosen])
    ase.io.write(first, IMAGES[5], append=True)
    assert list(pickle.loads(sent)) == IMAGES[:5][chosen or slice(None)]
    with Trajectory(second, "r+") as edited:
        edited[:] = edited[::-1]
    with pytest.raises(StorageError, match="replaced or restructured"):
        pickle.loads(sent)


def test_a_worker_never_applies_a_selection_to_another_record(path):
    chosen = Trajectory(path).where("energy<0")
    sent = pickle.dumps(chosen)
    ase.io.write(path, IMAGES[:2], append=True)
    assert list(pickle.loads(sent)) == [a for a in IMAGES if a.get_potential_energy() < 0]
    ase.io.write(path, IMAGES[::-1])
    for use in (lambda: pickle.loads(sent), chosen.refresh):
        with pytest.raises(StorageError, match="repeat the selection"):
            use()
