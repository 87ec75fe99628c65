"""What belongs to a frame goes with it through any edit, and through ASE."""

import copy
import pickle

import ase.io
import MDAnalysis as mda
import numpy as np
import pytest
import zarr
from ase import Atoms
from ase.build import bulk
from ase.calculators.emt import EMT
from ase.calculators.lj import LennardJones
from ase.calculators.singlepoint import SinglePointCalculator
from ase.md.verlet import VelocityVerlet

import molrec_bridge as mrec
import molrec_bridge.mdanalysis
from molrec_bridge.ase import Trajectory, to_frame

pytestmark = pytest.mark.filterwarnings("error::molrec_bridge.LossWarning")


@pytest.fixture(params=["ase", "other"])
def run(request, tmp_path):
    """Frame n has the energy n, the step 10 n and the time n / 2, and its observables are n."""
    path = tmp_path / "run.mrec"
    if request.param == "ase":
        ase.io.write(path, [], sync=False)
    with mrec.open(path, "a", sync=False) as record:
        for n in range(6):
            atoms = Atoms("H", [[n, 0, 0]])
            atoms.calc = SinglePointCalculator(atoms, energy=float(n))
            frame = to_frame(atoms)
            if request.param == "other":
                del frame.meta["ase_fields"]
            frame.step, frame.time = 10 * n, n / 2
            record.trajectory.append(frame)
        n, halves = np.arange(6), np.arange(12) / 2
        record.observables["rows"] = mrec.Observable(n, "", time_dependent=True)
        record.observables["timed"] = mrec.Observable(n, "", times=n / 2)
        record.observables["sparse"] = mrec.Observable(n[::2], "", steps=10 * n[::2])
        record.observables["fine"] = mrec.Observable(halves, "", times=halves / 2)
    return path


def assert_order(path, order):
    with mrec.open(path) as record:
        frames, series = list(record.trajectory), dict(record.observables)
    assert [(f["atoms"]["x"][0], f.step, f.time) for f in frames] == [
        (n, 10 * n, n / 2) for n in order
    ]
    assert series["rows"].values.tolist() == series["timed"].values.tolist() == order
    assert (2 * series["timed"].times).tolist() == order
    even = [n for n in order if n % 2 == 0]
    assert series["sparse"].values.tolist() == (series["sparse"].steps / 10).tolist() == even
    last = 5.5 if max(order) == 5 else max(order)
    assert series["fine"].values.tolist() == np.arange(min(order), last + 0.1, 0.5).tolist()


@pytest.mark.parametrize("order", [[3, 4, 5], [0, 4, 2, 3, 1, 5], [4, 1, 1, 2]])
def test_steps_times_and_observables_go_with_their_frames(run, order):
    with Trajectory(run, "r+", sync=False) as frames:
        frames[:] = frames[order]
    assert_order(run, order)


@pytest.mark.parametrize(
    "twin", [lambda a: a.copy(), copy.deepcopy, lambda a: pickle.loads(pickle.dumps(a))]
)
def test_they_go_with_copies_too(run, twin):
    with Trajectory(run, "r+", sync=False) as frames:
        frames[0], frames[5] = twin(frames[5]), twin(frames[0])
        del frames[2]
    assert_order(run, [5, 1, 3, 4, 0])


def test_they_go_with_a_choice_of_a_frames_atoms(run):
    with Trajectory(run, "r+", sync=False) as frames:
        chosen = [atoms[atoms.symbols == "H"] for atoms in frames[::-1]]
        for atoms in chosen:
            atoms.positions[0, 1], atoms.info = 1, {}
        frames[:] = chosen
    assert_order(run, [5, 4, 3, 2, 1, 0])


@pytest.mark.parametrize(
    ("order", "rows"),
    [([1, 2, 3, 4, 5, 6], [1, 2, 3, 4, 5]), ([5, 6, 0], [5, np.nan, 0]), ([6], [])],
)
def test_rows_follow_their_frames_after_more_were_appended(run, order, rows):
    with pytest.warns(mrec.LossWarning, match="no longer have a value for each: rows"):
        ase.io.write(run, Atoms("H", [[6, 0, 0]]), append=True, sync=False)
    with Trajectory(run, "r+", sync=False) as frames:
        frames[:] = frames[order]
    np.testing.assert_array_equal(mrec.open(run).observables["rows"].values, rows)


def test_they_go_with_frames_from_another_reader(run):
    chosen = list(Trajectory(run).where("energy>1"))[::-1]
    with Trajectory(run, "r+", sync=False) as frames:
        frames[:] = chosen
    assert_order(run, [5, 4, 3, 2])


def test_a_changed_copy_keeps_them_and_a_stranger_gets_none(run):
    with Trajectory(run, "r+", sync=False) as frames:
        with pytest.raises(mrec.InputError, match="no value for them: rows"):
            frames[:] = [Atoms("H", [[9, 9, 9]])]
        moved = [atoms.copy() for atoms in frames[::-1]]
        for atoms in moved:
            atoms.positions[0, 1] = 1
        frames[:] = moved
    assert_order(run, [5, 4, 3, 2, 1, 0])


