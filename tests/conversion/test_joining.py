"""The parts and the streams of a run, joined by time."""

import itertools
from pathlib import Path

import MDAnalysis
import numpy as np
import pytest
from run_files import copy_sample_run, frame, frames_of, write_record, write_trr, write_xtc

import molrec_bridge as mrec

pytestmark = [
    pytest.mark.usefixtures("here"),
    pytest.mark.filterwarnings("error::molrec_bridge.AssumptionWarning"),
    pytest.mark.filterwarnings("ignore:.*has coordinates but no topology"),
]


def join(*inputs, **keywords):
    keywords.setdefault("force", not keywords.get("append"))
    return mrec.convert(inputs, "run.mrec", join="time", **keywords)


def steps(path="run.mrec"):
    return [frame.step for frame in frames_of(path)]


def marks(path="run.mrec"):
    """The first coordinate of each frame, in nm."""
    return [round(float(frame["atoms"]["x"][0]) / 10, 5) for frame in frames_of(path)]


def warns(pattern):
    return pytest.warns(mrec.AssumptionWarning, match=pattern)


def test_the_later_part_wins_in_whatever_order_the_parts_are_given():
    # The names sort the other way round.
    parts = [
        write_xtc("c.xtc", [0, 10, 20, 30], 1),
        write_xtc("b.xtc", [20, 30, 40], 2),
        write_xtc("a.xtc", [40, 50], 3),
    ]
    for order in itertools.permutations(parts):
        done = join(*order, verify=True)
        assert (steps(), marks()) == ([0, 10, 20, 30, 40, 50], [1, 1, 2, 2, 3, 3])
        assert (done.frames, done.dropped) == (6, 3)


def test_an_overlap_goes_whole_when_the_restart_writes_at_other_steps():
    join(write_xtc("a.xtc", [0, 10, 20, 30], 1), write_xtc("b.xtc", [15, 25, 35], 2))
    assert steps() == [0, 10, 15, 25, 35]


def test_a_part_inside_another_replaces_only_its_own_span():
    parts = write_xtc("a.xtc", range(0, 60, 10), 1), write_xtc("b.xtc", [20, 30], 2)
    with warns("b.xtc ends before a.xtc.*from 0.08 ps the run goes on with a.xtc"):
        assert join(*parts).dropped == 2
    assert marks() == [1, 1, 2, 2, 1, 1]


def test_parts_that_start_together_are_told_apart_by_name():
    parts = write_run("p2.xtc", 0, [1, 2, 2]), write_run("p1.xtc", 0, [1, 1])
    with warns("both start at 0 ps; p2.xtc is taken to be the later"):
        join(*parts)
    assert marks() == [1, 2, 2]


def write_run(path, first, marks):
    """A frame for every ten steps from `first`, each with its own mark."""
    Path(path).parent.mkdir(exist_ok=True)
    pieces = (write_xtc("one.xtc", [first + 10 * at], mark) for at, mark in enumerate(marks))
    Path(path).write_bytes(b"".join(Path(piece).read_bytes() for piece in pieces))
    return path


@pytest.mark.parametrize(
    ("name", "second"),
    [
        ("b/md.xtc", [1, 2, 2]),
        ("b/md.xtc", [1, 2, 2, 2]),
        ("a/x.xtc", [2] * 3),
        ("a/x.xtc", [1, 2]),
        ("a/x.xtc", [2] * 4),
    ],
)
def test_replicas_are_not_joined(command, name, second):
    replicas = write_run("a/md.xtc", 0, [1, 1, 1]), write_run(name, 0, second)
    assert "two runs" in command.fails("convert", *replicas, "run.mrec", "--join", "time")


@pytest.mark.parametrize("second", [[1, 2, 2], [2, 2, 2, 2]])
def test_a_replica_does_not_replace_a_record(command, second):
    join(write_run("a/md.xtc", 0, [1, 1, 1]))
    replica = write_run("b/md.xtc", 0, second)
    assert "two runs" in command.fails("convert", replica, "run.mrec", "--join", "time", "--append")
    join(write_run("a/again.xtc", 0, [1, 2, 2, 2]), append=True)
    assert marks() == [1, 2, 2, 2]


