"""`gather` gives what the `Atoms` give, as flat arrays."""

from pathlib import Path

import ase.io
import numpy as np
import pytest
from ase import Atoms, units
from places import PROJECT
from training_sets import LABELS, assert_gathered, names_in, plain_set, varied_set

import molrec_bridge
from molrec_bridge import Box, Frame, InputError
from molrec_bridge.ase import Trajectory


def check(frames, images, names=None):
    names = names or names_in(images)
    order = np.random.default_rng(1).integers(len(images), size=len(images) + 9)
    for indices in (order, order[:3], range(len(images)), [-1]):
        assert_gathered(frames.gather(indices, names), [images[i] for i in indices], names)
    # One name at a time, more of the frames are read in bulk.
    for name in names:
        assert_gathered(frames.gather(order, [name]), [images[i] for i in order], [name])


@pytest.mark.parametrize(
    ("path", "numbers", "options"),
    [
        ("set.mrec", None, {}),
        ("set.mrec.zip", None, {"compression": "zstd"}),
        ("set.mrec", None, {"coordinates": "xyz"}),
        ("set.mrec", [1, 8, 1, 29], {}),
        ("set.mrec", [1, 8, 1, 29], {"layout": "ragged"}),
    ],
)
def test_a_varied_set_gathers_as_it_was_written(here, path, numbers, options):
    images = varied_set(40, numbers=numbers)
    ase.io.write(path, images, **options)
    check(Trajectory(path), images)


@pytest.mark.parametrize("compression", ["none", "zstd", "pcodec"])
def test_frames_that_straddle_chunks(here, compression):
    images = plain_set(60, count=101) + plain_set(200)
    ase.io.write("set.mrec", images, compression=compression)
    check(Trajectory("set.mrec"), images, LABELS)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("path", sorted(PROJECT.glob("fixtures/archive/*/*.mrec*")), ids=str)
def test_archived_records_gather_as_their_atoms(path):
    frames = Trajectory(path)
    images = [frames[i] for i in range(len(frames))]
    simple = [n for n in names_in(images) if n in (*LABELS, "momenta", "masses", "step", "time")]
    check(frames, images, simple)


@pytest.mark.parametrize("layout", ["packed", "ragged"])
def test_other_units_come_as_ases(here, layout):
    with molrec_bridge.open("nm.mrec", "w", layout=layout) as record:
        for step in range(12):
            columns = {"element": ["C", "O"], "x": [0.1, step], "y": [0.0, 0], "z": [0.0, 0]}
            columns |= {name: [1.0, 2] for name in ("fx", "fy", "fz", "vx", "vy", "vz")}
            stated = {"length": "nm", "energy": "kJ/mol", "force": "kJ/mol/nm", "time": "ps"}
            box = Box([[2, 1, 0], [0, 2, 0], [0, 0, 3]])
            frame = Frame({"atoms": columns}, box=box, meta={"pe": 5.0}, step=step, units=stated)
            record.trajectory.append(frame)
    frames = Trajectory("nm.mrec")
    got = frames.gather([3], ["positions", "cell", "energy", "forces"])
    np.testing.assert_allclose(got["positions"][:, 0], [1, 30])
    np.testing.assert_allclose(got["cell"], [[[20, 0, 0], [10, 20, 0], [0, 0, 30]]])
    np.testing.assert_allclose(got["energy"], [5 * units.kJ / units.mol], rtol=1e-6)
    np.testing.assert_allclose(got["forces"][1], [0.2 * units.kJ / units.mol] * 3, rtol=1e-6)
    check(frames, [frames[i] for i in range(12)])


def test_a_label_that_no_frame_of_the_batch_has_keeps_its_shape(here):
    images = [Atoms("H2"), *plain_set(2)]
    ase.io.write("set.mrec", images)
    got = Trajectory("set.mrec").gather([0, 0], ["forces", "stress"])
    assert (got["forces"].shape, got["stress"].shape) == ((4, 3), (2, 6))
    assert np.isnan(np.asarray(got["forces"])).all() and got["stress"].mask.all()
    empty = Trajectory("set.mrec").gather([], LABELS)
    assert (empty["cell"].shape, empty["positions"].shape) == ((0, 3, 3), (0, 3))


def test_mistakes_are_named(here):
    ase.io.write("set.mrec", plain_set(3))
    frames = Trajectory("set.mrec")
    with pytest.raises(InputError, match=r"has 'force'.*forces"):
        frames.gather([0], ["force"])
    with pytest.raises(IndexError, match="no frame 3"):
        frames.gather([0, 3], ["energy"])
    with pytest.raises(TypeError, match="indexed by integers"):
        frames.gather([0.5], ["energy"])


