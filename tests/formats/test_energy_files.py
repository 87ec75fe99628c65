"""GROMACS's and Amber's energy files, and the files that say how a run was made."""

import bz2
import gzip
from pathlib import Path

import numpy as np
import pytest
from energy_files import MDOUT, XVG, amber_block, mdout, opened, series_of
from MDAnalysisTests import datafiles as md

import molrec_bridge as mrec
from molrec_bridge.formats.stated_methods import merged_methods, stated_method

pytestmark = [pytest.mark.usefixtures("here"), pytest.mark.filterwarnings("error::UserWarning")]


def test_edr_terms_have_their_names_units_and_clock():
    found = opened(md.AUX_EDR)[0].observables()
    # As gmx energy prints them.
    assert found["Bond"].values == pytest.approx(
        [1374.823242, 1426.22522, 1482.009888, 1470.337524]
    )
    assert found["Kinetic En."].times == pytest.approx([0, 0.02, 0.04, 0.06])
    assert found["Kinetic En."].steps.tolist() == [0, 10, 20, 30]
    units = [found[name].unit for name in ("Kinetic En.", "#Surf*SurfTen", "Constr. rmsd")]
    assert units == ["kJ/mol", "bar nm", None] and "Time" not in found


@pytest.mark.parametrize(
    ("change", "frames", "message"),
    [
        (lambda data: data[:-10], 3, "cut short; its series end at 0.04 ps"),
        (lambda data: data + bytes(200), 4, "damaged after 0.06 ps"),
    ],
)
def test_edr_keeps_its_whole_frames(capsys, change, frames, message):
    Path("a.edr.gz").write_bytes(gzip.compress(change(Path(md.AUX_EDR).read_bytes())))
    with pytest.warns(mrec.LossWarning, match=message):
        assert len(opened("a.edr.gz")[0].observables()["Bond"].values) == frames
    assert not capsys.readouterr().out


@pytest.mark.parametrize(("size", "message"), [(40, "list of terms"), (1500, "no whole frame")])
def test_edr_without_a_frame_is_refused(size, message):
    Path("a.edr").write_bytes(Path(md.AUX_EDR).read_bytes()[:size])
    with pytest.raises(mrec.InputError, match=message):
        opened("a.edr")


def test_xvg_legends_units_and_nanoseconds():
    Path("a.XVG.bz2").write_bytes(bz2.compress(XVG.replace("\n", "\r\n").encode()))
    found = opened("a.XVG.bz2")[0].observables()
    assert {name: series.unit for name, series in found.items()} == {
        "LJ (SR)": "kJ/mol",
        "Kinetic En.": "kJ/mol",
        "Temperature": "K",
        "Pres-XX": "bar",
    }
    assert found["Pres-XX"].values.tolist() == [-1.5, 12.25]
    assert found["Pres-XX"].times.tolist() == [0, 2] and found["Pres-XX"].steps is None


def test_xvg_units_that_cannot_be_matched_are_not_guessed():
    with pytest.warns(mrec.LossWarning, match="which column"):
        found = series_of("a.xvg", XVG.replace("Temperature", "Mine"))
    assert {series.unit for series in found.values()} == {None}


def test_xvg_without_legends_is_named_by_its_axis():
    text = '@ xaxis label "Time (\\xm\\f{}s)"\n@ yaxis label "Area (nm\\S2\\N)"\n1 2\n'
    (name, area), *others = series_of("a.xvg", text).items()
    assert (name, area.unit, area.times.tolist(), others) == ("Area", "nm^2", [1e6], [])


@pytest.mark.parametrize(
    ("title", "axis", "name"), [("RDF", "r (nm)", "r"), ("Autocorrelation", "Time (ps)", "Time")]
)
def test_xvg_over_another_axis_has_no_clock(title, axis, name):
    found = series_of("a.xvg", f'@ title "{title}"\n@ xaxis label "{axis}"\n0.5 1\n1.5 2\n')
    assert found[name].values.tolist() == [0.5, 1.5] and found[title].values.tolist() == [1, 2]
    assert not any(series.time_dependent for series in found.values())


def test_xvg_with_a_column_for_each_atom_is_one_array():
    (force,) = opened(md.XVG_BZ2)[0].observables().values()
    assert force.values.shape == (3, 2754) and force.unit == "kJ mol^-1 nm^-1"
    assert force.extra["legends"][4] == "atom 2 Y"


def test_bare_xvg_with_two_sets():
    with pytest.warns(mrec.AssumptionWarning, match="time in ps"):
        found = series_of("pull.xvg", "0 1 # first\n1 2\n&\n0 5\n")
    assert [found[name].values.tolist() for name in ("pull", "pull (2)")] == [[1, 2], [5]]


@pytest.mark.parametrize("missing", [3, 12])
def test_xvg_cut_in_its_last_row(missing):
    with pytest.warns(mrec.LossWarning, match="cut short"):
        assert series_of("a.xvg", XVG[:-missing])["Pres-XX"].values.tolist() == [-1.5]
    assert len(series_of("a.xvg", XVG.rstrip())["Pres-XX"].values) == 2


@pytest.mark.parametrize(
    ("text", "message"),
    [("0 1 2\n1 2\n", "line 2 has 2 columns, not 3"), ("0 x\n", "line 1"), ("# x\n", "no table")],
)
def test_xvg_that_is_no_table(text, message):
    with pytest.raises(mrec.InputError, match=message):
        series_of("a.xvg", text)