def test_a_killed_part_may_be_run_again_in_another_folder():
    parts = write_run("1/md.xtc", 0, [1, 1]), write_run("2/md.xtc", 10, [1, 2])
    with warns("3/md.xtc is taken to be the later"):
        join(*parts, write_run("3/md.xtc", 10, [1, 0.5, 0.5]))
    assert marks() == [1, 1, 0.5, 0.5]


def test_a_restart_inside_one_file_or_record_is_mended():
    parts = write_xtc("a.xtc", [0, 10, 20, 30], 1), write_xtc("b.xtc", [20, 30, 40], 2)
    Path("cat.xtc").write_bytes(b"".join(Path(part).read_bytes() for part in parts))
    mrec.convert("cat.xtc", "cat.mrec")
    for source in ("cat.xtc", "cat.mrec"):
        assert join(source).dropped == 2
        assert (steps(), marks()) == ([0, 10, 20, 30, 40], [1, 1, 2, 2, 2])


def test_frames_that_share_a_float32_time_are_told_apart_by_step():
    assert np.float32(4e6) == np.float32(4e6 + 0.1)
    first = write_xtc("a.xtc", range(0, 400, 50), 1, start=4e6)
    join(write_xtc("b.xtc", range(250, 600, 50), 2, start=4e6), first)
    assert (steps(), marks()) == (list(range(0, 600, 50)), [1] * 5 + [2] * 7)


def test_time_decides_when_a_restart_counts_its_steps_afresh():
    join(write_xtc("b.xtc", [0, 50, 100], 2, start=0.2), write_xtc("a.xtc", [0, 50, 100], 1))
    assert marks() == [1, 1, 2, 2, 2]


@pytest.mark.filterwarnings("ignore:.*left out. dt")
def test_a_float32_time_meets_the_same_time_in_another_unit():
    frames = [frame(np.full((12, 3), 10), time=time) for time in (0.0, 100.0, 200.0, 300.0)]
    join(write_xtc("b.xtc", [150, 200], 2), write_record("a.mrec", frames, units="real"))
    assert marks() == [1, 1, 1, 2, 2]


def test_a_time_rounded_for_a_text_file_meets_the_exact_one():
    first = write_record("a.mrec", [frame([[10, 0, 0]], time=t) for t in (0.0, 0.33333, 0.66666)])
    join(first, write_record("b.mrec", [frame([[20, 0, 0]], time=t / 3) for t in (2, 3)]))
    assert marks() == [1, 1, 2, 2]


def test_steps_order_inputs_that_have_no_times():
    first = write_record("z.mrec", [frame([[10, 0, 0]], step=step) for step in (0, 5, 10)])
    second = write_record("y.mrec", [frame([[20, 0, 0]], step=step) for step in (10, 15)])
    join(second, first)
    assert (steps(), marks()) == ([0, 5, 10, 15], [1, 1, 2, 2])


@pytest.mark.parametrize("order", [1, -1])
def test_streams_merge_into_one_frame_for_each_step(order):
    xtc = write_xtc("a.xtc", [0, 10, 20, 30, 40], 1.23456)
    trr = write_trr("a.trr", [0, 20, 25, 40], 1.23456, without_positions=[20, 25])
    done = join(*[xtc, trr][::order], verify=True)
    frames = [each["atoms"] for each in frames_of("run.mrec")]
    assert (steps(), done.dropped) == ([0, 10, 20, 25, 30, 40], 0)
    assert [each["vx"][0] if "vx" in each else None for each in frames] == [
        *(0, None, 200, 250, None, 400)
    ]
    found = [each["x"][0] if "x" in each else np.nan for each in frames]
    np.testing.assert_allclose(found, [12.3456, 12.35, 12.35, np.nan, 12.35, 12.3456], rtol=1e-6)


def test_a_restart_is_not_given_the_velocities_of_the_branch_that_it_replaces():
    parts = write_trr("a.trr", [0, 20], 1), write_xtc("b.xtc", [10, 20, 30], 2)
    with warns("different positions for the same time.*those of b.xtc"):
        join(*parts)
    assert marks() == [1, 2, 2, 2] and "vx" not in frames_of("run.mrec")[2]["atoms"]


