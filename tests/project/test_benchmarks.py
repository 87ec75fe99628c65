"""The benchmarks build their longest records by a short cut, which must give true ones."""

import importlib

import ase.io
from comparing import assert_same_images
from places import PROJECT

import molrec_bridge as mrec


def test_a_repeated_record_holds_its_frames_again(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(PROJECT / "benchmarks")
    cases = importlib.import_module("set_cases")
    images, path = cases.structures(20), tmp_path / "set.mrec"
    ase.io.write(path, images)
    cases.repeat_record(path, 3)
    report = mrec.validate(path)
    assert not report.errors and not report.departures
    assert_same_images(ase.io.read(path, ":"), images * 3)
