"""What `mrec info` shows."""

import numpy as np

import molrec_bridge as mrec


def test_observables_go_by_their_own_names_and_clocks(command):
    with mrec.open("a.mrec", "w") as record:
        record.meta["processing"] = [{"fit": "backbone"}]
        record.trajectory.append(mrec.Frame({"atoms": {"x": [0.0]}}))
        for name in ("Kinetic En.", "a/b"):
            series = mrec.Observable([1.0, 2.0], "energy", time_dependent=True, steps=[0, 5])
            record.observables[name] = series
        record.observables["short"] = mrec.Observable([1, 2, 3], "count", time_dependent=True)
    shown = command("info", "a.mrec")
    assert "Kinetic En., a/b: float64[2]" in shown and "fit backbone" in shown
    departures = [line for line in mrec.validate("a.mrec").departures if "observables" in line]
    assert departures == ["a.mrec: observables/short is (3,), for 1 frames"]


def test_damage_elsewhere_does_not_make_single_precision_a_departure(here):
    with mrec.open("a.mrec", "w") as record:
        record.trajectory.append(mrec.Frame({"atoms": {"x": np.ones(2, np.float32)}}))
    (here / "a.mrec/zarr.json").unlink()
    report = mrec.validate("a.mrec")
    assert len(report.errors) == 1 and not report.departures


def test_observables_without_their_metadata_are_called_damaged(command, here):
    with mrec.open("a.mrec", "w") as record:
        record.frame = mrec.Frame({"atoms": {"x": [0.0]}})
        record.observables["gap"] = mrec.Observable(1.5, "the gap")
    (here / "a.mrec/observables/zarr.json").unlink()
    assert "observables is damaged" in command.fails("info", "a.mrec")