def test_mdout_averages_and_fluctuations_are_not_samples():
    found = series_of("prod.out", MDOUT)
    total = found["Etot"]
    assert total.values.tolist() == [-100, -101, -102] and total.unit == "kcal/mol"
    assert total.times.tolist() == [21, 22, 23] and total.steps.tolist() == [500, 1000, 1500]
    last = {name: (series.values[-1], series.unit) for name, series in found.items()}
    assert last["PRESS"] == (-12345.6, "bar") and last["TEMP(K)"] == (300.25, "K")
    assert last["1-4 EEL"] == (-2.5, "kcal/mol") and last["Density"] == (0.997, "g/cm^3")
    assert last["Ewald error estimate"] == (0.00025, None)
    assert found["EAMBER (non-restraint)"].times.tolist() == [22]
    method = opened("prod.out")[0].method
    assert method["engine"] == {"name": "Amber", "version": "22"}
    assert method["parameters"] == {
        "program": "pmemd",
        "cutoff": "9 angstrom",
        "timestep": "0.002 ps",
        "steps": 1500,
        "thermostat": "Langevin dynamics",
        "temperature": "300 K",
        "barostat": "Monte-Carlo",
        "pressure": "1 bar",
    }


def minimization_block(step, energy):
    return f"""

   NSTEP       ENERGY          RMS            GMAX         NAME    NUMBER
{step:7d}      {energy:11.4E}     1.5000E+01     1.0000E+02     H5''      261

 BOND    =       {step:7.4f}  ANGLE   =      265.5000  DIHED      =       -2.5000
 1-4 VDW =        6.5000  1-4 EEL =        0.0000  RESTRAINT  =        0.0000
"""


@pytest.mark.parametrize(("final", "steps"), [(50, [1, 50]), (63, [1, 50, 63])])
def test_mdout_minimization_has_each_step_once_and_no_times(final, steps):
    results = minimization_block(1, -5000) + minimization_block(50, -6000)
    results += "\n                    FINAL RESULTS\n" + minimization_block(final, -6000)
    found = series_of("min.out", mdout(results, "imin    =       1"))
    assert found["ENERGY"].steps.tolist() == found["BOND"].values.tolist() == steps
    assert found["ENERGY"].values[0] == -5000 and found["ENERGY"].times is None
    assert found["GMAX"].unit == "kcal/mol/angstrom" and "NUMBER" not in found
    assert "timestep" not in opened("min.out")[0].method["parameters"]


def test_mdout_cut_inside_a_block():
    with pytest.warns(mrec.LossWarning, match="cut short; its series end at step 500"):
        found = series_of("mdout", MDOUT[: MDOUT.index("EAMBER")])
    assert {len(series.values) for series in found.values()} == {1}
    with pytest.raises(mrec.InputError, match="no energies"):
        series_of("mdout", mdout(""))


def test_mdout_overflow_and_regions():
    first = amber_block(1, 1, -1).replace("         3.0000", " " + "*" * 14)
    results = f"| TI region  1\n{first}| TI region  2\n{amber_block(1, 1, -2)}"
    with pytest.warns(mrec.LossWarning, match="too wide"):
        found = series_of("ti.mdout", mdout(results))
    assert np.isnan(found["VDWAALS"].values).all() and found["Etot"].values.tolist() == [-1]
    second = found["Etot (TI region 2)"]
    assert second.values.tolist() == [-2] and second.unit == "kcal/mol"


def method_of(name, text):
    Path(name).write_text(text)
    return stated_method(name)


def test_method_from_an_mdp_and_a_tpr():
    text = "integrator = md ; leap-frog\nDT=0.002\nnsteps = 500\ntcoupl = V-rescale\n"
    text += "ref_t = 300  310\npcoupl = no\nref-p = 1\n;rvdw = 9\n"
    method = merged_methods([None, method_of("md.MDP", text), stated_method(md.TPR2021)])
    assert method["engine"]["name"] == "GROMACS" and method["engine"]["version"].startswith("2021")
    assert method["parameters"] == {
        "integrator": "md",
        "timestep": "0.002 ps",
        "steps": 500,
        "thermostat": "V-rescale",
        "temperature": "300 310 K",
        "barostat": "no",
        "precision": "mixed",
    }
    minimization = method_of("em.mdp", "integrator = steep\ndt = 0.002\n")
    assert minimization["parameters"] == {"integrator": "steep"}


def test_method_from_a_lammps_script():
    text = """units metal
variable dt equal 0.002
variable T index 300
pair_style pace # learned
timestep ${dt}
fix 1 all langevin 10 10 1 5
run 100
unfix 1
fix 2 all npt temp $T $T 0.1 &
    iso 0 10 1
run 100
unfix 2
"""
    method = method_of("in.melt", text)
    assert method["type"] == "ml" and method["engine"] == {"name": "LAMMPS"}
    assert method["parameters"] == {
        "units": "metal",
        "pair_style": "pace",
        "timestep": "0.002 ps",
        "integrator": "npt",
        "thermostat": "Nose-Hoover",
        "barostat": "Nose-Hoover",
        "pressure": "0 to 10 bar",
    }


def test_other_files_state_no_method():
    assert method_of("notes.txt", "units are a nuisance\n") is None
    assert stated_method(md.XTC) is None and stated_method(md.GRO) is None
