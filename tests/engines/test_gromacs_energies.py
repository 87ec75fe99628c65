"""Energy files, against GROMACS's own tools."""

import subprocess

import numpy as np
import pytest
from energy_files import opened
from MDAnalysisTests import datafiles as md

pytestmark = [pytest.mark.engines, pytest.mark.usefixtures("here")]


def gmx(*arguments, answers):
    command = ["gmx", "-quiet", *arguments]
    done = subprocess.run(command, input=answers, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_edr_and_xvg_agree_with_gmx_energy():
    from_edr = opened(md.AUX_EDR)[0].observables()
    every_term = " ".join(str(number + 1) for number in range(len(from_edr)))
    gmx("energy", "-f", md.AUX_EDR, "-dp", "-o", "all.xvg", answers=f"{every_term}\n\n")
    times, *columns = np.loadtxt("all.xvg", comments=("#", "@")).T
    from_xvg = opened("all.xvg")[0].observables()
    assert list(from_xvg) == list(from_edr) and len(columns) == 51
    for name, column in zip(from_edr, columns, strict=True):
        assert from_xvg[name].unit == from_edr[name].unit
        for series in (from_edr[name], from_xvg[name]):
            assert series.values == pytest.approx(column, abs=1e-11)
            assert series.times == pytest.approx(times)


def test_an_analysis_in_nanoseconds():
    files = "-s", md.AUX_EDR_TPR, "-f", md.AUX_EDR_XTC
    gmx("rms", *files, "-o", "ps.xvg", answers="Backbone\nBackbone\n")
    gmx("rms", *files, "-o", "ns.xvg", "-tu", "ns", answers="Backbone\nBackbone\n")
    rmsd = opened("ns.xvg")[0].observables()["RMSD"]
    times, values = np.loadtxt("ps.xvg", comments=("#", "@")).T
    assert rmsd.unit == "nm" and rmsd.times == pytest.approx(times) and times[-1] > 0
    assert rmsd.values == pytest.approx(values)
