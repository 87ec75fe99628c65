"""A writer changes only a record that is still its own."""

import shutil

import ase.io
import pytest
from ase.build import molecule
from generators import water
from plain_zarr import files_in

import molrec_bridge as mrec
from molrec_bridge.storage.commit import ownership

pytestmark = pytest.mark.usefixtures("no_timer")

NEXT_STEPS = {
    "append": lambda record: record.trajectory.append(water(3)),
    "close": lambda record: record.close(),
    "truncate": lambda record: record.trajectory.truncate(0),
    "section": lambda record: record.__setitem__("notes", {"a": 1}),
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.mrec"


def opened(path, numbers, mode="w", **options):
    record = mrec.open(path, mode, **options)
    record.trajectory.extend(map(water, numbers))
    return record


def numbers_at(path):
    return [frame.step // 10 for frame in mrec.open(path).trajectory]


def as_another_process():
    """Forget this process's writer, which opening the path again would close."""
    ownership._writers.clear()


@pytest.mark.parametrize("step", NEXT_STEPS)
@pytest.mark.parametrize("second_is_open", [False, True])
def test_a_second_writer_let_in_by_a_deleted_lock(path, step, second_is_open):
    first = opened(path, [0])
    as_another_process()
    (path.parent / ".a.mrec.lock").unlink()
    second = opened(path, [7, 8], "a")
    if not second_is_open:
        second.close()
    before = files_in(path.parent)
    with pytest.raises(
        mrec.StorageError, match="a.mrec is no longer this writer's.*another writer"
    ):
        NEXT_STEPS[step](first)
    first.close()
    assert files_in(path.parent) == before
    second.close()
    assert numbers_at(path) == [0, 7, 8]


def test_a_deleted_lock_alone_does_not_end_a_run(path):
    with opened(path, [0, 1]) as record:
        (path.parent / ".a.mrec.lock").unlink()
        record.flush()
        as_another_process()
        with pytest.raises(mrec.LockedError):
            mrec.open(path, "a")
        record.trajectory.append(water(2))
    assert numbers_at(path) == [0, 1, 2]


@pytest.mark.parametrize("step", NEXT_STEPS)
def test_another_record_moved_onto_the_path(path, step):
    opened(path.with_name("other.mrec"), [7, 8]).close()
    record = opened(path, [0, 1, 2])
    path.rename(path.with_name("moved.mrec"))
    path.with_name("other.mrec").rename(path)
    before = files_in(path)
    with pytest.raises(mrec.StorageError, match="moved, removed or replaced"):
        NEXT_STEPS[step](record)
    assert files_in(path) == before
    assert numbers_at(path.with_name("moved.mrec")) == [0, 1, 2]


@pytest.mark.parametrize("name", ["a.mrec", "a.mrec.zip"])
@pytest.mark.parametrize("existed", [False, True])
def test_a_record_that_arrives_before_the_first_commit(tmp_path, name, existed):
    path, other = tmp_path / name, tmp_path / f"other{name}"
    opened(other, [7]).close()
    if existed:
        opened(path, [0]).close()

    def images():
        yield molecule("H2O")
        if path.is_dir():
            shutil.rmtree(path)
        other.replace(path)

    with pytest.raises(mrec.StorageError, match="no longer this writer's"):
        ase.io.write(path, images())
    assert numbers_at(path) == [7] and [each.name for each in tmp_path.iterdir()] == [name]


def test_another_record_copied_over_the_files(path):
    opened(path.with_name("other.mrec"), [7, 8]).close()
    record = opened(path, [0])
    shutil.copytree(path.with_name("other.mrec"), path, dirs_exist_ok=True)
    with pytest.raises(mrec.StorageError, match="another program"):
        record.trajectory.append(water(1))
    assert numbers_at(path) == [7, 8]


def test_without_locks_the_later_writer_wins(path):
    first = opened(path, [0], lock=False)
    as_another_process()
    with mrec.open(path, "a", lock=False) as second:
        with pytest.raises(mrec.StorageError, match="another writer"):
            first.trajectory.append(water(1))
        second.trajectory.append(water(7))
    assert numbers_at(path) == [0, 7]
