"""What cannot take effect is named in an error or a warning, at the caller's line."""

import warnings

import ase.io
import MDAnalysis as mda
import numpy as np
import pytest
from ase.build import molecule
from ase.calculators.singlepoint import SinglePointCalculator

import molrec_bridge as mrec
import molrec_bridge.mdanalysis as bridge
from molrec_bridge.ase import Trajectory, to_atoms, to_frame
from molrec_bridge.errors import suggestion


@pytest.fixture(scope="module")
def waters(tmp_path_factory):
    """Three frames, of which only the last has `info["late"]`."""
    images = [molecule("H2O") for _ in range(3)]
    for number, atoms in enumerate(images):
        atoms.positions += number
        atoms.info["step"] = number
        atoms.calc = SinglePointCalculator(atoms, energy=-1.0 - number, free_energy=-9.0)
    images[-1].info["late"] = 1
    path = tmp_path_factory.mktemp("waters") / "waters.mrec"
    ase.io.write(path, images)
    return path


@pytest.mark.parametrize("frames", [slice(None), 0], ids=["trajectory", "one structure"])
def test_a_mistyped_key_is_named(waters, tmp_path, frames):
    ase.io.write(tmp_path / "a.mrec", ase.io.read(waters, frames))
    with pytest.warns(UserWarning, match="'enrgy' in keys; did you mean 'energy'"):
        ase.io.read(tmp_path / "a.mrec", keys=["enrgy"])
    with pytest.warns(UserWarning, match="'forces' in keys; choose from .*'energy'"):
        assert Trajectory(tmp_path / "a.mrec", keys=["forces", "energy"])[0].calc.results


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_key_that_any_frame_has_is_known(waters):
    atoms = ase.io.read(waters, 0, keys=["energy", "late", "step", "masses", "positions"])
    assert (atoms.info, atoms.calc.results) == ({"step": 0}, {"energy": -1.0})


@pytest.mark.parametrize(
    ("units", "message"),
    [
        ({"length": "angstom"}, "'angstom' is not a known unit.*did you mean 'angstrom'"),
        ({"length": "eV"}, "'eV' does not measure length"),
        ({"force": "kJ/mol"}, "'kJ/mol' does not measure force"),
        ({"velocity": "nm"}, "'nm' does not measure velocity"),
    ],
)
def test_a_unit_that_does_not_fit_is_named(tmp_path, units, message):
    with pytest.warns(mrec.AssumptionWarning, match=message):
        mrec.open(tmp_path / "a.mrec", "w", units=units).close()
    with pytest.warns(mrec.AssumptionWarning, match=message):
        mrec.Frame(units=units)


def test_a_column_unit_that_does_not_fit_is_named():
    with pytest.warns(mrec.AssumptionWarning, match="'eV' does not measure length"):
        mrec.Block({"x": [1.0]}, units={"x": "eV"})


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("style", ["real", "metal", "si", "cgs", "electron", "micro", "nano", "lj"])
def test_every_lammps_style_fits(style):
    assert "length" in mrec.Frame(units=style).units


@pytest.mark.parametrize(
    ("name", "known", "expected"),
    [
        ("rw", ["r", "w", "x", "a"], "choose from 'a', 'r', 'w', 'x'"),
        ("energy", ["free_energy", "pe"], "did you mean 'pe'?"),
        ("energy", ["free_energy", "ml_energy"], "choose from 'free_energy', 'ml_energy'"),
        ("vx", ["x", "fx"], "choose from 'fx', 'x'"),
        ("raged", ["packed", "ragged"], "did you mean 'ragged'?"),
        ("ZSTD", ["none", "zstd"], "did you mean 'zstd'?"),
    ],
)
def test_only_a_slip_gets_a_suggestion(name, known, expected):
    assert suggestion(name, known) == expected


def test_a_readers_writer_follows_the_suffix(here):
    bridge.save(mda.Universe("solvated.pdb", "solvated.xtc"), "run.mrec")
    universe = bridge.universe("run.mrec")
    for name in ("x.xtc", "x.DCD", "x.mrec", "plain"):
        with universe.trajectory.Writer(name) as writer:
            writer.write(universe)
    assert (here / "x.xtc").read_bytes()[:4] == (1995).to_bytes(4, "big")
    assert (here / "x.DCD").read_bytes()[4:8] == b"CORD"
    assert len(mrec.open("x.mrec").trajectory) == len(mrec.open("plain").trajectory) == 1


