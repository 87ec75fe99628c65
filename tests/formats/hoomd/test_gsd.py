"""GSD files, written here with the gsd package."""

import MDAnalysis as mda
import numpy as np
import pytest
from engine_outputs import close, converted, rows
from MDAnalysisTests import datafiles as md
from run_files import frame as frame_of
from run_files import write_record
from scipy.spatial.distance import pdist

import molrec_bridge as mrec
import molrec_bridge.mdanalysis as bridge

hoomd = pytest.importorskip("gsd.hoomd")


def snapshot(step, typeid, box=(10, 20, 30, 0.5, 0.1, -0.2), **particles):
    frame = hoomd.Frame()
    frame.configuration.step, frame.configuration.box = step, box
    frame.particles.N, frame.particles.types, frame.particles.typeid = (
        len(typeid),
        ["A", "B"],
        typeid,
    )
    frame.particles.position = [[n + 1, 0.5, 0] for n in range(len(typeid))]
    vars(frame.particles).update(particles)
    return frame


def write(*frames):
    with hoomd.open("a.gsd", "w") as file:
        file.extend(frames)


def test_everything_may_change_between_frames(command):
    last = snapshot(20, [1, 0, 1], velocity=[[1, 2, 3]] * 3, image=[[0, -1, 2]] * 3, mass=[1, 2, 3])
    last.bonds.N, last.bonds.types, last.bonds.typeid = 2, ["stiff", "soft"], [1, 0]
    last.bonds.group = [[0, 1], [1, 2]]
    write(snapshot(0, [0, 0]), snapshot(10, [0, 1]), last)
    frames = converted(command, "a.gsd").frames
    assert ["".join(frame["atoms"]["type"]) for frame in frames] == ["AA", "AB", "BAB"]
    assert [(frame.step, frame.time) for frame in frames] == [(0, None), (10, None), (20, None)]
    frame = frames[2]
    assert close(frame.box.vectors.T, [[10, 0, 0], [10, 20, 0], [3, -6, 30]])
    assert close(frame.box.origin, [-11.5, -7, -15])
    assert close(rows(frame, "v")[2], [1, 2, 3]) and rows(frame, "i")[2].tolist() == [0, -1, 2]
    assert frame["atoms"]["mass"].tolist() == [1, 2, 3]
    assert frame["bonds"]["type"].tolist() == ["soft", "stiff"]
    assert frame["bonds"]["atomj"].tolist() == [1, 2]


@pytest.mark.parametrize("height", [0, 1])
def test_two_dimensions(command, height):
    frame = snapshot(0, [0], (10, 20, height, 0.5, 0, 0))
    frame.configuration.dimensions = 2
    write(frame)
    (frame,) = converted(command, "a.gsd").frames
    assert frame.box.boundary.tolist() == [True, True, False] and "vx" not in frame["atoms"]
    assert close(frame.box.vectors.T[:2], [[10, 0, 0], [10, 20, 0]])


def test_units_are_the_users_to_give(command):
    write(snapshot(0, [0]))
    _, printed, _, units = converted(command, "a.gsd")
    assert "without units" in printed and not units
    for flag, length in (("lj", "lj"), ("length=nm", "nm")):
        frames, printed, _, units = converted(command, "a.gsd", "--units", flag)
        assert (units["length"], rows(frames[0])[0, 0]) == (length, 1)
        assert "without units" not in printed
    assert "energy" not in units


@pytest.mark.parametrize("units", [[], ["--units", "lj"], ["--units", "metal"]])
def test_a_file_comes_back_as_it_was(command, units):
    given = snapshot(7, [1, 0], velocity=[[1, 2, 3]] * 2, image=[[0, -1, 2]] * 2, mass=[1, 2])
    given.particles.diameter = [2, 3]
    given.bonds.N, given.bonds.types, given.bonds.group = 1, ["stiff"], [[0, 1]]
    write(given)
    stated = converted(command, "a.gsd", *units).units
    command("convert", "out.mrec", "b.gsd", "--verify")
    with hoomd.open("b.gsd") as file:
        found = file[0]
    for name in ("position", "velocity", "image", "mass", "typeid", "diameter"):
        assert close(getattr(found.particles, name), getattr(given.particles, name)), name
    assert close(found.configuration.box, given.configuration.box)
    assert (found.configuration.step, found.bonds.types) == (7, ["stiff"])
    assert converted(command, "b.gsd").units == stated


@pytest.mark.filterwarnings("default::molrec_bridge.LossWarning")
@pytest.mark.parametrize("cell", [None, [[0, 9, 1], [8, 0, 0], [1, 2, 7]], np.diag([9, 8, 0])])
def test_any_cell_is_written_with_its_atoms_inside(command, cell):
    positions = np.array([[1, 2, 3], [-14, 2, 3.5], [1, 30, -9]])
    box = cell if cell is None else mrec.Box(np.transpose(cell), [1, 1, 1], np.any(cell, axis=1))
    write_record("a.mrec", [frame_of(positions, box, [[0, 2]], element=["O", "H", "H"])])
    command("convert", "a.mrec", "a.gsd", "--verify")
    with hoomd.open("a.gsd") as file:
        found = file[0]
    x, y, z, xy, xz, yz = found.configuration.box
    edges, particles = np.array([[x, 0, 0], [xy * y, y, 0], [xz * z, yz * z, z]]), found.particles
    assert np.abs(particles.position @ np.linalg.inv(edges)).max() <= 0.5
    assert close(pdist(particles.position + particles.image @ edges), pdist(positions), 1e-4)
    assert [particles.types[n] for n in particles.typeid] == ["O", "H", "H"]
    assert found.bonds.group.tolist() == [[0, 2]]


def test_logged_values(command):
    frames = [snapshot(step, [0, 1]) for step in (5, 10)]
    for number, frame in enumerate(frames):
        frame.log["md/energy"] = [-1.5 * (number + 1)]
        frame.log["particles/md/energies"] = np.array([number, 7.0])
    write(*frames)
    assert converted(command, "a.gsd").frames[1]["atoms"]["log_md_energies"].tolist() == [1, 7]
    with mrec.open("out.mrec") as record:
        energy = record.observables["md_energy"]
        assert (energy.values.tolist(), energy.steps.tolist()) == ([-1.5, -3], [5, 10])


def test_a_universe_has_what_mdanalysis_gives(command):
    method = converted(command, md.GSD_bonds).method
    got, given = bridge.universe("out.mrec"), mda.Universe(md.GSD_bonds)
    for name in [
        "names",
        "types",
        "ids",
        "masses",
        "charges",
        "radii",
        "resids",
        "resnames",
        "segids",
        "positions",
    ]:
        assert np.array_equal(getattr(got.atoms, name), getattr(given.atoms, name)), name
    for name in ("bonds", "angles", "dihedrals"):
        assert np.array_equal(getattr(got, name).indices, getattr(given, name).indices)
    assert method["engine"]["name"] == "HOOMD-blue"
