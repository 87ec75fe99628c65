"""Batches from memory are those from the files, and memory stays within its bound."""

import gc
import multiprocessing
import sys
import tracemalloc
import types
from concurrent.futures import ProcessPoolExecutor

import ase.io
import numpy as np
import pytest
from training_sets import LABELS, assert_gathered, names_in, plain_set, varied_set

from molrec_bridge import DamageError, Limits, limits
from molrec_bridge.ase import Trajectory

IMAGES = plain_set(150, count=40) + plain_set(150, seed=1, count=60)
#: Of positions and forces alone.
SET_BYTES = 48 * sum(map(len, IMAGES))


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    path = tmp_path_factory.mktemp("held") / "set.mrec"
    ase.io.write(path, IMAGES)
    return path


@pytest.fixture(autouse=True)
def nothing_held(monkeypatch):
    """As in a main process that has read nothing, which a worker of pytest need not be."""
    monkeypatch.setattr(limits, "_reserved", {})
    monkeypatch.setattr(limits.os, "cpu_count", lambda: 1)


def batches(length, count=6, size=16):
    return np.random.default_rng(0).integers(length, size=(count, size)).tolist()


def held_names(frames):
    return set(frames._chain._held._labels)


def test_a_varied_set_of_two_records_gives_the_same_batches_from_memory(here):
    images = varied_set(60)
    ase.io.write("a.mrec", images[:25])
    ase.io.write("b.mrec", images[25:], compression="zstd")
    paths, names = ["a.mrec", "b.mrec"], names_in(images)
    frames, files = Trajectory(paths), Trajectory(paths, limits=Limits(cache_bytes=0))
    for batch in [*batches(60, 4), *batches(60, 12, 2), []]:
        got, expected = frames.gather(batch, names), files.gather(batch, names)
        assert_gathered(got, [images[i] for i in batch], names)
        forms = [[(n, type(v), v.dtype, v.shape) for n, v in b.items()] for b in (got, expected)]
        assert forms[0] == forms[1]
        for values in got.values():
            values[...] = 0
    assert held_names(frames) >= {*LABELS, "tags", "generation", "virial"}
    assert not held_names(frames) & {"config_type", "weight"} and not held_names(files)


def test_one_pass_in_order_and_a_few_batches_hold_no_labels(path):
    frames = Trajectory(path)
    for start in range(0, 300, 30):
        frames.gather(slice(start, start + 30), LABELS)
    for batch in batches(300, 2):
        frames.gather(batch, LABELS)
    assert not held_names(frames)
    assert limits.cache_room(Limits()) > Limits().cache_bytes - SET_BYTES / 10


def test_damage_is_reported_only_by_the_batch_that_has_it(here):
    ase.io.write("set.mrec", IMAGES)
    with open("set.mrec/trajectory/atoms/fz/c.0", "r+b") as file:
        file.seek(-100, 2)
        file.write(b"oops")
    frames = Trajectory("set.mrec")
    for batch in batches(250):
        assert_gathered(frames.gather(batch, LABELS), [IMAGES[i] for i in batch], LABELS)
    with pytest.raises(DamageError, match="atoms/fz is damaged"):
        frames.gather([3, 299], LABELS)


@pytest.mark.parametrize("share", [0.1, 0.6, 1.5])
def test_readers_share_the_bound_and_give_it_back(path, share):
    bound = Limits(cache_bytes=int(share * SET_BYTES))
    readers = [Trajectory(path, limits=bound) for _ in range(3)]
    for frames in readers:
        frames.gather(slice(None), LABELS)  # plans, and small chunks that are kept anyway
    tracemalloc.start()
    for frames in readers:
        for batch in batches(300, 8):
            got = frames.gather(batch, LABELS)
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert_gathered(got, [IMAGES[i] for i in batch], LABELS)
    assert held < bound.cache_bytes + SET_BYTES / 4
    assert [bool(held_names(frames)) for frames in readers] == [share > 1, False, False]
    del readers, frames
    gc.collect()
    assert limits.cache_room(bound) == bound.cache_bytes


def test_the_workers_of_pytorch_each_get_an_equal_part(monkeypatch):
    inherited = np.empty(0)
    assert limits.reserve_cache(inherited, 200, Limits(cache_bytes=1000))
    worker = types.SimpleNamespace(num_workers=4)
    torch = types.SimpleNamespace(get_worker_info=lambda: worker)
    monkeypatch.setitem(sys.modules, "torch.utils.data", torch)
    monkeypatch.setattr(limits.os, "getpid", lambda: -1)
    assert limits.cache_room(Limits(cache_bytes=1000)) == 200
    assert not limits.reserve_cache(np.empty(0), 201, Limits(cache_bytes=1000))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.skipif(sys.platform != "linux", reason="forks")
def test_other_workers_are_taken_to_fill_the_processors(monkeypatch):
    monkeypatch.setattr(limits.os, "cpu_count", lambda: 8)
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        assert pool.submit(limits.cache_room, Limits(cache_bytes=1000)).result() == 125