@pytest.mark.parametrize("integer", [np.int64, np.uint8, np.int32])
def test_numpy_integers_go_wherever_an_integer_does(waters, tmp_path, integer):
    one, two = integer(1), integer(2)
    assert ase.io.read(waters, one).info["step"] == 1
    assert next(ase.io.iread(waters, slice(one, two))).info["step"] == 1
    assert Trajectory(waters)[one:][one].info["step"] == 2
    trajectory = mrec.open(waters, limits=mrec.Limits(rows=integer(100))).trajectory
    assert trajectory[one].step == trajectory[[one]][0].step == 1
    assert trajectory.column("atoms", "x")[one, two] == trajectory[1]["atoms"]["x"][2]
    universe = bridge.universe(waters, frames=slice(one, None))
    assert universe.trajectory[one].data["step"] == 2
    bridge.save(universe, tmp_path / "a.mrec", frames=[one])
    assert mrec.open(tmp_path / "a.mrec").frame is not None
    mrec.convert(waters, tmp_path / "b.mrec", frames=one)
    assert ase.io.read(tmp_path / "b.mrec").info["step"] == 1
    with mrec.open(tmp_path / "c.mrec", "w", precision=one) as record:
        block = mrec.Block({"x": [0.25, 1.75]}, count=two)
        record.trajectory.append(mrec.Frame({"atoms": block}, step=one, time=two))
        record.status = {"state": "finished", "step": one}
    record = mrec.open(tmp_path / "c.mrec")
    assert record.trajectory[0] == mrec.Frame({"atoms": {"x": [0.0, 2.0]}}, step=1, time=2.0)
    assert record.status["step"] == 1


def test_warnings_point_at_the_callers_line(waters, tmp_path):
    unstorable = molecule("H2")
    unstorable.info["thing"] = object()
    with mrec.open(tmp_path / "bare.mrec", "w") as record:
        record.frame = mrec.Frame({"atoms": {"x": [0.0], "y": [0.0], "z": [0.0]}})
    calls = [
        lambda: to_frame(unstorable),
        lambda: ase.io.write(tmp_path / "a.mrec", unstorable),
        lambda: ase.io.read(tmp_path / "bare.mrec"),
        lambda: list(ase.io.iread(waters, keys=["enrgy"])),
        lambda: to_atoms(mrec.open(tmp_path / "bare.mrec").frame),
        lambda: mda.Universe(str(tmp_path / "bare.mrec"), to_guess=()),
    ]
    for call in calls:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", UserWarning)
            call()
        places = {(w.filename, w.lineno) for w in caught if issubclass(w.category, UserWarning)}
        assert places == {(__file__, call.__code__.co_firstlineno)}


def test_xtcs_precision_does_not_move_atoms(here):
    universe = mda.Universe("solvated.pdb")
    with pytest.warns(mrec.AssumptionWarning, match="precision=3 is taken .* 0.01 Å"):
        writer = mda.Writer("a.mrec", precision=3)
    with writer:
        writer.write(universe)
    error = np.abs(bridge.universe("a.mrec").atoms.positions - universe.atoms.positions).max()
    assert 0 < error <= 0.005


def test_units_on_a_new_record_from_ase_are_named(tmp_path):
    with pytest.warns(mrec.LossWarning, match="units= has no effect"):
        ase.io.write(tmp_path / "a.mrec", molecule("H2"), units={"length": "nm"})


@pytest.mark.parametrize(
    "option", [{"units": {"length": "nm"}}, {"section": "frame"}, {"lammps_units": "real"}], ids=str
)
def test_a_flag_that_no_file_has_a_use_for_is_named(here, option):
    for name in ("a.extxyz", "a.mrec", "one.mrec"):
        ase.io.write(name, molecule("H2O", vacuum=3))
    [flag] = (name.replace("_", "-") for name in option)
    with pytest.warns(mrec.AssumptionWarning, match=f"--{flag} had no effect"):
        mrec.convert("a.extxyz", "a.mrec", append=True, **option)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*had no effect")
        warnings.simplefilter("ignore", mrec.LossWarning)
        mrec.convert("one.mrec", "b.data", **option)


def test_reduced_units_do_not_turn_physical_unsaid(here):
    atoms = {"element": ["Ar"], "mass": [1.0], "xyz": [[0.0, 0, 0]]}
    with mrec.open("lj.mrec", "w", units="lj") as record:
        record.trajectory.append(mrec.Frame({"atoms": atoms}, time=0.5))
    with pytest.warns(mrec.AssumptionWarning):
        read = ase.io.read("lj.mrec")
    ase.io.write("again.mrec", read)
    assert set(mrec.open("again.mrec").meta["units"].values()) == {"lj"}
