"""DCD files, built here byte by byte or written by the programs themselves."""

import struct
from pathlib import Path

import MDAnalysis as mda
import numpy as np
import pytest
from engine_outputs import close, converted, rows
from MDAnalysisTests import datafiles as md

import molrec_bridge.mdanalysis as bridge

TWO_FEMTOSECONDS = 0.002 / 0.04888821
POSITIONS = np.arange(18.0).reshape(2, 3, 3)


def write_dcd(cell=None, version=24, order="<", marker="i", title=b"", fixed=False, **clock):
    def record(form, *values):
        content = struct.pack(order + form, *values)
        return struct.pack(order + marker, len(content)).join([b"", content, b""])

    first, stride, step = ({"first": 300, "stride": 100, "step": TWO_FEMTOSECONDS} | clock).values()
    control = [b"CORD", 2, first, stride, 0, 0, 0, 0, 0, int(fixed), step]
    if version:
        data = record("4s9if10i", *control, cell is not None, *[0] * 8, version)
    else:
        data = record("4s9id9i", *control, *[0] * 9)
    data += record("i80s", 1, title) + record("i", 3) + record("2i", 1, 3) * fixed
    for number, frame in enumerate(POSITIONS):
        data += record("6d", *cell) if cell else b""
        moving = frame[[0, 2]] if fixed and number else frame
        data += b"".join(record(f"{len(moving)}f", *axis) for axis in moving.T)
    Path("a.dcd").write_bytes(data)


@pytest.mark.parametrize("version", [0, 24])
@pytest.mark.parametrize("form", ["<i", ">i", "<q", ">q"])
def test_each_byte_order_and_marker(command, form, version):
    write_dcd(None, version, *form)
    frames = converted(command, "a.dcd").frames
    assert close([rows(frame) for frame in frames], POSITIONS)
    assert [frame.step for frame in frames] == [300, 400]
    assert close([frame.time for frame in frames], [0.6, 0.8])


@pytest.mark.parametrize(
    ("cell", "version", "vectors"),
    [
        ((10, 0.5, 10, 0, 0, 12), 24, [[10, 0, 0], [5, 75**0.5, 0], [0, 0, 12]]),
        ((10, 60, 10, 90, 90, 12), 24, [[10, 0, 0], [5, 75**0.5, 0], [0, 0, 12]]),
        ((10, 0.5, 10, 0, 0, 12), 36, [[10, 0.5, 0], [0.5, 10, 0], [0, 0, 12]]),
        ((30, 2, 31, 3, 4, 32), 36, [[30, 2, 3], [2, 31, 4], [3, 4, 32]]),
        ((30, -2, 31, 3, 4, 32), 24, [[30, -2, 3], [-2, 31, 4], [3, 4, 32]]),
        ((200, 90, 200, 90, 90, 200), 36, np.eye(3) * 200),
    ],
)
def test_cosines_degrees_and_matrices(command, cell, version, vectors):
    write_dcd(cell, version)
    assert close(converted(command, "a.dcd").frames[1].box.vectors.T, vectors)


@pytest.mark.parametrize(
    ("cell", "version"), [((10, 10, 12, 90, 90, 60), 21), ((10, 0.5, 10, 0, 0, 12), 35)]
)
def test_cpptrajs_cells_and_its_filler_clock(command, cell, version):
    write_dcd(cell, version, title=b"any title", first=1, stride=1, step=0.001 * 20.454828)
    frames, printed, _, _ = converted(command, "a.dcd")
    assert close(frames[1].box.vectors.T, [[10, 0, 0], [5, 75**0.5, 0], [0, 0, 12]])
    assert frames[1].time is None and "no clock" in printed
    write_dcd(cell, version, title=b"any title")
    assert close(converted(command, "a.dcd").frames[1].time, 0.8)


def test_charmm_water_does_not_overlap_its_images(command):
    (frame,), _, method, _ = converted(command, md.DCD_TRICLINIC, "-n", -1)
    oxygens, cell = rows(frame)[::3], frame.box.vectors
    shifts = np.array([n for n in np.ndindex(3, 3, 3) if n != (1, 1, 1)]) - 1
    images = (oxygens[:, None] + shifts @ cell.T).reshape(-1, 3)
    assert 2.4 < np.linalg.norm(oxygens[:, None] - images, axis=2).min() < 3
    assert method["engine"] == {"name": "CHARMM", "version": "36"}


def test_fixed_atoms_stay_where_the_first_frame_has_them(command):
    write_dcd(fixed=True)
    (frame,) = converted(command, "a.dcd", "-n", 1).frames
    assert close(rows(frame), [POSITIONS[1, 0], POSITIONS[0, 1], POSITIONS[1, 2]])


def test_clocks_that_are_not_charmms(command):
    write_dcd(title=b"Created by DCD plugin", first=0, stride=1, step=1)
    frames, printed, _, _ = converted(command, "a.dcd")
    assert frames[1].time is None and "no clock" in printed
    write_dcd(title=b"REMARK CORD DCD file created by CP2K", first=-1, stride=10, step=0.5)
    last = converted(command, "a.dcd").frames[1]
    assert (last.step, last.time) == (10, 0.005)
    write_dcd(title=b"REMARK VEL  DCD file created by CP2K")
    assert "no positions" in command.fails("convert", "a.dcd", "a.mrec")


def test_a_universe_is_as_mdanalysis_gives_it_but_for_the_step(command):
    converted(command, md.waterDCD, "-t", md.waterPSF)
    given = mda.Universe(md.waterPSF, md.waterDCD).trajectory
    for got, expected in zip(bridge.universe("out.mrec").trajectory, given, strict=True):
        assert got == expected and close([got.time, got.dt], [expected.time, expected.dt], 1e-12)
        assert got.data["step"] == 10 * (got.frame + 1)


def test_the_steps_that_openmm_reports(command):
    openmm, app = pytest.importorskip("openmm"), pytest.importorskip("openmm.app")
    topology, system = app.Topology(), openmm.System()
    topology.addAtom("Ar", app.element.argon, topology.addResidue("AR", topology.addChain()))
    system.addParticle(40)
    platform = openmm.Platform.getPlatformByName("Reference")
    simulation = app.Simulation(topology, system, openmm.VerletIntegrator(0.002), platform)
    simulation.context.setPositions([(0, 0, 0)])
    simulation.context.setVelocities([(0.1, 0, 0)])
    simulation.reporters.append(app.DCDReporter("a.dcd", 5))
    simulation.step(15)
    simulation.reporters.clear()
    frames, _, method, _ = converted(command, "a.dcd")
    assert [frame.step for frame in frames] == [5, 10, 15] and method["engine"]["name"] == "OpenMM"
    # At 1 Å/ps, the position is the time.
    assert close([frame.time for frame in frames], [frame["atoms"]["x"][0] for frame in frames])


def test_hoomd_has_steps_and_neither_times_nor_units(command):
    write_dcd(title=b"Created by HOOMD", first=300, stride=100, step=0)
    frames, _, _, units = converted(command, "a.dcd", "--units", "lj")
    assert (frames[1].step, frames[1].time, units["length"]) == (400, None, "lj")
