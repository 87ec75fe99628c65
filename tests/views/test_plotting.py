"""What `mrec plot` puts on its axes."""

import ase.io
import matplotlib.image
import MDAnalysis as mda
import numpy as np
import pytest
from ase import Atoms, constraints
from ase.build import molecule
from ase.calculators.singlepoint import SinglePointCalculator
from ase.constraints import FixBondLengths
from click.testing import CliRunner
from generators import water
from places import FIXTURES
from training_sets import plain_set

import molrec_bridge as mrec
import molrec_bridge.mdanalysis  # registers the format
from molrec_bridge.cli import main
from molrec_bridge.options import Options
from molrec_bridge.storage.stores.locations import Location
from molrec_bridge.views.plotting import Curves, draw, draw_histograms
from molrec_bridge.views.statistics import statistics


def curves_of(path):
    return Curves(Location.of(path), Options())


@pytest.fixture
def path(tmp_path):
    with mrec.open(tmp_path / "a.mrec", "w", units="real") as record:
        record.trajectory.extend(
            water(n, stress=np.full(6, 1.0 * n), label="x", **{"$\\a$": 1}) for n in range(3)
        )
        record.observables["r"] = mrec.Observable([1.0, 2.0], "distance", "angstrom")
        record.observables["rdf"] = mrec.Observable([0.0, 3.0], "g(r)", axes=["r"])
        record.observables["rmsd"] = mrec.Observable([0.0, 1, 2], "RMSD", "nm", time_dependent=True)
    return tmp_path / "a.mrec"


def test_values_and_units(path):
    panels = draw(curves_of(path), ["pe", "volume", "rmsd", "rdf", "stress"]).axes
    assert [(panel.get_xlabel(), panel.get_ylabel()) for panel in panels] == [
        ("time (fs)", "pe (kcal/mol)"),
        ("time (fs)", "volume (Å³)"),
        ("time (fs)", "rmsd (nm)"),
        ("r (Å)", "rdf"),
        ("time (fs)", "stress (atm)"),
    ]
    np.testing.assert_allclose(
        panels[1].lines[0].get_xydata(), [(0, 1320), (0.25, 1452), (0.5, 1584)]
    )
    assert panels[3].lines[0].get_xydata().tolist() == [[1, 0], [2, 3]]
    assert [text.get_text() for text in panels[4].get_legend().texts][3] == "yz"


def test_a_series_is_drawn_against_its_own_clock(path):
    with mrec.open(path, "a") as record:
        # As many samples as there are frames, at other times.
        record.observables["Kinetic En."] = mrec.Observable([5.0, 6, 7], "", times=[0, 10, 30])
        record.observables["Fmax"] = mrec.Observable([2.0, 1], "", steps=[0, 50])
    timed, stepped = draw(curves_of(path), ["Kinetic En.", "Fmax"]).axes
    assert (timed.get_xlabel(), stepped.get_xlabel()) == ("time (fs)", "step")
    assert timed.lines[0].get_xydata().tolist() == [[0, 5], [10, 6], [30, 7]]
    assert stepped.lines[0].get_xydata().tolist() == [[0, 2], [50, 1]]


def test_command(path, tmp_path):
    def plot(*keys):
        return CliRunner().invoke(main, ["plot", str(path), *keys, "-o", str(tmp_path / "a.png")])

    assert "did you mean 'volume'" in plot("volum").output
    assert "no numbers" in plot("label").output
    assert not (tmp_path / "a.png").exists()
    assert plot("pe", "$\\a$").exit_code == 0
    assert matplotlib.image.imread(tmp_path / "a.png").std() > 0.01


def drawn(path, *keys):
    """The label and the values of each panel."""
    panels = draw(curves_of(path), keys).axes
    return {panel.get_ylabel(): panel.lines[0].get_ydata() for panel in panels}


