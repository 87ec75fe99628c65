"""NFS, Windows, file systems without locks, and caches of links, all by simulation."""

import contextlib
import errno
import functools
import gc
import os
import re
import shutil
from pathlib import Path

import ase.io
import pytest
from generators import water
from plain_zarr import files_in

import molrec_bridge as mrec
import molrec_bridge.mdanalysis as bridge
from molrec_bridge.ase import Trajectory

pytestmark = pytest.mark.skipif(not os.path.isdir("/proc/self/fd"), reason="needs Linux")


@functools.cache
def big(number):
    """Enough atoms for shards, which a reader keeps open."""
    return water(number, 3000)


def write(path, numbers, mode="w", **options):
    with mrec.open(path, mode, units="metal", sync=False, **options) as record:
        record.trajectory.extend(map(big, numbers))


def numbers_at(path, **options):
    with mrec.open(path, **options) as record:
        frames = list(record.trajectory)
    numbers = [frame.step // 10 for frame in frames]
    assert frames == list(map(big, numbers))
    return numbers


def open_files(with_maps=False):
    """The files that this process has open or mapped."""
    paths = set()
    for name in os.listdir("/proc/self/fd"):
        with contextlib.suppress(FileNotFoundError):
            if os.path.isfile(link := f"/proc/self/fd/{name}"):
                paths.add(os.readlink(link))
    if with_maps:
        paths.update(re.findall(r" (/.*\.mrec.*)", Path("/proc/self/maps").read_text()))
    return paths


def absolute(path, dir_fd=None):
    folder = "" if dir_fd is None else os.readlink(f"/proc/self/fd/{dir_fd}")
    return os.path.abspath(os.path.join(folder, path))


@pytest.fixture
def nfs(monkeypatch):
    """An open file that is removed or replaced stays as `.nfs...` until it is closed."""
    unlink, rename = os.unlink, os.replace

    def hide_if_open(path):
        if path not in open_files() or path.endswith((".lock", "__journal")):
            return False
        if os.path.basename(path).startswith(".nfs"):
            raise OSError(errno.EBUSY, os.strerror(errno.EBUSY))
        rename(path, f"{os.path.dirname(path)}/.nfs{os.stat(path).st_ino:024x}")
        return True

    def nfs_unlink(path, *, dir_fd=None):
        if not hide_if_open(absolute(path, dir_fd)):
            unlink(path, dir_fd=dir_fd)

    def nfs_replace(source, target):
        hide_if_open(absolute(target))
        rename(source, target)

    monkeypatch.setattr(os, "unlink", nfs_unlink)
    monkeypatch.setattr(os, "replace", nfs_replace)


@pytest.fixture
def windows(monkeypatch):
    """An open or mapped file cannot be renamed, replaced or removed, nor can its folder."""

    def refusing(call):
        def checked(*paths, **keywords):
            for path in (absolute(path, keywords.get("dir_fd")) for path in paths):
                # The lock has other code for Windows.
                if path.endswith(".lock") or not os.path.lexists(path):
                    continue
                in_use = open_files(with_maps=not path.endswith((".json", "-tmp")))
                if any(f"{each}/".startswith(f"{path}/") for each in in_use):
                    raise PermissionError(errno.EACCES, "The file is in use", path)
            return call(*paths, **keywords)

        return checked

    for name in ("replace", "rename", "unlink", "remove"):
        monkeypatch.setattr(os, name, refusing(getattr(os, name)))
    # Only what is closed on purpose counts, and not what the collector happens to find.
    gc.disable()
    yield
    gc.enable()


@pytest.mark.parametrize("change", ["replace", "replace in one call", "restructure", "truncate"])
def test_nfs_changing_a_record_that_is_being_read(tmp_path, nfs, change):
    path = tmp_path / "a.mrec"
    write(path, range(20))
    write(tmp_path / "b.mrec", range(3))
    with open(next((path / "trajectory/atoms/x").glob("c.*")), "rb"):
        if change == "replace":
            write(path, range(3))
        elif change == "replace in one call":
            mrec.convert(tmp_path / "b.mrec", path, force=True)
        else:
            with mrec.open(path, "a", layout="ragged" if change == "restructure" else None) as r:
                r.trajectory.append(big(20))
                r.trajectory.truncate(3)
        assert list(tmp_path.rglob(".nfs*"))
        write(path, [30], "a")
        assert numbers_at(path) == [0, 1, 2, 30] and mrec.validate(path).ok
    write(path, [31], "a")
    assert sorted(os.listdir(tmp_path)) == ["a.mrec", "b.mrec"]


def test_nfs_leftovers_are_no_part_of_a_record(tmp_path, nfs):
    path = tmp_path / "a.mrec"
    write(path, range(3))
    name = ".nfs00000000000a1b2c00000001"
    with open(path / name, "w"), open(path / "trajectory/atoms/x" / name, "w"):
        mrec.convert(path, tmp_path / "b.mrec")
        assert not list((tmp_path / "b.mrec").rglob(".nfs*"))
        write(path, [3], "a")
        write(path, [5])
    assert numbers_at(path) == [5]


@pytest.mark.parametrize("code", [errno.ENOLCK, errno.EOPNOTSUPP])
def test_a_file_system_without_locks(command, monkeypatch, code):
    def refuse(descriptor, operation):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr("fcntl.flock", refuse)
    with pytest.raises(mrec.StorageError, match=r"\.a\.mrec\.lock.*lock=False"):
        write("a.mrec", range(2))
    write("a.mrec", range(2), lock=False)
    write("a.mrec", [2], "a", lock=False)
    assert numbers_at("a.mrec") == [0, 1, 2]
    assert "--no-lock" in command.fails("convert", "copper.xyz", "b.mrec")
    command("convert", "copper.xyz", "b.mrec", "--no-lock")
    command("attach", "b.mrec", "solvated.pdb", "--no-lock")
    command("collect", "copper.xyz", "c.mrec", "--no-lock")
    assert not list(Path().glob(".*"))


def test_a_stale_lock_is_named(tmp_path):
    import fcntl

    with open(tmp_path / ".a.mrec.lock", "w") as stale:
        fcntl.flock(stale, fcntl.LOCK_EX)
        with pytest.raises(mrec.LockedError, match=f"{stale.name} is stale.*lock=False"):
            write(tmp_path / "a.mrec", [0])
        write(tmp_path / "a.mrec", [0], lock=False)
    assert numbers_at(tmp_path / "a.mrec") == [0]


@pytest.fixture
def cached(here):
    """A record whose every file is a relative link into `blobs`."""
    path, blobs = here / "a.mrec", here / "blobs"
    write(path, range(20))
    with mrec.open(path, "a") as record:
        record.observables["gap"] = mrec.Observable([1.5, 2.5], "a result")
    blobs.mkdir()
    for number, file in enumerate([each for each in path.rglob("*") if each.is_file()]):
        file.rename(blobs / str(number))
        file.symlink_to(os.path.relpath(blobs / str(number), file.parent))
    return path


def test_links_into_a_cache_are_read_on_request(cached, command):
    with pytest.raises(mrec.FormatError, match="links outside.*follow_links=True"):
        mrec.open(cached)
    assert numbers_at(cached, follow_links=True) == list(range(20))
    assert len(ase.io.read(cached, ":2", follow_links=True)) == 2
    command("validate", cached, "--follow-links")
    command("convert", cached, "plain.mrec", "--follow-links")
    assert numbers_at("plain.mrec") == list(range(20))


@pytest.mark.parametrize("change", ["append", "truncate", "observable", "replace"])
def test_nothing_is_written_through_a_link(cached, change):
    before, expected = files_in(cached.parent / "blobs"), list(range(20))
    with mrec.open(cached, "w" if change == "replace" else "a", follow_links=True) as record:
        if change == "truncate":
            record.trajectory.truncate(18)
        elif change == "observable":
            record.observables["other"] = mrec.Observable([1.0], "a result")
            assert record.observables["gap"].values.tolist() == [1.5, 2.5]
        record.trajectory.append(big(30))
    kept = {"truncate": expected[:18], "replace": []}.get(change, expected)
    assert numbers_at(cached, follow_links=True) == [*kept, 30]
    assert files_in(cached.parent / "blobs") == before


@pytest.mark.parametrize("folder", ["meta", "trajectory", "trajectory/atoms", "trajectory/atoms/x"])
def test_nothing_is_appended_through_a_link_to_a_folder(tmp_path, folder):
    path, outside = tmp_path / "a.mrec", tmp_path / "outside"
    write(path, range(2))
    (path / folder).rename(outside)
    (path / folder).symlink_to(outside)
    before = files_in(outside)
    with pytest.raises(mrec.FormatError, match="links outside the record, to a folder"):
        write(path, [30], "a", follow_links=True)
    assert files_in(outside) == before


def test_a_link_to_a_file_that_was_not_fetched(cached):
    shutil.rmtree(cached.parent / "blobs")
    with pytest.raises(mrec.FormatError, match="not there; fetch it"):
        mrec.open(cached, follow_links=True)


@pytest.mark.parametrize("name", ["a.mrec", "a.mrec.zip"])
@pytest.mark.parametrize("mmap", [False, True])
def test_windows_verifying_and_saving_over_the_source(command, windows, name, mmap):
    write("source.mrec", range(20))
    command("convert", "source.mrec", name, "--verify")
    command("convert", "source.mrec", name, "--verify", "--force")
    ase.io.write(name, ase.io.iread(name, ":18", mmap=mmap))
    universe = bridge.universe(name, mmap=mmap)
    universe.trajectory[3]
    bridge.save(universe, name)
    positions = [atoms.positions[0, 0] for atoms in ase.io.read(name, ":")]
    assert positions == [number / 8 for number in range(18)]


def test_windows_appending_with_verify_and_beside_a_reader(command, windows):
    write("a.mrec", range(20))
    write("b.mrec", [20])
    command("convert", "b.mrec", "a.mrec", "--append", "--verify")
    reader = mrec.open("a.mrec")
    assert list(reader.trajectory)[20] == big(20)
    write("a.mrec", range(21, 24), "a")
    assert numbers_at("a.mrec") == list(range(24))


@pytest.mark.parametrize("opener", [mrec.open, Trajectory, bridge.universe])
def test_a_closed_zip_holds_no_file(tmp_path, windows, opener):
    path = tmp_path / "a.mrec.zip"
    write(path, range(2))
    reader = opener(path)
    frames = getattr(reader, "trajectory", reader)
    frames[1]
    (frames if opener is bridge.universe else reader).close()
    assert str(path) not in open_files()
    write(path, [5])
    assert numbers_at(path) == [5]


def test_windows_a_zip_replaced_under_its_reader_is_not_mixed(tmp_path, windows):
    path = tmp_path / "a.mrec.zip"
    write(path, range(20))
    reader = mrec.open(path)
    assert reader.trajectory[0] == big(0)
    write(path, range(20, 40))
    with pytest.raises(mrec.StorageError, match="replaced.*refresh"):
        reader.trajectory[15]
