"""Choosing frames by time and content, and moving atoms, against numbers worked out by hand."""

import itertools
import os

import MDAnalysis
import numpy as np
import pytest
from numpy.testing import assert_allclose
from run_files import columns, frame, frames_of, vectors, write_record, write_trr, write_xtc

import molrec_bridge as mrec

pytestmark = [
    pytest.mark.usefixtures("here"),
    pytest.mark.filterwarnings("error::molrec_bridge.AssumptionWarning"),
    pytest.mark.filterwarnings("ignore:.*has coordinates but no topology"),
]

TILTED = np.array([[10.0, 0, 0], [4, 9, 0], [-3, 4, 8]])
#: A quarter turn about z, which takes x to y.
TURN = np.array([[0.0, -1, 0], [1, 0, 0], [0, 0, 1]])
CORNER = np.array([[1.0, 1, 1], [3, 1, 1], [1, 2, 1], [1, 1, 4]])


def converted(source, **keywords):
    if not isinstance(source, str):
        source = write_record("in.mrec", source)
    mrec.convert(source, "out.mrec", force=True, **keywords)
    return frames_of("out.mrec")


def chain(count):
    return list(itertools.pairwise(range(count)))


@pytest.mark.parametrize(
    ("span", "steps"),
    [
        ("0.1ps:0.3ps", [50, 100, 150]),
        ("100:300fs", [50, 100, 150]),
        (" 0.0003 NS :", [150, 200]),
        (":0.1", [0, 50]),
        ("0.3ps", [150]),
        ((0.3, None), [150, 200]),
    ],
)
def test_a_span_includes_its_ends_though_float32_misses_them(span, steps):
    assert float(np.float32(0.3)) > 0.3
    run = write_xtc("a.xtc", range(0, 250, 50))
    assert [each.step for each in converted(run, time=span)] == steps


def test_a_span_is_converted_to_the_unit_of_each_input():
    frames = [frame([[0, 0, 0]], time=time) for time in (0.0, 1000.0, 2000.0, 3000.0)]
    write_record("fs.mrec", frames, "real"), write_record("lj.mrec", frames, "lj")
    assert [each.time for each in converted("fs.mrec", time="1:2", frames=":4")] == [1000, 2000]
    assert [each.time for each in converted("lj.mrec", time="2000:")] == [2000, 3000]
    with pytest.raises(mrec.InputError, match="reduced units"):
        converted("lj.mrec", time="2ps:")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--time 5ns:6ns", "picks none of the frames, which go from 0 to 0.02 ps"),
        ("--time 2:1", "ends before it starts"),
        ("--time 1nm:2nm", "'nm' is not fs, ps"),
        ("--time 1:2:3", "takes a span"),
        ("--timestep 0fs", "more than zero"),
        ("--having velocity", "did you mean 'velocities'"),
        ("--having forces", "none of the 2 frames has forces"),
        ("--whole", "needs bonds"),
        ("--center index_99", "cannot select"),
        ("--unwrap --wrap", "would undo"),
        ("--reference a.xtc", "structure for --fit"),
        ("--unwrap -n ::-1", "cannot go backwards"),
    ],
)
def test_a_step_that_cannot_work_says_why(command, flags, message):
    run = write_xtc("a.xtc", [0, 10])
    assert message in command.fails("convert", run, "out.mrec", *flags.split())


def test_a_missing_box_clock_or_match_is_an_error_that_keeps_the_output(command):
    write_record("in.mrec", [frame(CORNER, None, chain(4), name=list("ABCD"))])
    write_record("out.mrec", [frame(CORNER)])

    def failure(*flags):
        return command.fails("convert", "in.mrec", "out.mrec", "--force", *flags)

    assert "--whole needs a periodic box" in failure("--whole")
    assert "--center needs a box" in failure("--center", "all")
    assert "--time needs times" in failure("--time", "1:2")
    assert "'name Z' matches no atoms" in failure("--fit", "name Z")
    assert "'name Z' matches no atoms" in failure("--select", "name Z")
    assert "three atoms that are not in a line" in failure("--fit", "name A B")


def test_having_keeps_the_frames_with_all_that_is_named():
    run = write_trr("a.trr", [0, 10, 20], without_positions=[10])
    assert [each.step for each in converted(run, having="Positions, velocities")] == [0, 20]


def test_times_are_made_from_steps_before_a_span_is_taken():
    run = write_xtc("a.xtc", range(0, 500, 100), timestep=1)
    assert_allclose(
        [each.time for each in converted(run, timestep="4fs", time="0.8:")], [0.8, 1.2, 1.6]
    )
    assert MDAnalysis.Universe("out.mrec", to_guess=()).trajectory.dt == pytest.approx(0.4)


