"""Tables of series from PLUMED, LAMMPS's fixes, OpenMM and Amber."""

import numpy as np
import pytest
from energy_files import opened, series_of
from numpy.testing import assert_allclose, assert_array_equal

import molrec_bridge as mrec

pytestmark = [pytest.mark.usefixtures("here"), pytest.mark.filterwarnings("error::UserWarning")]

FIELDS = "#! FIELDS time sigma_phi {}\n#! SET min_phi -pi\n#! SET max_phi pi\n"
CHUNKS = """# Chunk-averaged data for fix c and group all
# Timestep Number-of-chunks Total-count
# Chunk Ncount vx
10 2 32
  1 17 -0.25
  2 15 0.5
20 1 32
  1 32 0.125
"""
MDEN = (
    "L0 Nsteps time(ps) Etot\nL1 Temp\nL0 2 0.2E-02 -.245E+02\nL1 0.69E+02\nL0 4 0.4E-02 -.24E+02\n"
)


@pytest.mark.parametrize(("name", "values"), [("m.bias", [1, 4, 5]), ("height", [1, 2, 3, 4, 5])])
def test_a_restart_replaces_rows_of_colvar_and_no_hill(name, values):
    header = FIELDS.format(name)
    with pytest.warns(mrec.AssumptionWarning, match="by default"):
        found = series_of("a.dat", f"{header}0 0 1\n1 0 2\n2 0 3\n{header}1 0 4\n2 0 5\n")
    assert found[name].values.tolist() == values
    assert (found[name].unit, found["sigma_phi"].unit) == ("kJ/mol", "rad")


def test_a_bad_row_is_named_by_its_line():
    with pytest.raises(mrec.InputError, match="line 5: it has 2 columns, and its header 3"):
        series_of("COLVAR", FIELDS.format("d") + "0 0 1\n1 0\n")


def test_chunks_that_vary_in_number_and_a_cut_table():
    with pytest.warns(mrec.LossWarning, match="cut short"):
        found = series_of("z.txt", CHUNKS + "30 2 32\n  1 17 0.5\n", lammps_units="real")
    assert_array_equal(found["vx"].values, [[-0.25, 0.5], [0.125, np.nan]])
    assert (found["vx"].steps.tolist(), found["vx"].unit) == ([10, 20], "angstrom/fs")


def test_mden_keeps_its_whole_samples():
    with pytest.warns(mrec.LossWarning, match="end at step 2"):
        found = series_of("md.en", MDEN)
    assert (found["Etot"].values, found["Etot"].unit, found["Temp"].times) == (
        -24.5,
        "kcal/mol",
        0.002,
    )


@pytest.mark.parametrize("separator", [",", "\t", " ", ";"])
def test_openmm_s_log_has_the_energies_of_its_states(separator):
    openmm = pytest.importorskip("openmm")
    from openmm import app

    system, bond = openmm.System(), openmm.HarmonicBondForce()
    system.addParticle(12), system.addParticle(12), bond.addBond(0, 1, 0.1, 1000)
    system.addForce(bond)
    platform = openmm.Platform.getPlatformByName("Reference")
    simulation = app.Simulation(app.Topology(), system, openmm.VerletIntegrator(0.002), platform)
    simulation.context.setPositions([[0, 0, 0], [0.2, 0, 0]])
    columns = dict.fromkeys(
        ["step", "time", "potentialEnergy", "progress", "speed", "remainingTime"], True
    )
    with open("md.log", "w") as log:
        reporter = app.StateDataReporter(log, 5, separator=separator, totalSteps=10, **columns)
        simulation.reporters.append(reporter)
        simulation.step(10)
    energy = opened("md.log")[0].observables()["Potential Energy"]
    assert (
        energy.values[-1] == simulation.context.getState(getEnergy=True).getPotentialEnergy()._value
    )
    assert (energy.unit, energy.steps.tolist()) == ("kJ/mol", [5, 10])
    assert_allclose(energy.times, [0.01, 0.02])


@pytest.mark.parametrize(
    ("title", "label", "legend", "name", "unit"),
    [
        ("Radial distribution", "g(r)", "OW", "OW", None),
        ("MSD", r"MSD (nm\\S2\\N)", "D = 3 (1e-5 cm^2/s)", "D = 3 (1e-5 cm^2/s)", "nm^2"),
        ("Volume and Density", "", r"Volume (nm\S3\N)", "Volume (nm^3)", "nm^3"),
        ("Pull force", "Force (kJ/mol/nm)", "1", "Force 1", "kJ/mol/nm"),
        (r"dH/d\xl\f{}", r"(kJ/mol [\xl\f{}]\S-1\N)", r"\xD\f{}H", "ΔH", "kJ/mol"),
    ],
)
def test_each_xvg_column_has_its_own_unit(title, label, legend, name, unit):
    text = f'@ title "{title}"\n@ xaxis label "Time (ps)"\n@ yaxis label "{label}"\n'
    assert series_of("a.xvg", f'{text}@ s0 legend "{legend}"\n0 1\n')[name].unit == unit


@pytest.mark.parametrize(
    "text",
    [
        '"#""Step""",Time (ps),E (eV)\n1,0.5,1.125\n2,1,2.5\n',
        "Step;Time (ps);E (eV)\r\n1;0.5;1.125\r\n;;\r\n2;1;2.5\r\n",
        "Step\tTime (ps)\tE (eV)\n1\t0.5\t1.125\n2\t1\t2.5\n",
        '"Step", "Time (ps)", "E (eV)"\n"1", "0.5", "1.125"\n"2", "1", "2.5"\n',
        "STEP , TIME (PS) , E (eV) ,\n1,0.5,1.125,\n2,1,2.5,\n",
        "Step,Time (ps),E (eV)\n1,0.5,1.125\n2,1,2.5",
    ],
)
def test_a_table_as_spreadsheets_and_editors_save_it(text):
    [(name, found)] = series_of("e.csv", text).items()
    assert (name, found.unit, found.values.tolist()) == ("E", "eV", [1.125, 2.5])
    assert (found.steps.tolist(), found.times.tolist()) == ([1, 2], [0.5, 1])


def test_a_row_without_its_time_is_refused():
    with pytest.raises(mrec.InputError, match="a row without a time"):
        series_of("e.csv", "Time (ps),E\n0,1\n,2\n")