def test_gathered_arrays_are_the_callers_own(here):
    images = plain_set(20, count=3)
    ase.io.write("set.mrec", images)
    frames = Trajectory("set.mrec")
    for indices in ([4, 2], [5], [4, 2], [5]):
        got = frames.gather(indices, LABELS)
        assert_gathered(got, [images[i] for i in indices], LABELS)
        for values in got.values():
            values[...] = 0


def test_a_selection_gives_the_labels_that_the_record_stores(here):
    images = plain_set(5)
    ase.io.write("set.mrec", images)
    frames, names = Trajectory("set.mrec")[[3, 1]], ["forces", "numbers", "energy", "cell"]
    got = frames.gather(slice(None), names)
    assert_gathered(got, [images[3], images[1]], names)
    stored = molrec_bridge.open("set.mrec").trajectory[[3, 1]].batch(["fx"], ["pe"])
    assert stored.columns["fx"].tolist() == got["forces"][:, 0].tolist()
    assert frames.values("energy").tolist() == stored.keys["pe"].tolist()


def test_several_records_and_single_structures_are_one_sequence(here):
    first, lone, last = varied_set(7), plain_set(1, seed=5), plain_set(4, count=2)
    ase.io.write("a.mrec", first)
    ase.io.write("b.mrec", lone[0])
    ase.io.write("c.mrec.zip", last)
    images = first + lone + last
    frames = Trajectory(["a.mrec", Path("b.mrec"), "c.mrec.zip"])
    assert len(frames) == 12 and frames[7] == lone[0] and list(frames[::-1]) == images[::-1]
    check(frames, images)
    check(Trajectory("b.mrec"), lone)
    got = frames.gather([9, 7], ["positions", "energy"])
    assert got["positions"][:, 0].tolist() == [*last[1].positions[:, 0], *lone[0].positions[:, 0]]
    assert got["energy"].tolist() == [a.get_potential_energy() for a in (last[1], lone[0])]
    with pytest.raises(InputError, match="not opened with mode 'a'"):
        Trajectory(["a.mrec", "b.mrec"], "a")


def test_a_selection_keeps_its_frames_when_an_earlier_record_grows(here):
    images = plain_set(6)
    ase.io.write("a.mrec", images[:2])
    ase.io.write("b.mrec", images[2:4])
    chosen = Trajectory(["a.mrec", "b.mrec"])[1:3]
    ase.io.write("a.mrec", images[4:], append=True)
    chosen.refresh()
    assert list(chosen) == images[1:3]


@pytest.mark.parametrize("coordinates", ["split", "xyz"])
def test_every_element_in_either_form_of_coordinates(here, coordinates):
    images = [*varied_set(9), Atoms(numbers=range(119))]
    ase.io.write("set.mrec", images, coordinates=coordinates)
    names = ["numbers", "positions", "forces", "energy", "cell", "pbc"]
    got = Trajectory("set.mrec").gather(slice(None, None, -1), names)
    assert_gathered(got, images[::-1], names)
    with molrec_bridge.open("set.mrec") as record:
        assert record.trajectory.values("pe").tolist() == got["energy"][::-1].tolist()


def test_frames_without_positions_have_their_other_labels(here):
    with molrec_bridge.open("run.mrec", "w") as record:
        for names in ["x y z fx fy fz"] + ["fx fy fz"] * 4:
            columns = {name: [2.0] for name in names.split()} | {"element": ["C"]}
            record.trajectory.append(Frame({"atoms": columns}, units="metal"))
    frames = Trajectory("run.mrec")
    got = frames.gather([2, 0], ["positions", "forces"])
    assert got["positions"].tolist() == [[None] * 3, [2.0] * 3] and (got["forces"] == 2).all()
    with pytest.raises(InputError, match="without positions"):
        frames.__getitems__([1, 2, 3])


def test_a_time_that_only_some_frames_have(here):
    with molrec_bridge.open("run.mrec", "w") as record:
        for time in (None, 1.5, None, 2.5):
            columns = {"element": ["C"], "x": [0.0], "y": [0.0], "z": [0.0]}
            record.trajectory.append(Frame({"atoms": columns}, time=time, units="metal"))
    assert Trajectory("run.mrec").gather(range(4), "time")["time"].tolist() == [
        None,
        1.5,
        None,
        2.5,
    ]