def test_a_molecule_longer_than_a_tilted_box_is_made_whole():
    straight = [1, 1, 1] + np.arange(40)[:, None] * [0.9, -0.7, 0.5]
    order = np.random.default_rng(0).permutation(40)
    order = np.roll(order, -order.argmin())
    place = np.argsort(order)
    bonds = [(place[a], place[b]) for a, b in chain(40)]
    images = np.floor(straight[order] @ np.linalg.inv(TILTED))
    wrapped = straight[order] - images @ TILTED
    flags = columns("ix iy iz", images.astype(np.int32))
    [whole] = converted([frame(wrapped, TILTED, bonds, **flags)], whole=True, verify=True)
    assert_allclose(vectors(whole), straight[order], atol=1e-12)
    assert_allclose(
        vectors(whole) + vectors(whole, "ix iy iz") @ TILTED, straight[order], atol=1e-12
    )
    assert mrec.open("out.mrec").meta["processing"] == [{"whole": True}]


def test_many_branched_molecules_are_made_whole_at_once():
    rng = np.random.default_rng(1)
    positions, bonds = rng.uniform(0, 8, (300, 3)), []
    for atom in range(1, 300):
        if rng.random() < 0.9:
            parent = rng.integers(max(0, atom - 20), atom)
            positions[atom] = positions[parent] + rng.uniform(-1.5, 1.5, 3)
            bonds.append((atom, parent))
    images = rng.integers(-3, 4, (300, 3))
    images[np.setdiff1d(np.arange(300), np.array(bonds)[:, 0])] = 0
    [whole] = converted([frame(positions + images @ TILTED, TILTED, bonds)], whole=True)
    assert_allclose(vectors(whole), positions, atol=1e-12)


def test_the_nearest_image_is_found_where_rounding_fractions_misses_it():
    # The vector (10, 1.5, 0) is 0.13 a + 0.3 b, so rounding would leave it as it is.
    sheared = np.array([[10.0, 0, 0], [29, 5, 0], [0, 0, 10]])
    for cell in (sheared, sheared[::-1]):  # the second is left-handed
        [whole] = converted([frame([[0, 0, 0], [10, 1.5, 0]], cell, chain(2))], whole=True)
        assert_allclose(vectors(whole)[1], [0, 1.5, 0], atol=1e-12)


def test_no_atom_is_moved_along_an_open_axis():
    slab = mrec.Box(np.eye(3) * 10, boundary=[True, True, False])
    [whole] = converted([frame([[1, 1, 1], [9, 1, 9]], slab, chain(2))], whole=True)
    assert vectors(whole).tolist() == [[1, 1, 1], [-1, 1, 9]]


def test_molecules_are_mended_before_the_atoms_that_link_them_are_left_out():
    broken = frame([[7, 0, 0], [1, 0, 0], [5, 0, 0]], bonds=chain(3), name=list("ABA"))
    [whole] = converted([broken], whole=True, select="name A")
    assert whole["atoms"]["x"].tolist() == [7, 15]


def test_a_molecule_bonded_to_its_own_image_is_announced():
    ring = frame([[1, 0, 0], [4, 0, 0], [8, 0, 0]], bonds=[(0, 1), (1, 2), (2, 0)])
    with pytest.warns(mrec.AssumptionWarning, match="bonded to its own image"):
        converted([ring], whole=True)


def test_a_virtual_site_stays_with_its_residue():
    atoms = {"mass": [16.0, 1, 0, 40], "res_index": [0, 0, 0, 1]}
    water = frame([[9.9, 0, 0], [0.8, 0, 0], [0.1, 0, 0], [0.2, 0, 0]], bonds=chain(2), **atoms)
    assert_allclose(converted([water], whole=True)[0]["atoms"]["x"], [9.9, 10.8, 10.1, 0.2])


def test_a_group_is_centred_by_its_extremes_in_a_box_with_an_origin():
    box = mrec.Box(TILTED.T, origin=[-1, 0, 2])
    [centred] = converted([frame(CORNER, box)], center="index 0 1 2")
    # The middle of the box is (4.5, 6.5, 6), and that of the three atoms (2, 1.5, 1).
    assert_allclose(vectors(centred), CORNER + np.array([2.5, 5, 5]))
    assert centred.box == box


def test_the_molecules_of_a_group_are_mended_before_it_is_centred_and_no_others():
    broken = frame([[1, 5, 5], [9, 5, 5]] * 2, bonds=[(0, 1), (2, 3)])
    assert converted([broken], center="index 0 1")[0]["atoms"]["x"].tolist() == [6, 4, 6, 14]
    ring = frame([[1, 0, 0], [4, 0, 0], [8, 0, 0]], bonds=[(0, 1), (1, 2), (2, 0)])
    assert converted([ring], center="all")[0]["atoms"]["x"].tolist() == [1.5, 4.5, 8.5]


