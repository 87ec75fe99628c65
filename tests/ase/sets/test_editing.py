"""`Trajectory(path, "r+")`."""

import gc
import os
import pickle
import random
import signal
import subprocess
import sys
import tracemalloc
from pathlib import Path

import ase.io
import MDAnalysis as mda
import numpy as np
import pytest
import zarr
from ase import Atoms, units
from ase.build import bulk, molecule
from ase.calculators.emt import EMT
from ase.calculators.singlepoint import SinglePointCalculator
from ase.constraints import FixAtoms
from ase.md.verlet import VelocityVerlet
from comparing import assert_identical, assert_same_images, assert_same_topology
from generators import water

import molrec_bridge as mrec
import molrec_bridge.mdanalysis  # registers the format
from molrec_bridge.ase import Trajectory

pytestmark = pytest.mark.filterwarnings("ignore:Numcodecs codecs")

KJ_PER_MOL = 96.48533212  # in one eV


@pytest.fixture
def path(tmp_path):
    return tmp_path / "set.mrec"


def structure(rng, formula):
    atoms = Atoms(formula, cell=rng.uniform(4, 6, 3), pbc=True)
    atoms.positions = rng.uniform(0, 4, (len(atoms), 3))
    atoms.set_momenta(rng.normal(size=(len(atoms), 3)))
    atoms.info = {"kind": formula, "weight": float(rng.random())}
    forces = rng.normal(size=(len(atoms), 3))
    atoms.calc = SinglePointCalculator(atoms, energy=rng.normal(), forces=forces)
    return atoms


def write_set(path, formulas=("Cu2", "CuO3", "H5", "Cu2"), **options):
    rng = np.random.default_rng(0)
    ase.io.write(path, [structure(rng, formula) for formula in formulas], **options)
    return ase.io.read(path, ":")


def files_in(folder):
    found = (file for file in Path(folder).rglob("*") if file.is_file())
    return {file: (file.read_bytes(), file.stat().st_mtime_ns) for file in found}


def stored_frames(path):
    with mrec.open(path) as record:
        return list(record.trajectory)


def codecs_of_forces(path):
    array = zarr.open_group(path, mode="r")["trajectory/atoms/fx"]
    return [type(codec) for codec in (array.serializer, *array.compressors)]


def contents(atoms):
    """All of an `Atoms`, whatever the order of its dicts."""
    results = atoms.calc.results if atoms.calc else {}
    results = {name: np.asarray(value) for name, value in results.items()}
    parts = [dict(sorted(part.items())) for part in (atoms.arrays, atoms.info, results)]
    return [*parts, atoms.cell.array, atoms.pbc]


def edit_both(choose, rng, formulas, frames, model):
    def any_slice():
        ends = [choose.choice([None, *range(-7, 7)]) for _ in range(2)]
        return slice(*ends, choose.choice([None, 1, 2, -1, -3]))

    kind = choose.choice(["put", "put", "delete", "cut", "splice", "energy", "forces", "info", "q"])
    if kind in ("put", "delete") and model:
        index = choose.randrange(-len(model), len(model))
        if kind == "put":
            frames[index] = model[index] = structure(rng, choose.choice(formulas))
        else:
            del frames[index], model[index]
    elif kind == "cut" and len(model) > 6:
        index = any_slice()
        del frames[index], model[index]
    elif kind == "splice":
        index = any_slice()
        count = choose.randrange(4) if index.step in (None, 1) else len(model[index])
        frames[index] = model[index] = [
            structure(rng, choose.choice(formulas)) for _ in range(count)
        ]
    elif kind in ("energy", "forces", "info", "q"):
        name = "weight" if kind == "info" else kind
        values = [
            rng.normal(size={"forces": (len(atoms), 3), "q": len(atoms)}.get(kind))
            for atoms in model
        ]
        frames.set(name, values)
        for atoms, value in zip(model, values, strict=True):
            {"info": atoms.info, "q": atoms.arrays}.get(kind, atoms.calc.results)[name] = value


@pytest.mark.parametrize("seed", range(9))
def test_edits_apply_in_order_as_on_a_list(path, seed):
    choose, rng = random.Random(seed), np.random.default_rng(seed)
    # Frames that share their atoms are stored in another way than those that do not.
    stored = [["Cu4"], ["Cu4", "Ag4"], ["Cu4", "H2", "O5"]][seed % 3]
    formulas = stored if seed < 3 else ["Cu4", "Au4", "N2"]
    model = write_set(path, [choose.choice(stored) for _ in range(12)], sync=False)
    with Trajectory(path, "r+", sync=False) as frames:
        for _ in range(10):
            edit_both(choose, rng, formulas, frames, model)
            assert len(frames) == len(model)
            assert_identical(list(map(contents, frames)), list(map(contents, model)))
        assert_identical(list(map(contents, frames[::-2])), list(map(contents, model[::-2])))
    assert_identical(list(map(contents, Trajectory(path))), list(map(contents, model)))
    assert mrec.validate(path).errors == []


