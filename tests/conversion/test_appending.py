"""Appending gives what one command over all the inputs gives."""

import ase.io
import numpy as np
import pytest
from MDAnalysisTests import datafiles
from numpy.testing import assert_allclose
from run_files import columns, frame, frames_of, vectors, write_record
from scipy.spatial.transform import Rotation

import molrec_bridge as mrec

pytestmark = [pytest.mark.usefixtures("here"), pytest.mark.filterwarnings("error::UserWarning")]

TILTED = np.array([[10.0, 0, 0], [4, 9, 0], [-3, 4, 8]])
BODY = np.array([[0.0, 0, 0], [1.2, 0, 0], [0, 1, 0], [0, 0, 0.8]])
ATOMS = {"name": list("BBBBII"), "element": ["B"] * 4 + ["I"] * 2}


def path_at(n):
    """A molecule that drifts and tumbles, and two ions that pass it."""
    body = BODY @ Rotation.from_rotvec([0.2 * n, 0.1 * n, 0]).as_matrix() + np.multiply(
        n, [2, 1, 0]
    )
    return np.vstack([body, [2 + n, 1 + n, 1 + 1.5 * n], [5, 5, 4 - 1.5 * n]])


def part(path, numbers):
    frames = []
    for n in numbers:
        wrapped = path_at(n) - np.floor(path_at(n) @ np.linalg.inv(TILTED)) @ TILTED
        bonds = [(0, 1), (0, 2), (0, 3)]
        frames.append(frame(wrapped, TILTED, bonds, step=10 * n, time=n, **ATOMS))
    return write_record(path, frames)


def assert_as_one_command(parts, **flags):
    paths = [part(f"part{at}.mrec", numbers) for at, numbers in enumerate(parts)]
    mrec.convert(paths, "one.mrec", **flags)
    for path in paths:
        mrec.convert(path, "run.mrec", append=True, **flags)
    appended, expected = frames_of("run.mrec"), frames_of("one.mrec")
    assert [each.step for each in appended] == [each.step for each in expected]
    for ours, theirs in zip(appended, expected, strict=True):
        assert_allclose(vectors(ours), vectors(theirs), atol=1e-9)
        assert_allclose(ours.box.vectors, theirs.box.vectors, atol=1e-9)
        assert_allclose(ours.box.origin, theirs.box.origin, atol=1e-9)
    return appended


FLAGS = [
    {"unwrap": True},
    {"unwrap": True, "whole": True, "center": "name B"},
    {"unwrap": True, "whole": True, "fit": "name B"},
    {"unwrap": True, "whole": True, "select": "index 2:4"},
    {"whole": True, "fit": "name B", "select": "name I"},
    {"wrap": True, "center": "name B", "fit": "name B", "frames": "::3"},
    {"select": "name I and around 3 name B"},
]


@pytest.mark.parametrize("flags", [*FLAGS, {"unwrap": True, "frames": "::4"}], ids=str)
def test_parts_end_to_end(flags):
    assert_as_one_command([range(7), range(7, 8), range(8, 14)], **flags)


@pytest.mark.parametrize("flags", FLAGS, ids=str)
def test_restarts_that_overlap(flags):
    assert_as_one_command([range(8), range(5, 11), range(10, 14)], join="time", **flags)


def test_a_stride_goes_on_through_text_files():
    for name, numbers in ("a.xyz", range(5)), ("b.xyz", range(5, 12)):
        ase.io.write(name, [ase.Atoms("Ar", [[n, 0, 0]]) for n in numbers])
        mrec.convert(name, "run.mrec", frames="::3", append=True)
    assert [vectors(each)[0, 0] for each in frames_of("run.mrec")] == [0, 3, 6, 9]


@pytest.mark.parametrize("span", ["2:", "1::2", "3:9"])
def test_a_range_that_may_count_over_the_run_is_refused(command, span):
    command("convert", part("a.mrec", range(5)), "run.mrec", "-n", span, "--append")
    before = [each.step for each in frames_of("run.mrec")]
    added = part("b.mrec", range(5, 10))
    assert "was begun with -n" in command.fails(
        "convert", added, "run.mrec", "-n", span, "--append"
    )
    assert [each.step for each in frames_of("run.mrec")] == before