def test_a_series_follows_a_new_time(run):
    with Trajectory(run, "r+", sync=False) as frames:
        atoms = frames[5]
        atoms.info |= {"time": 7.0, "time_unit": "ps"}
        frames[5] = atoms
    with mrec.open(run) as record:
        assert record.trajectory.times[-1] == record.observables["timed"].times[-1] == 7


@pytest.mark.filterwarnings("ignore::molrec_bridge.AssumptionWarning")
def test_what_atoms_cannot_hold_stays(tmp_path):
    path = tmp_path / "run.mrec"
    universe = mda.Universe.empty(2, trajectory=True, velocities=True)
    universe.add_TopologyAttr("names", ["OW", "MW"])
    universe.add_TopologyAttr("masses", [16.0, 0.0])
    universe.load_new(np.ones((3, 2, 3), "f4"), velocities=np.full((3, 2, 3), 5.1, "f4"))
    molrec_bridge.mdanalysis.save(universe, path)
    before = list(mrec.open(path).trajectory)
    with Trajectory(path, "r+", strict=True) as frames:
        tagged, faster = frames[1:]
        tagged.info["weight"] = 2.0
        faster.set_momenta(2 * faster.get_momenta())
        frames[1:] = tagged, faster
        tagged.set_masses([17, 0])
        with pytest.raises(mrec.InputError, match="'mass' is the same in every frame"):
            frames[1] = tagged
    _, tagged, faster = mrec.open(path).trajectory
    assert tagged.meta.pop("weight") == 2 and tagged == before[1]
    assert faster["atoms"]["vx"] == pytest.approx([10.2, 5.1])


def test_results_hold_after_wrapping_and_after_no_other_move(tmp_path):
    atoms = bulk("Cu") * (2, 1, 1)
    atoms.pbc[2] = False
    atoms.rattle(0.1)
    atoms.positions += [[7, -9, 3], [7, -9, 3]]
    atoms.calc = EMT()
    atoms.get_forces()
    ase.io.write(tmp_path / "a.mrec", [atoms] * 3)
    wrapped, across, nudged = ase.io.read(tmp_path / "a.mrec", ":")
    wrapped.wrap()
    across.positions[0] += across.cell[2]
    nudged.positions[0, 0] += 1e-9
    ase.io.write(tmp_path / "a.mrec", [wrapped, across, nudged])
    wrapped, across, nudged = ase.io.read(tmp_path / "a.mrec", ":")
    assert np.abs(wrapped.positions - atoms.positions).max() > 1
    assert wrapped.get_potential_energy() == pytest.approx(EMT().get_potential_energy(wrapped))
    np.testing.assert_allclose(wrapped.get_forces(), EMT().get_forces(wrapped), atol=1e-10)
    assert across.calc.results == nudged.calc.results == {}


def test_a_dipole_does_not_hold_after_wrapping(tmp_path):
    atoms = Atoms("NaCl", [[-1, 0, 0], [1, 0, 0]], cell=[5, 5, 5], pbc=True)
    atoms.calc = SinglePointCalculator(atoms, energy=1.0, dipole=[-2, 0, 0])
    atoms.wrap()
    with pytest.warns(mrec.LossWarning, match="dipole"):
        ase.io.write(tmp_path / "a.mrec", atoms)
    assert ase.io.read(tmp_path / "a.mrec").calc.results == {"energy": 1}


@pytest.mark.filterwarnings("ignore::molrec_bridge.AssumptionWarning")
def test_reduced_units_come_back_from_ase_as_they_were(here):
    columns = {"element": ["Ar"] * 2, "mass": [2.0, 2], "x": [0, 1.1], "vx": [0.25, -0.25]}
    columns |= dict.fromkeys(["y", "z", "vy", "vz"], np.zeros(2))
    with mrec.open("lj.mrec", "w", units="lj") as record:
        record.trajectory.append(mrec.Frame({"atoms": columns}, step=4, time=0.5))
    atoms = ase.io.read("lj.mrec")
    ase.io.write("written.mrec", [atoms.copy()])
    ase.io.write("written.mrec", atoms, append=True)
    with Trajectory("live.mrec", "w") as out:
        out.write(atoms)
        out.write(atoms)
        with pytest.raises(mrec.InputError, match="reduced"):
            out.write(Atoms("H"))
    for path in "written.mrec", "live.mrec":
        assert zarr.open_group(path, mode="r")["meta"].attrs["units"]["length"] == "lj"
        frame = mrec.open(path).trajectory[1]
        assert (*frame["atoms"]["vx"], frame.time) == pytest.approx([0.25, -0.25, 0.5])
        assert ase.io.read(path).get_momenta()[0, 0] == 0.5
    assert to_frame(atoms).units["energy"] == "lj"

    ase.io.write("real.mrec", Atoms("H"))
    with pytest.raises(mrec.InputError, match="lj"):
        ase.io.write("real.mrec", atoms, append=True)

    atoms.calc = LennardJones()
    dynamics = VelocityVerlet(atoms, 0.005)
    with Trajectory("md.mrec", "w", dynamics=dynamics) as out:
        dynamics.attach(out.write)
        dynamics.run(2)
    assert mrec.open("md.mrec").trajectory.times == pytest.approx([0, 0.005, 0.01])