def test_a_first_frame_does_not_lend_its_atoms_to_the_others(path):
    images = write_set(path, ["Cu2", "Ag2", "Au2"])
    with Trajectory(path, "r+") as frames:
        frames[0] = images[0] = molecule("H2")
    assert_same_images(ase.io.read(path, ":"), images)


def test_new_results_are_where_other_programs_look(path):
    images = write_set(path)
    forces = [np.full((len(atoms), 3), [n, 1, 2], np.float32) for n, atoms in enumerate(images)]
    with Trajectory(path, "r+") as frames:
        frames.set("energy", range(4))
        frames.set("forces", forces)
        frames.set("stress", np.arange(24).reshape(4, 6))
        forces[0][:] = 99  # they were copied
    last = ase.io.read(path)
    assert (last.get_potential_energy(), last.get_forces().tolist()) == (3, [[3, 1, 2]] * 2)
    assert last.get_stress().tolist() == [18, 19, 20, 21, 22, 23]
    plain = zarr.open_group(path, mode="r")["trajectory"]
    assert plain["meta/pe"][:].tolist() == [0, 1, 2, 3]
    assert plain["atoms/fx"][:].tolist() == [0] * 2 + [1] * 4 + [2] * 5 + [3] * 2


def test_a_label_replaces_only_that_of_its_own_place(path):
    atoms = molecule("H2")
    atoms.info = {"energy": 7.0, "q": "kept"}
    atoms.arrays["w"] = np.ones(2)
    atoms.calc = SinglePointCalculator(atoms)
    atoms.calc.results["energy"] = 1  # an integer is stored twice, to give it back exactly
    ase.io.write(path, [atoms, atoms])
    with Trajectory(path, "r+") as frames:
        frames.set("energy", [2.5, 3.5])
        frames.set("q", [[1, 2], [3, 4]])
        frames.set("w", ["a", {"b": np.arange(2)}])
    last = ase.io.read(path)
    assert_identical(last.info, {"energy": 7.0, "q": "kept", "w": {"b": np.arange(2)}})
    assert last.get_potential_energy() == 3.5
    assert (last.arrays["q"].tolist(), last.arrays["w"].tolist()) == ([3, 4], [1, 1])


@pytest.mark.parametrize(
    ("name", "values", "message"),
    [
        ("energy", [1.0], "1 values for 2 frames"),
        ("energy", 1.0, "a value for each of the 2 frames"),
        ("split", "ab", "a value for each of the 2 frames"),
        ("energy", [1.0, None], "frame 1 needs real numbers"),
        ("energy", np.ones((2, 3)), r"frame 0 needs one number, and was given the shape \(3,\)"),
        ("energy", np.ma.masked_invalid([1, np.nan]), "frame 1 is masked"),
        ("forces", [np.ones((3, 3)), np.ones((2, 3))], r"frame 1 needs \(3, 3\)"),
        ("stress", np.ones((2, 5)), r"needs \(6,\) or \(3, 3\)"),
        ("q", np.ones((2, 3)), "per_atom=True or per_atom=False"),
        ("q", np.ones((2, 4)), "frame 0 has 3 atoms"),
        ("q", [np.ones(3), np.ones((3, 2))], r"\(\) in frame 0, and \(2,\) in frame 1"),
        ("q", [1, object()], "object"),
        ("positions", np.ones((2, 3, 3)), r"frames\[i\] = atoms"),
    ],
)
def test_a_wrong_label_is_refused_at_the_call(path, name, values, message):
    write_set(path, ["H2O", "CO2"])
    before = files_in(path)
    with Trajectory(path, "r+") as frames, pytest.raises(mrec.InputError, match=message):
        frames.set(name, values)
    assert files_in(path) == before


def test_the_caller_settles_an_ambiguous_shape(path):
    write_set(path, ["H2O", "CO2"])
    with Trajectory(path, "r+") as frames:
        frames.set("q", np.ones((2, 3)), per_atom=True)
        frames.set("field", np.ones((2, 3)), per_atom=False)
        frames.set("virial", np.ones((2, 6)))
    last = ase.io.read(path)
    assert "q" in last.arrays and {"field", "virial"} <= last.info.keys()