def turned_frames(**atoms):
    def state(rotation, shift):
        along_x = np.tile(rotation[:, 0], (4, 1))
        stress = rotation @ np.diag([1.0, 2, 3]) @ rotation.T
        meta = {"stress": stress.ravel()[[0, 4, 8, 5, 2, 1]], "dipole": rotation[:, 1].copy()}
        directed = columns("vx vy vz", along_x) | columns("fx fy fz", 2 * along_x)
        directed |= columns("mux muy muz", 3 * along_x) | {"magmoms": 4 * along_x}
        directed |= {"stresses": np.tile(stress, (4, 1, 1))}
        box = mrec.Box(rotation @ TILTED.T, origin=shift)
        return frame(CORNER @ rotation.T + shift, box, meta=meta, **directed, **atoms)

    return [state(np.eye(3), np.zeros(3)), state(TURN, np.array([5.0, 6, 7]))]


def test_a_fit_turns_all_that_has_a_direction():
    first, second = converted(turned_frames(), fit="index 0 1 2", verify=True)
    assert vectors(first).tolist() == CORNER.tolist()
    for name, values in first["atoms"].items():
        assert_allclose(second["atoms"][name], values, atol=1e-12, err_msg=name)
    assert_allclose(second.meta["stress"], [1, 2, 3, 0, 0, 0], atol=1e-12)
    assert_allclose(second.meta["dipole"], [0, 1, 0], atol=1e-12)
    assert_allclose(second.box.vectors.T, TILTED, atol=1e-12)
    assert_allclose(second.box.origin, 0, atol=1e-12)


def test_a_fit_says_what_it_does_not_know_how_to_turn():
    with pytest.warns(mrec.LossWarning, match="does not turn 'colour'"):
        _, second = converted(turned_frames(colour=np.eye(4)[:, :3]), fit="all")
    assert second["atoms"]["colour"].tolist() == np.eye(4)[:, :3].tolist()


def test_a_fit_weighs_by_mass_and_never_mirrors():
    masses = np.array([1.0, 1, 1, 13])
    mirrored = CORNER * [1, 1, -1]
    _, second = converted([frame(p, mass=masses) for p in (CORNER, mirrored)], fit="all")
    fitted = vectors(second)
    assert_allclose(masses @ fitted, masses @ CORNER)
    assert np.linalg.det(fitted[1:] - fitted[0]) == pytest.approx(-6)


def test_a_fit_refuses_a_frame_of_velocities_alone(command):
    frames = [frame(CORNER), mrec.Frame({"atoms": columns("vx vy vz", CORNER)})]
    said = command.fails("convert", write_record("in.mrec", frames), "out.mrec", "--fit", "all")
    assert "--having positions" in said


def test_image_flags_unwrap_even_where_frames_are_far_apart():
    flags = columns("ix iy iz", np.array([[2, -1, 1]], np.int32))
    [unwrapped] = converted([frame([[1, 2, 3]], TILTED, **flags)], unwrap=True)
    assert vectors(unwrapped).tolist() == [[14, -3, 11]]
    assert vectors(unwrapped, "ix iy iz").tolist() == [[0, 0, 0]]


def test_jumps_are_counted_over_the_frames_that_a_range_leaves_out():
    path = [1, 1, 1] + np.arange(13)[:, None] * [2.0, 1.5, -1.0]
    wrapped = path - np.floor(path @ np.linalg.inv(TILTED)) @ TILTED
    found = converted([frame([p], TILTED) for p in wrapped], unwrap=True, frames="4::4")
    assert_allclose([vectors(each)[0] for each in found], path[4::4], atol=1e-12)


def test_unwrapping_follows_a_cell_that_changes_or_is_swapped():
    cells = [[10, 0, 0], [5, 10, 0], [0, 0, 10]], [[10, 0, 0], [-5, 10, 0], [0, 0, 10]]
    frames = [
        frame([[6, 9, 0]], cells[0]),
        frame([[1, 1, 0]], cells[0]),
        frame([[1, 2, 0]], cells[1]),
    ]
    frames.append(frame([[1.1, 2.2, 0]], np.multiply(cells[1], 1.1)))
    found = [vectors(each)[0, :2] for each in converted(frames, unwrap=True)]
    assert_allclose(found, [[6, 9], [6, 11], [6, 12], [6.6, 13.2]])


def test_unwrapping_frames_that_are_too_far_apart_is_announced():
    with pytest.warns(mrec.AssumptionWarning, match="nearly half the box"):
        converted([frame([[0, 0, 0]]), frame([[4.6, 0, 0]])], unwrap=True)