@pytest.mark.parametrize(
    ("first", "later", "steps"),
    [("-1", "-1", [2, 5, 8]), (":1", ":1", [0, 3, 6]), (None, "2:", [0, 1, 2, 5, 8])],
)
def test_other_ranges_count_the_new_inputs(first, later, steps):
    for start, span in (0, first), (3, later), (6, later):
        added = part(f"{start}.mrec", range(start, start + 3))
        mrec.convert(added, "run.mrec", frames=span, append=True)
    assert [each.step // 10 for each in frames_of("run.mrec")] == steps


def test_the_paths_are_the_true_ones():
    found = assert_as_one_command([range(7), range(7, 14)], unwrap=True, frames="::4")
    assert_allclose(
        [vectors(each) - vectors(found[0]) for each in found],
        [path_at(n) - path_at(0) for n in range(0, 14, 4)],
        atol=1e-9,
    )


def test_a_frame_that_a_restart_replaces_goes_even_if_the_new_one_is_not_kept():
    def marked(path, numbers, has_velocities):
        moving = [columns("vx vy vz", [[1.0, 0, 0]]) if has_velocities(n) else {} for n in numbers]
        frames = [
            frame([[0, 0, 0]], step=n, time=n, **v) for n, v in zip(numbers, moving, strict=True)
        ]
        return write_record(path, frames)

    flags = {"join": "time", "having": "velocities", "append": True}
    mrec.convert(marked("a.mrec", range(6), lambda n: True), "run.mrec", **flags)
    mrec.convert(marked("b.mrec", range(2, 7), lambda n: n == 4), "run.mrec", **flags)
    assert [each.step for each in frames_of("run.mrec")] == [0, 1, 4]


@pytest.mark.parametrize("flags", [{}, {"whole": True, "center": "name B"}], ids=str)
def test_repeats_of_earlier_frames_are_dropped(flags):
    with pytest.warns(mrec.AssumptionWarning, match="end to end"):
        assert len(assert_as_one_command([range(4), [2, 3], [3, 4]], unique=True, **flags)) == 5


def test_a_record_that_remembers_nothing_is_fitted_to_its_first_frame():
    flags = {"whole": True, "fit": "name B"}
    mrec.convert([part("a.mrec", range(4)), part("b.mrec", range(4, 7))], "one.mrec", **flags)
    mrec.convert("one.mrec", "run.mrec", frames=":4")
    mrec.convert("b.mrec", "run.mrec", append=True, **flags)
    assert_allclose(vectors(frames_of("run.mrec")[6]), vectors(frames_of("one.mrec")[6]), atol=1e-9)


@pytest.mark.parametrize(
    ("flags", "numbers", "cause"),
    [
        (["--unwrap"], range(4), "some of its frames would come after new ones"),
        (["--whole", "--fit", "name B"], range(4), "the new frames come before its first"),
        (["--unwrap", "-n", "::5"], range(8, 14), "it has no frame near the first new one"),
    ],
)
def test_what_cannot_follow_on_is_refused(command, flags, numbers, cause):
    command("convert", part("a.mrec", range(5, 10)), "run.mrec", *flags)
    added = part("b.mrec", numbers)
    assert cause in command.fails(
        "convert", added, "run.mrec", "--join", "time", "--append", *flags
    )


@pytest.mark.parametrize("charge", [-0.3, -0.4])
def test_a_record_keeps_its_system_if_the_topology_only_numbers_it_otherwise(charge):
    """As release 0.2.0 stored a PSF file: ids from 0, and charges that were float32."""
    flags = {"topology": datafiles.PSF, "frames": ":2"}
    mrec.convert(datafiles.DCD, "run.mrec", **flags)
    with mrec.open("run.mrec", "a") as record:
        system = record.system.copy()
        atoms = system["atoms"]
        atoms["id"] = atoms["id"] - 1
        atoms["charge"] = np.float32([charge, *atoms["charge"][1:]]).astype(float)
        system["bonds"] = {name: values[::-1] for name, values in system["bonds"].items()}
        record.system = system
    flags["frames"] = "2:4"
    done = mrec.convert(datafiles.DCD, "run.mrec", append=True, verify=True, **flags)
    last = frames_of("run.mrec")[3]["atoms"]
    assert (done.layout, last["id"][0]) == (("packed", 0) if charge == -0.3 else ("ragged", 1))
    assert last["charge"][0] == pytest.approx(-0.3)