def test_wrong_indices_change_nothing(path):
    images = write_set(path)
    with Trajectory(path, "r+") as frames:
        for index in (4, -5, [0, 4]):
            with pytest.raises(IndexError):
                del frames[index]
        with pytest.raises(ValueError, match="takes 2 frames, not 1"):
            frames[::2] = images[:1]
        with pytest.raises(mrec.InputError, match=r"expected ase\.Atoms"):
            frames[:2] = [images[3], "water"]
        del frames[np.array([True, False, True, False])]
    assert_same_images(ase.io.read(path, ":"), images[1::2])


@pytest.mark.parametrize(
    "options",
    [
        {"compression": "pcodec"},
        {"coordinates": "xyz"},
        {"precision": {"positions": 1e-3, "velocities": 0.07, "forces": 1e-2}},
    ],
)
@pytest.mark.parametrize("formulas", [["Cu9"] * 4, ["Cu9", "H2", "O7", "N2"]])
def test_what_is_not_edited_keeps_its_bits(path, options, formulas):
    images, before = write_set(path, formulas, **options), stored_frames(path)
    codecs = codecs_of_forces(path)
    with Trajectory(path, "r+") as frames:
        del frames[0]
        frames.set("fold", [1, 2, 3])
    after = stored_frames(path)
    assert [frame["atoms"] for frame in after] == [frame["atoms"] for frame in before[1:]]
    for fold, atoms in enumerate(images):
        atoms.info["fold"] = fold
    assert_same_images(ase.io.read(path, ":"), images[1:])
    assert codecs_of_forces(path) == codecs


def test_a_run_keeps_its_clock_sections_and_observables(path):
    atoms = bulk("Cu", cubic=True)
    atoms.rattle(0.1)
    atoms.calc, atoms.constraints = EMT(), [FixAtoms([0])]
    dynamics = VelocityVerlet(atoms, 2 * units.fs)
    with Trajectory(path, "w", dynamics=dynamics) as trajectory:
        dynamics.attach(trajectory.write, 2)
        dynamics.run(8)
    with mrec.open(path, "a") as record:
        record["notes"] = {"kept": True}
        record.observables["rmsd"] = mrec.Observable(np.arange(5.0), "", time_dependent=True)
        record.observables["rdf"] = mrec.Observable(np.arange(5.0), "")
        record.observables["T"] = mrec.Observable(np.arange(5.0), "", steps=range(5))
        method = dict(record.method)
    before = stored_frames(path)
    with Trajectory(path, "r+") as frames:
        del frames[1], frames[-1]
        frames[0] = frames[0]
        frames[2] = frames[2]
        with pytest.raises(mrec.InputError, match="no value for them: rmsd"):
            frames[1:1] = [atoms]
    assert stored_frames(path) == [before[0], before[2], before[3]]
    record = mrec.open(path)
    assert (record["notes"], record.method) == ({"kept": True}, method)
    values = {name: each.values.tolist() for name, each in record.observables.items()}
    assert values == {"rmsd": [0, 2, 3], "rdf": [0, 1, 2, 3, 4], "T": [0, 1, 2, 3, 4]}


@pytest.fixture
def from_mdanalysis(command, here):
    command("convert", "solvated.xtc", "run.mrec", "-t", "solvated.pdb")
    return here / "run.mrec"


def test_labels_take_the_units_of_a_record_from_mdanalysis(from_mdanalysis):
    path = from_mdanalysis
    before, topology = stored_frames(path), mda.Universe(path, in_memory=True)
    with Trajectory(path, "r+") as frames:
        del frames[:2]
        frames.set("energy", [2.0] * 8)
        frames.set("ke", [1.0] * 8)
        frames.set("forces", np.ones((8, 79, 3)))
        frames.set("q", np.ones((8, 79)))
        frames.set("descriptor", np.ones((8, 2, 5)), per_atom=False)
        with pytest.raises(mrec.InputError, match="would not come back"):
            frames.set("mass", np.ones((8, 79)))
        inside = frames[-1]
    universe = mda.Universe(path)
    assert_same_topology(universe, topology)
    np.testing.assert_allclose(universe.atoms.forces, KJ_PER_MOL, rtol=1e-6)
    for old, new in zip(before[2:], stored_frames(path), strict=True):
        added = [new.meta.pop(name) for name in ("pe", "ke", "descriptor")]
        assert added[:2] == pytest.approx([2 * KJ_PER_MOL, KJ_PER_MOL])
        for name in ("fx", "fy", "fz", "q"):
            del new["atoms"][name]
        assert new == old
    last = ase.io.read(path)
    assert_identical(contents(last), contents(inside))
    assert (last.get_potential_energy(), last.info["ke"]) == pytest.approx((2, 1))
    assert last.info["descriptor"].shape == (2, 5)


