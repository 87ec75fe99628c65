"""A fit turns everything that has a direction, and no file gets a cell that is not true."""

import ase.io
import MDAnalysis
import numpy as np
import pytest
from ase import Atoms, constraints
from numpy.testing import assert_allclose
from run_files import columns, frame, frames_of, vectors, write_record

import molrec_bridge as mrec
import molrec_bridge.mdanalysis

pytestmark = [
    pytest.mark.usefixtures("here"),
    pytest.mark.filterwarnings("error::molrec_bridge.AssumptionWarning"),
    pytest.mark.filterwarnings("error::molrec_bridge.LossWarning"),
]

#: A quarter turn about z, which takes x to y. The fit undoes it, and so takes y to x.
TURN = np.array([[0.0, -1, 0], [1, 0, 0], [0, 0, 1]])
CORNER = np.array([[1.0, 1, 1], [3, 1, 1], [1, 2, 1], [1, 1, 4]])
TURNED = CORNER @ TURN.T + [5, 0, 0]
CELL = np.diag([6.0, 7, 8])


def fitted_atoms(**keywords):
    ase.io.write(
        "a.mrec", [Atoms("C4", p, cell=CELL, pbc=True, **keywords) for p in (CORNER, TURNED)]
    )
    mrec.convert("a.mrec", "b.mrec", fit="all", verify=True)
    return ase.io.read("b.mrec")


def pair(**observables):
    frames = [
        frame(p, CELL, step=10 * n, time=n, element=["C"] * 4)
        for n, p in enumerate([CORNER, TURNED])
    ]
    return write_record("a.mrec", frames, **observables)


@pytest.mark.parametrize(
    "constraint",
    [
        constraints.FixedLine([0, 1], [1, 2, 0]),
        constraints.FixedPlane(1, [0, 1, 1]),
        constraints.FixCartesian(2, [True, False, False]),
        constraints.FixCartesian(2, [False, True, True]),
        constraints.FixScaled(2, [True, False, False]),
        constraints.FixedMode(np.arange(12.0).reshape(4, 3)),
        constraints.Hookean(0, (9.0, 1.0, 1.0), k=1, rt=2),
        constraints.Hookean(1, (1.0, 1.0, 0.0, -2.0), k=1),
        constraints.Hookean(0, 3, k=1, rt=2),
    ],
    ids=lambda each: type(each).__name__,
)
def test_a_constraint_does_to_turned_forces_what_it_did_before(constraint):
    both = [constraints.FixAtoms([3]), constraint]
    before = np.random.default_rng(0).normal(size=(4, 3))
    after, fitted = before @ TURN, fitted_atoms(constraint=both)
    for atoms, forces in (ase.io.read("a.mrec"), before), (fitted, after):
        for each in atoms.constraints:
            each.adjust_forces(atoms, forces)
    assert_allclose(after, before @ TURN, atol=1e-12)


def test_centring_takes_the_end_of_a_spring_along():
    spring = constraints.Hookean(0, (1.0, 1.0, 2.0), k=1, rt=2)
    ase.io.write("a.mrec", Atoms("C4", CORNER, cell=CELL, pbc=True, constraint=spring))
    mrec.convert("a.mrec", "b.mrec", center="all")
    centred = ase.io.read("b.mrec")
    assert_allclose(centred.constraints[0].origin - centred.positions[0], [0, 0, 1])


def test_vectors_are_turned_in_whatever_form_ase_had_them():
    info = {"dipole": np.array([0, 1, 0]), "field": (0, 2, 0), "com": [4.0, 1, 1]}
    info |= {"Pxx": 1.0, "Pyy": 2.0, "Pzz": 3.0, "Pxy": 4.0, "Pxz": 5.0, "Pyz": 6.0}
    info |= {"Lx": 6.0, "Ly": 7.0, "Lz": 8.0}
    expected = {"dipole": [1, 0, 0], "field": [2, 0, 0], "com": [1, 1, 1], "Lx": 6}
    expected |= {"Pxx": 2, "Pyy": 1, "Pzz": 3, "Pxy": -4, "Pxz": 6, "Pyz": -5}
    found = fitted_atoms(info=info).info
    for name, value in expected.items():
        assert_allclose(found[name], value, atol=1e-12, err_msg=name)
    assert found["dipole"].dtype == float and isinstance(found["field"], tuple)


def test_an_orientation_and_a_vector_of_the_system_are_turned():
    about_z = np.tile([0.5**0.5, 0, 0, 0.5**0.5], (4, 1))
    with mrec.open("a.mrec", "w", units="metal") as record:
        record.system = mrec.Frame({"atoms": columns("mux muy muz", np.tile([0.0, 1, 0], (4, 1)))})
        for places in CORNER, TURNED:
            record.trajectory.append(frame(places, **columns("quatw quati quatj quatk", about_z)))
    mrec.convert("a.mrec", "b.mrec", fit="all")
    fitted = frames_of("b.mrec")[1]
    assert_allclose(abs(vectors(fitted, "quatw quati quatj quatk")[0]), [1, 0, 0, 0], atol=1e-12)
    assert_allclose(vectors(fitted, "mux muy muz")[0], [1, 0, 0], atol=1e-12)