@pytest.mark.parametrize(
    "held",
    [
        [],
        [constraints.FixAtoms([0, 2])],
        [constraints.FixAtoms([0]), constraints.FixedPlane([1, 2], (0, 0, 1))],
        [constraints.FixCom()],
        [constraints.Hookean(0, 1, k=2.0, rt=0.1)],
    ],
)
def test_derived_values_are_those_of_ase(tmp_path, held):
    rng, images = np.random.default_rng(0), plain_set(4, count=5)
    for atoms in images:
        atoms.constraints = held
        atoms.set_masses(rng.uniform(1, 50, 5))
        atoms.set_momenta(rng.normal(size=(5, 3)))
        atoms.calc = SinglePointCalculator(atoms, **atoms.calc.results)
    ase.io.write(tmp_path / "a.mrec", images)
    expected = {
        "temp (K)": [atoms.get_temperature() for atoms in images],
        "etotal (eV)": [atoms.get_total_energy() for atoms in images],
        "fmax (eV/Å)": [np.linalg.norm(atoms.get_forces(), axis=1).max() for atoms in images],
    }
    got = drawn(tmp_path / "a.mrec", "temp", "etotal", "fmax")
    assert list(got) == list(expected)
    np.testing.assert_allclose(list(got.values()), list(expected.values()), rtol=1e-12)


def test_derived_values_of_a_run_from_mdanalysis_are_in_its_units(tmp_path):
    universe = mda.Universe.empty(3, trajectory=True, velocities=True, forces=True)
    universe.add_TopologyAttr("elements", ["O", "H", "H"])
    universe.add_TopologyAttr("masses", [16.0, 2.0, 0.0])
    universe.atoms.velocities = [(10, 0, 0), (0, 20, 0), (5, 5, 5)]
    universe.atoms.forces = [(3, 4, 0), (0, 0, 1), (0, 0, 0)]
    with mda.Writer(str(tmp_path / "a.mrec"), 3) as writer:
        for _ in range(2):
            writer.write(universe)
    got = drawn(tmp_path / "a.mrec", "ke", "temp", "fmax")
    # One amu (Å/ps)² is 0.01 kJ/mol, and the atom without mass has no freedom.
    assert got["ke (kJ/mol)"] == pytest.approx([12, 12])
    assert got["temp (K)"] == pytest.approx([2 * 12 / (6 * 0.008314462618)] * 2, rel=1e-5)
    assert got["fmax (kJ/mol/Å)"] == pytest.approx([5, 5])


@pytest.mark.filterwarnings("ignore::molrec_bridge.AssumptionWarning")
def test_a_flat_run_in_reduced_units(tmp_path):
    atoms = {"x": [0.0, 1], "y": [0.0, 1], "vx": [1.0, 0], "vy": [0.0, 2], "mass": [2.0, 1]}
    with mrec.open(tmp_path / "a.mrec", "w", units="lj") as record:
        record.trajectory.append(mrec.Frame({"atoms": atoms}, meta={"pe": -5.0}))
    got = drawn(tmp_path / "a.mrec", "temp", "etotal")
    assert got == {"temp (lj)": pytest.approx([1.5]), "etotal (lj)": pytest.approx([-2])}


@pytest.mark.filterwarnings("ignore::molrec_bridge.AssumptionWarning")
def test_a_run_whose_frames_hold_different_things(command):
    folder = FIXTURES / "gromacs"
    command("convert", folder / "md.part0001.trr", "run.mrec", "-t", folder / "md.tpr")
    universe, kinetic, largest = mda.Universe("run.mrec"), [], []
    assert not all(ts.has_positions for ts in universe.trajectory)
    for ts in universe.trajectory:
        squares = (ts.velocities**2).sum(axis=1) if ts.has_velocities else np.nan
        kinetic.append(0.005 * np.sum(universe.atoms.masses * squares))
        largest.append(np.linalg.norm(ts.forces, axis=1).max() if ts.has_forces else np.nan)
    got = drawn("run.mrec", "ke", "fmax")
    np.testing.assert_allclose(list(got.values()), [kinetic, largest], rtol=1e-5)
    found = statistics("run.mrec")
    assert (found["frames"], found["repeats"]) == (8, 0)
    assert found["labels"]["forces"] == np.isfinite(largest).sum()


