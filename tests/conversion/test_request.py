"""One request serves the command, the function, the steps and the sinks."""

import dataclasses
import inspect

import molrec_bridge as mrec
from molrec_bridge.cli import main
from molrec_bridge.conversion.request import Request
from molrec_bridge.conversion.steps import NOTED, STEPS

KEYWORDS = inspect.signature(mrec.convert).parameters


def test_each_keyword_is_a_field_with_the_same_default():
    defaults = {field.name: field.default for field in dataclasses.fields(Request)}
    assert KEYWORDS.keys() <= defaults.keys()
    for name in KEYWORDS.keys() - {"inputs", "output", "options", "frames", "attach"}:
        assert defaults[name] == KEYWORDS[name].default, name


def test_each_step_has_a_keyword_and_a_flag():
    flags = {option.name for option in main.commands["convert"].params}
    assert set(NOTED) <= STEPS.keys() <= flags & KEYWORDS.keys()


def test_a_frame_s_number_is_not_kept_among_its_keys(tmp_path):
    frame = mrec.Frame({"atoms": {"x": [0.0], "y": [0.0], "z": [0.0]}}, meta={"mrec_number": 7})
    with mrec.open(tmp_path / "a.mrec", "w") as record:
        record.trajectory.extend([frame, frame])
    mrec.convert(tmp_path / "a.mrec", tmp_path / "b.mrec", frames=1)
    with mrec.open(tmp_path / "b.mrec") as record:
        assert record.trajectory[0].meta["mrec_number"] == 7