def test_observables_are_turned_as_their_frames_are():
    along_y = np.tile([0.0, 1, 0], (2, 1))
    pair(
        dipole=mrec.Observable(along_y, "", time_dependent=True),
        j=mrec.Observable(along_y, "the heat flux", steps=[0, 10]),
        com=mrec.Observable([CORNER[0] / 10, TURNED[0] / 10], "", unit="nm", times=[0, 1]),
        energy=mrec.Observable([1.0, 2], "", time_dependent=True),
    )
    mrec.convert("a.mrec", "b.mrec", fit="all", verify=True)
    found = {name: each.values for name, each in mrec.open("b.mrec").observables.items()}
    assert found.keys() == {"dipole", "j", "com", "energy"}
    assert_allclose([found["dipole"], found["j"]], [[[0, 1, 0], [1, 0, 0]]] * 2, atol=1e-12)
    assert_allclose(found["com"], np.full((2, 3), 0.1))


def test_what_no_frame_can_turn_is_kept_under_a_name_that_says_so():
    def series(value):
        return mrec.Observable(np.full(3, value), "", times=[0, 0.5, 1])

    pressures = {f"Pres-{a}{b}": series(float(a == b == "Y")) for a in "XYZ" for b in "XYZ"}
    boxes = {f"Box-{axis}": series(float(axis == "Y")) for axis in "XYZ"}
    pair(**pressures, **boxes, mean_force=mrec.Observable([0.0, 1, 0], ""))
    with pytest.warns(mrec.AssumptionWarning, match="only the samples that have a frame"):
        mrec.convert("a.mrec", "b.mrec", fit="all")
    found = mrec.open("b.mrec").observables
    assert found["Pres-XX"].times.tolist() == [0, 1]
    assert_allclose(found["Pres-XX"].values, [0, 1], atol=1e-12)
    assert found["Pres-YY (unfitted)"].values.tolist() == found["Box-Y"].values.tolist() == [1] * 3
    assert "mean_force" not in found and found["mean_force (unfitted)"].values.tolist() == [0, 1, 0]


def test_mdanalysis_gets_no_false_box_and_gives_the_true_one_back():
    mrec.convert(pair(), "b.mrec", fit="all")
    with pytest.warns(mrec.AssumptionWarning, match="fitted"):
        universe = molrec_bridge.mdanalysis.universe("b.mrec")
    assert [ts.dimensions for ts in universe.trajectory] == [None, None]
    assert_allclose(universe.trajectory[1].positions, CORNER, atol=1e-5)
    molrec_bridge.mdanalysis.save(universe, "c.mrec")
    assert_allclose(frames_of("c.mrec")[1].box.vectors.T, CELL @ TURN, atol=1e-12)


@pytest.mark.parametrize("suffix", ["xtc", "trr", "dcd", "nc", "pdb"])
def test_a_format_without_a_turned_cell_gets_none(command, suffix):
    assert "has no box" in command("convert", pair(), f"b.{suffix}", "--fit", "all", "--verify")
    for ts in MDAnalysis.Universe(f"b.{suffix}", to_guess=()).trajectory:
        assert ts.dimensions is None or not ts.dimensions[:3].any()
        assert_allclose(ts.positions, CORNER, atol=1e-3)


def test_a_frame_that_is_not_fitted_is_turned_to_suit_the_format(command):
    name = "netcdftrajectory"
    primitive = Atoms("C4", CORNER, cell=[[0, 3, 3], [3, 0, 3], [3, 3, 0]], pbc=True)
    ase.io.write("a.mrec", primitive)
    command("convert", "a.mrec", "b", "--output-format", name, "--engine", "ase")
    found = ase.io.read("b", format=name)
    assert_allclose(*(each.get_all_distances(mic=True) for each in (found, primitive)), atol=1e-5)


def test_extended_xyz_holds_the_turned_cell(command):
    assert "warning" not in command("convert", pair(), "b.xyz", "--fit", "all")
    assert_allclose(ase.io.read("b.xyz").cell, CELL @ TURN, atol=1e-12)


def test_every_quantity_with_a_unit_follows_a_change_of_units():
    ones = np.ones((4, 3))
    atoms = columns("xu yu zu", ones) | columns("mux muy muz", ones)
    meta = {"dipole": np.ones(3), "virial": np.ones(9), "pressure_tensor": np.ones(9)}
    labels = {"length": "nm", "energy": "meV", "pressure": "kbar"}
    write_record("nm.mrec", [frame(CORNER, meta=meta, **atoms)], {"preset": "metal", **labels})
    write_record("run.mrec", [frame(CORNER, meta=meta, **atoms)])
    mrec.convert("nm.mrec", "run.mrec", append=True)
    added = frames_of("run.mrec")[1]
    assert_allclose(vectors(added, "xu mux"), 10)
    assert_allclose([added.meta[name][0] for name in meta], [10, 1e-3, 1e3])