@pytest.mark.parametrize("index", [0, 4])
def test_a_frame_of_a_record_from_mdanalysis_can_be_moved(from_mdanalysis, index):
    path = from_mdanalysis
    before, topology = stored_frames(path), mda.Universe(path, in_memory=True)
    with Trajectory(path, "r+") as frames:
        atoms = frames[index]
        atoms.positions += 1
        atoms.info["strain"] = np.eye(3)
        frames[index] = atoms
    after = stored_frames(path)
    moved, old = after.pop(index), before.pop(index)
    assert after == before
    assert (moved.step, moved.time, moved.meta["dt"]) == (old.step, old.time, old.meta["dt"])
    assert_identical(ase.io.read(path, index).info["strain"], np.eye(3))
    universe = mda.Universe(path)
    assert_same_topology(universe, topology)
    np.testing.assert_allclose(universe.trajectory[index].positions, atoms.positions, atol=1e-5)


def test_a_column_keeps_its_own_unit(path):
    with mrec.open(path, "w", units="metal") as record:
        for number in range(2):
            frame = water(number)
            frame["atoms"].update(dict.fromkeys(("fx", "fy", "fz"), np.zeros(3)))
            frame["atoms"].units = dict.fromkeys(("fx", "fy", "fz"), "eV/nm")
            record.trajectory.append(frame)
    with Trajectory(path, "r+") as frames:
        frames.set("forces", np.ones((2, 3, 3)))
    assert stored_frames(path)[1]["atoms"]["fx"] == pytest.approx([10] * 3)
    np.testing.assert_allclose(ase.io.read(path).get_forces(), 1)


@pytest.mark.filterwarnings("ignore:.* has changed since")
def test_one_structure_stays_one_structure(path):
    ase.io.write(path, structure(np.random.default_rng(0), "CuO"), precision=1e-3)
    before = mrec.open(path).frame
    zarr.open_group(path)["frame/atoms/x"].attrs["remark"] = "mine"
    with Trajectory(path, "r+") as frames:
        frames.set("energy", [4.0])
    record = mrec.open(path)
    assert "trajectory" not in record
    assert (record.frame["atoms"], record.frame.meta["pe"]) == (before["atoms"], 4)
    attributes = zarr.open_group(path)["frame/atoms/x"].attrs
    assert (attributes["remark"], attributes["precision"]) == ("mine", 1e-3)
    for images in ([molecule("CH4")], [molecule("H2"), molecule("N2")], []):
        for atoms in images:
            atoms.positions = 0
        with Trajectory(path, "r+") as frames:
            frames[:] = images
        assert list(Trajectory(path)) == images


def test_one_structure_from_mdanalysis_keeps_its_topology(command):
    command("convert", "solvated.pdb", "one.mrec")
    before = mda.Universe("one.mrec", in_memory=True)
    with Trajectory("one.mrec", "r+") as frames:
        frames.set("energy", [1.0])
    after = mda.Universe("one.mrec")
    assert_same_topology(after, before)
    assert_identical(after.atoms.positions, before.atoms.positions)
    assert mrec.open("one.mrec").frame.meta["pe"] == pytest.approx(KJ_PER_MOL)


def test_a_damaged_frame_can_be_deleted(path):
    images = write_set(path, ["Cu9000"] * 3)
    shard = next((path / "trajectory/atoms/x").glob("c.*"))
    data = bytearray(shard.read_bytes())
    data[data.index(images[1].positions[:, 0].tobytes()[:64])] ^= 1
    shard.write_bytes(data)
    assert mrec.validate(path).errors
    with Trajectory(path, "r+") as frames:
        del frames[1]
    assert_same_images(ase.io.read(path, ":"), images[::2])


def test_without_edits_or_after_an_error_no_file_changes(path):
    write_set(path)
    before = files_in(path.parent)
    with Trajectory(path, "r+") as frames:
        frames[0].positions += 1
        del frames[2:2]
    with pytest.raises(KeyError), Trajectory(path, "r+") as frames:
        del frames[0]
        raise KeyError
    with pytest.raises(mrec.InputError, match="closed"):
        del frames[0]
    frames = Trajectory(path, "r+")
    del frames[0]
    with pytest.warns(mrec.LossWarning, match="not saved"):
        del frames
        gc.collect()
    assert files_in(path.parent) == before


def test_a_zip_is_refused_on_opening(tmp_path):
    write_set(tmp_path / "set.mrec.zip")
    with pytest.raises(mrec.InputError, match="is a zip, which cannot be changed"):
        Trajectory(tmp_path / "set.mrec.zip", "r+")