def test_the_sample_run_is_summed_up_and_reads_with_the_joined_interval(command):
    copy_sample_run()
    parts = sorted(Path().glob("md.part*.[xt][tr][cr]"))
    said = command("convert", *parts, "run.mrec", "-t", "md.tpr", "--join", "time")
    assert "61 frames" in said and "dropped 11 frames" in said and "warning" not in said
    trajectory = MDAnalysis.Universe("run.mrec").trajectory
    np.testing.assert_allclose([ts.time for ts in trajectory], np.arange(61) * 0.04, rtol=1e-6)
    np.testing.assert_allclose([ts.dt for ts in trajectory], 0.04, rtol=1e-3)


@pytest.mark.parametrize(
    ("frames", "expected"),
    [("-1", [40]), ("1::2", [10, 30]), ("::-2", [40, 20, 0]), ("2:4", [20, 30])],
)
def test_a_range_counts_the_joined_frames(frames, expected):
    join(write_xtc("b.xtc", [20, 30, 40]), write_xtc("a.xtc", [0, 10, 20, 30]), frames=frames)
    assert steps() == expected


def test_a_gap_gets_a_warning_even_in_one_stream_of_two():
    with warns("gap from 0.02 ps, where a.xtc ends, to 0.06 ps, where c.xtc starts"):
        join(write_xtc("a.xtc", [0, 10]), write_xtc("c.xtc", [30, 40]))
    whole = write_xtc("all.xtc", range(0, 110, 10))
    with warns("gap from 0.04 ps, where a.trr ends"):
        join(whole, write_trr("a.trr", [0, 20]), write_trr("c.trr", [80, 100]))
    assert join("a.xtc", write_xtc("b.xtc", [20, 30])).frames == 4


def test_without_the_flag_a_clock_that_runs_backwards_names_it():
    parts = write_xtc("a.xtc", [0, 10, 20]), write_xtc("b.xtc", [10, 20, 30])
    with warns("a.xtc ends at time 0.04, and b.xtc starts at 0.02.*--join time"):
        assert mrec.convert(parts, "run.mrec").frames == 6
    with warns("run.mrec ends at time 0.06.*--join time"):
        mrec.convert("a.xtc", "run.mrec", append=True)
    assert mrec.convert(["a.xtc", write_xtc("c.xtc", [30])], "on.mrec").frames == 4
    sets = [write_record(name, [frame([[0, 0, 0]])] * 3) for name in ("x.mrec", "y.mrec")]
    assert mrec.convert(sets, "sets.mrec").frames == 6


def test_half_a_frame_is_excused_only_where_a_restart_takes_over(command):
    cut = Path(write_xtc("a.xtc", [0, 10, 20, 30], 1))
    cut.write_bytes(cut.read_bytes()[:-9])
    with warns("a.xtc is cut short after 0.04 ps, and b.xtc takes over"):
        join("a.xtc", write_xtc("b.xtc", [20, 30, 40], 2))
    assert marks() == [1, 1, 2, 2, 2]
    assert "-n :3" in command.fails("convert", "a.xtc", "out.mrec", "--join", "time")
    assert join("a.xtc", frames=":3").frames == 3


def test_parts_that_are_not_of_one_run_are_refused(command):
    write_xtc("a.xtc", [0, 10]), write_xtc("b.xtc", [20, 30], atoms=13)
    said = command.fails("convert", "a.xtc", "b.xtc", "out.mrec", "--join", "time")
    assert "b.xtc cannot be joined to a.xtc: it has 13 atoms, and not 12" in said
    for name, element, time in (("c.mrec", "C", 0.0), ("n.mrec", "N", 1.0)):
        write_record(name, [frame([[0, 0, 0]], time=time, element=[element])])
    said = command.fails("convert", "c.mrec", "n.mrec", "out.mrec", "--join", "time")
    assert "its atom 0 is N, and not C" in said


def test_inputs_without_a_clock_are_refused(command):
    said = command.fails("convert", "solvated.pdb", "solvated.pdb", "out.mrec", "--join", "time")
    assert "--join needs times or steps" in said
    sets = [write_record(name, [frame([[0, 0, 0]])] * 3) for name in ("x.mrec", "y.mrec")]
    assert "only number their frames" in command.fails("convert", *sets, "o.mrec", "--join", "time")


