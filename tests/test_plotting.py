"""What `mrec plot` puts on its axes."""

import matplotlib.image
import numpy as np
import pytest
from click.testing import CliRunner
from generators import water

import molrec_bridge as mrec
from molrec_bridge.cli import main
from molrec_bridge.options import Options
from molrec_bridge.record.reader import read_contents
from molrec_bridge.storage.locations import Location
from molrec_bridge.views.plotting import draw


def contents_of(path):
    return read_contents(Location.of(path), Options())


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
    panels = draw(contents_of(path), ["pe", "volume", "rmsd", "rdf", "stress"]).axes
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
    timed, stepped = draw(contents_of(path), ["Kinetic En.", "Fmax"]).axes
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