def test_a_record_that_is_not_there_is_not_created(path):
    with pytest.raises(mrec.RecordNotFoundError):
        Trajectory(path, "r+")
    assert os.listdir(path.parent) == []


_KILLED = """
import os, signal, sys
from molrec_bridge.ase import Trajectory
from molrec_bridge.record.writer import frames

setattr(frames, "swap_in", lambda *_: os.kill(os.getpid(), signal.SIGKILL))
with Trajectory(sys.argv[1], "r+") as frames:
    del frames[0]
"""


@pytest.mark.slow
def test_a_kill_during_the_rewrite_leaves_the_record(path):
    images = write_set(path)
    assert subprocess.run([sys.executable, "-c", _KILLED, path]).returncode == -signal.SIGKILL
    assert_same_images(ase.io.read(path, ":"), images)
    with Trajectory(path, "r+") as frames:
        del frames[1]
    assert len(Trajectory(path)) == 3
    assert os.listdir(path.parent) == [path.name]


@pytest.mark.slow
def test_memory_does_not_grow_with_the_untouched_frames(tmp_path):
    def peak(length):
        path = tmp_path / f"{length}.mrec"
        ase.io.write(path, [Atoms("H10000")] * length, sync=False)
        tracemalloc.start()
        with Trajectory(path, "r+", sync=False) as frames:
            del frames[0]
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    # The frames are 72 MB and 288 MB.
    assert peak(1200) < 1.2 * peak(300)


def test_many_frames_are_deleted_in_one_pass(here, monkeypatch):
    ase.io.write("a.mrec", [Atoms("H", info={"n": n}) for n in range(9)])
    monkeypatch.delattr("molrec_bridge.ase.sets.edits.Edits.delete")
    with Trajectory("a.mrec", "r+") as frames:
        del frames[[7, 0, 3, 3, -1]]
    assert [atoms.info["n"] for atoms in ase.io.read("a.mrec", ":")] == [1, 2, 4, 5, 6]


def test_an_assignment_never_deletes_results_unasked(path):
    write_set(path)
    with Trajectory(path, "r+") as frames:
        atoms = frames[0]
        atoms.center(vacuum=5)
        with pytest.raises(mrec.InputError, match="would lose its energy, forces"):
            frames[1] = atoms
        assert frames[1].calc.results.keys() >= {"energy", "forces"}
        with pytest.warns(mrec.LossWarning, match="loses its energy, forces"):
            frames[len(frames) :] = [atoms]
        atoms.calc = SinglePointCalculator(atoms, **atoms.calc.results)
        frames[0] = atoms
    assert Trajectory(path)[0].get_potential_energy() == atoms.get_potential_energy()


@pytest.mark.filterwarnings("ignore::molrec_bridge.AssumptionWarning")
@pytest.mark.filterwarnings("ignore:.*left out. element$")  # which was only guessed
@pytest.mark.parametrize("style", ["lj", "real"])
def test_a_frame_from_lammps_comes_back_as_it_was(path, style):
    columns = "id type x y z vx vy vz fx fy fz ix iy iz mux muy muz"
    values = [1, 1, 1.5, 2, 3, 0.25, 0.5, 0.75, 4, 5, 6, -1, 0, 2, 0.5, 0, 1]
    snapshot = (
        "ITEM: TIMESTEP\n{}\nITEM: NUMBER OF ATOMS\n1\nITEM: BOX BOUNDS pp pp pp\n0 9\n0 9\n0 9\n"
        f"ITEM: ATOMS {columns}\n{' '.join(map(str, values))}\n"
    )
    dump = path.with_suffix(".dump")
    dump.write_text(snapshot.format(0) + snapshot.format(10))
    mrec.convert(dump, path, lammps_units=style)
    with Trajectory(path, "r+") as frames:
        frames[1] = frames[1]
    with mrec.open(path) as record:
        untouched, assigned = record.trajectory
    assert assigned.step == 10
    for name in columns.split()[2:]:
        assert assigned["atoms"][name] == pytest.approx(untouched["atoms"][name]), name


@pytest.mark.parametrize("index", [slice(1, 3), [2, 1], np.array([False, True, True, False])])
def test_a_split_does_not_slip_to_other_frames_in_a_worker(path, index):
    write_set(path)
    sent = pickle.dumps(Trajectory(path)[index])
    with Trajectory(path, "r+") as frames:
        del frames[0]
    with pytest.raises(mrec.StorageError, match="repeat the selection"):
        pickle.loads(sent)