class TestAppending:
    @pytest.fixture(autouse=True)
    def first_part(self, here):
        mrec.convert(write_xtc("a.xtc", range(0, 60, 10), 1), "run.mrec")

    def test_the_overlapping_frames_of_the_record_give_way(self):
        done = join(write_xtc("b.xtc", [40, 50, 60], 2), append=True, verify=True)
        assert (steps(), marks()) == (list(range(0, 70, 10)), [1, 1, 1, 1, 2, 2, 2])
        assert (done.frames, done.dropped) == (3, 2)
        assert mrec.open("run.mrec").trajectory.steps.tolist() == steps()

    def test_the_frames_between_and_after_the_new_parts_stay(self):
        with warns("there is a gap"), warns("from 0.1 ps it goes on with its own"):
            parts = write_xtc("b.xtc", [10], 2), write_xtc("c.xtc", [30, 40], 3)
            assert join(*parts, append=True, verify=True).dropped == 3
        assert marks() == [1, 2, 1, 3, 3, 1]

    def test_only_the_span_that_is_taken_gives_way(self):
        with warns("goes on with its own"):
            join(write_xtc("b.xtc", range(10, 90, 10), 2), append=True, time="0.04:0.06")
        assert marks() == [1, 1, 2, 2, 1, 1]

    def test_a_record_of_one_frame_gives_way_too(self):
        mrec.convert("a.xtc", "run.mrec", frames=2, force=True)
        assert join(write_xtc("b.xtc", [20, 30], 2), append=True).dropped == 1
        assert (steps(), marks()) == ([20, 30], [2, 2])

    def test_another_stream_merges_into_the_record(self):
        join(write_trr("a.trr", [0, 40], 1.0002), append=True)
        assert marks() == [1.0002, 1, 1, 1, 1.0002, 1]
        assert ["vx" in each["atoms"] for each in frames_of("run.mrec")] == [1, 0, 0, 0, 1, 0]

    def test_a_sparse_stream_does_not_replace_the_frames_of_a_dense_one(self, command):
        join(write_trr("a.trr", [0], 1), append=True)
        late = write_trr("b.trr", [20, 40], 1)
        said = command.fails("convert", late, "run.mrec", "--append", "--join", "time")
        assert "would lose frames of another stream than those added, the first at 0.06" in said
        said = command.fails("convert", "run.mrec", late, "new.mrec", "--join", "time")
        assert "would lose frames of another stream than b.trr, the first at 0.06" in said
        both = [late, write_xtc("b.xtc", [20, 30, 40, 50], 1)]
        assert mrec.convert(["run.mrec", *both], "new.mrec", join="time").frames == 6
        join(*both, append=True)
        assert ["vx" in each["atoms"] for each in frames_of("run.mrec")] == [1, 0, 1, 0, 1, 0]

    def test_velocities_are_not_replaced_by_positions_alone(self, command):
        join(write_trr("a.trr", [0, 40], 1), append=True)
        late = write_xtc("b.xtc", [30, 40, 50, 60], 2)
        said = command.fails("convert", late, "run.mrec", "--append", "--join", "time")
        assert "would lose the vx, vy, vz of its frame at 0.08" in said and "truncate(3)" in said

    def test_the_frame_that_a_restart_repeats_keeps_its_velocities(self):
        join(write_trr("a.trr", [0, 40], 1), append=True)
        assert join(write_xtc("b.xtc", [40, 50, 60], 1), append=True, verify=True).dropped == 1
        assert ["vx" in each["atoms"] for each in frames_of("run.mrec")] == [1, 0, 0, 0, 1, 0, 0]

    def test_a_failure_after_the_cut_leaves_the_record_as_it_was(self, command):
        cells = [np.eye(3) * 50, np.eye(3) * 50, None]
        frames = [
            frame(np.ones((12, 3)), cell, time=0.06 + 0.02 * n) for n, cell in enumerate(cells)
        ]
        flags = "run.mrec", "--join", "time", "--append"
        said = command.fails("convert", write_record("b.mrec", frames), *flags, "--unwrap")
        assert "needs a periodic box" in said
        assert "13 atoms" in command.fails("convert", write_xtc("c.xtc", [20], atoms=13), *flags)
        assert marks() == [1] * 6
