"""The energies that Amber prints."""

import numpy as np
import pytest
from energy_files import MDOUT, amber_block, mdout, opened, series_of

import molrec_bridge as mrec

pytestmark = [pytest.mark.usefixtures("here"), pytest.mark.filterwarnings("error::UserWarning")]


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