def test_the_last_frame_for_a_restart_has_positions_and_is_whole(command):
    run = write_trr("a.trr", range(0, 50, 10), without_positions=[30])
    with open(run, "r+b") as killed:
        killed.truncate(os.path.getsize(run) - 100)
    write_xtc("a.xtc", [0, 5, 20, 35, 40])
    for inputs in [run], ["a.xtc", run, "--join", "time"]:
        command("convert", *inputs, "out.mrec", "-f", "--having", "velocities", "-n", "-1")
        [last] = frames_of("out.mrec")
        assert (last.step, last["atoms"]["vx"][0]) == (20, 200)


@pytest.mark.parametrize(
    ("keywords", "steps"),
    [({"frames": "-2:"}, [4, 8]), ({"frames": -2}, [4]), ({"frames": -1, "time": ":7"}, [4])],
)
def test_negative_numbers_count_the_frames_that_have_it(keywords, steps):
    moving = columns("vx vy vz", CORNER)
    frames = [frame(CORNER, step=n, time=n, **{} if n % 4 else moving) for n in range(11)]
    assert [each.step for each in converted(frames, having="velocities", **keywords)] == steps


def test_molecules_are_wrapped_into_the_compact_cell_by_their_centres_of_mass():
    rng = np.random.default_rng(2)
    heavy = rng.uniform(-30, 30, (60, 3))
    pairs = np.stack([heavy, heavy + rng.uniform(-1, 1, heavy.shape)], axis=1).reshape(-1, 3)
    broken = pairs + rng.integers(-1, 2, pairs.shape) @ TILTED
    bonds, box = np.arange(120).reshape(-1, 2), mrec.Box(TILTED.T, origin=[-1, 0, 2])
    [wrapped] = converted([frame(broken, box, bonds, mass=[3.0, 1] * 60)], wrap=True, verify=True)
    lattice = np.array(list(itertools.product(range(-8, 9), repeat=3))) @ TILTED
    offsets = [0.75, 0.25] @ pairs.reshape(-1, 2, 3) - [4.5, 6.5, 6]
    nearest = np.linalg.norm(offsets[:, None] + lattice, axis=2).argmin(axis=1)
    assert_allclose(vectors(wrapped), pairs + lattice[nearest].repeat(2, axis=0), atol=1e-12)


def test_a_complex_that_a_wall_has_parted_is_centred_as_one():
    places = [[0.5, 5, 5], [1.5, 5, 5], [8.5, 5, 5], [9.5, 5, 5], [4, 5, 5]]
    parted = frame(places, bonds=[(0, 1), (2, 3)], name=list("AAAAW"))
    [wrapped] = converted([parted], center="name A", wrap=True)
    assert wrapped["atoms"]["x"].tolist() == [5.5, 6.5, 3.5, 4.5, 9]


def test_lone_atoms_are_wrapped_without_bonds_and_residues_are_not():
    places = [[-1, 5, 5], [12, 5, 5]]
    [metal] = converted([frame(places, element=["Cu"] * 2)], wrap=True)
    assert metal["atoms"]["x"].tolist() == [9, 2]
    with pytest.raises(mrec.InputError, match="--wrap needs bonds"):
        converted([frame(places, res_id=[1, 1], res_name=["SOL"] * 2)], wrap=True)


def test_a_reference_may_have_other_atoms_and_other_units():
    frames = [frame(CORNER @ TURN.T + 3, name=list("ABCD"))] * 2
    other = frame(np.vstack([[9, 9, 9], CORNER[:3]]) / 10, name=list("XABC"))
    write_record("ref.mrec", [other], {"length": "nm"})
    for fitted in converted(frames, fit="name A B C", reference="ref.mrec"):
        assert_allclose(vectors(fitted), CORNER, atol=1e-12)
    with pytest.raises(mrec.InputError, match="its atom 0 is X, and not A"):
        converted(frames, fit="index 0 1 2", reference="ref.mrec")
    with pytest.raises(mrec.InputError, match="3 atoms in ref.mrec, and 4 in"):
        converted(frames, fit="name A B C D", reference="ref.mrec")


def test_a_broken_reference_is_mended_as_the_frames_are():
    broken = np.add(CORNER, [[0, 0, 0], [10, 0, 0], [0, 0, 0], [0, -10, 0]])
    write_record("ref.mrec", [frame(broken)])
    frames = [frame(CORNER @ TURN.T, bonds=chain(4))] * 2
    fitted = converted(frames, fit="all", reference="ref.mrec")[1]
    assert_allclose(vectors(fitted), CORNER, atol=1e-12)