@pytest.mark.parametrize("is_rigid", [True, False])
def test_the_temperature_allows_for_rigid_bonds(tmp_path, is_rigid):
    """ASE counts the freedom that a constraint leaves, and the record is not told of it."""
    rng, images, expected = np.random.default_rng(0), [], []
    for _ in range(6):
        atoms = Atoms(cell=[[9.3, 0, 0], [3.1, 9.3, 0], [0, 0, 9.3]], pbc=True)
        for place in np.ndindex(3, 3, 3):
            water = molecule("H2O")
            water.euler_rotate(*rng.uniform(0, 180, 3))
            water.translate(np.dot(place, atoms.cell) / 3)
            atoms += water
        atoms.wrap()
        pairs = [(n + i, n + (i + 1) % 3) for n in range(0, 81, 3) for i in range(3)]
        atoms.constraints = [FixBondLengths(pairs, tolerance=1e-4)] * is_rigid
        atoms.set_momenta(rng.normal(size=(81, 3)) * np.sqrt(0.026 * atoms.get_masses())[:, None])
        expected.append(atoms.get_temperature())
        atoms.constraints = []
        images.append(atoms)
    ase.io.write(tmp_path / "a.mrec", images)
    assert drawn(tmp_path / "a.mrec", "temp")["temp (K)"] == pytest.approx(expected)


def test_a_stored_value_is_never_derived(tmp_path):
    images = plain_set(2)
    for atoms in images:
        atoms.info["temp"] = 300.0
    ase.io.write(tmp_path / "a.mrec", images)
    assert drawn(tmp_path / "a.mrec", "temp")["temp (K)"].tolist() == [300, 300]
    with pytest.raises(mrec.InputError, match="nor an energy and velocities"):
        drawn(tmp_path / "a.mrec", "etotal")


def test_histograms_count_each_frame_once_in_its_group(tmp_path):
    images = plain_set(40)
    for number, atoms in enumerate(images):
        atoms.info = {"kind": ["_a", "$b$"][number % 2]} if number else {}
    images[1].calc.results["energy"] = np.nan
    ase.io.write(tmp_path / "a.mrec", images)
    figure = draw_histograms(curves_of(tmp_path / "a.mrec"), ["energy_per_atom", "natoms"], "kind")
    assert [text.get_text().strip() for text in figure.legends[0].texts] == [
        "\\$b\\$",
        "_a",
        "(none)",
    ]
    assert figure.axes[0].get_title("right") == "1 without a finite value"
    measures = [lambda atoms: atoms.calc.results["energy"] / len(atoms), len]
    for panel, measure in zip(figure.axes, measures, strict=True):
        for patch, group in zip(
            panel.patches, [images[1::2], images[2::2], images[:1]], strict=True
        ):
            tops, edges, bottoms = patch.get_data()
            values = [value for value in map(measure, group) if np.isfinite(value)]
            assert (tops - bottoms).tolist() == np.histogram(values, edges)[0].tolist()
            assert (tops - bottoms).sum() == len(values)


def test_histograms_of_one_structure_and_of_many_groups(command):
    images = plain_set(12)
    for number, atoms in enumerate(images):
        atoms.info["run"] = number
    ase.io.write("one.mrec", images[0])
    ase.io.write("many.mrec", images)
    command("plot", "one.mrec", "energy", "force_rms", "--histogram", "-o", "a.png")
    assert matplotlib.image.imread("a.png").std() > 0.01
    figure = draw_histograms(curves_of("many.mrec"), ["energy_residual"], "run")
    assert figure.legends[0].texts[-1].get_text().strip() == "3 others"
    assert figure.axes[0].patches[-1].get_data().values.sum() == 12
