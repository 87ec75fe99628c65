"""GROMACS's .edr and .xvg files."""

import bz2
import gzip
from pathlib import Path

import pytest
from energy_files import XVG, opened, series_of
from MDAnalysisTests import datafiles as md

import molrec_bridge as mrec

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
