"""The sample inputs, against the values that an `expected.json` gives for their last frames."""

import json
import re
import shutil

import numpy as np
import pytest
from click.testing import CliRunner
from places import INPUTS

import molrec_bridge as mrec
from molrec_bridge.cli import main
from molrec_bridge.errors import Notices
from molrec_bridge.mdanalysis.internals import format_tables
from molrec_bridge.model import Parts
from molrec_bridge.model.transforms import Rescaler
from molrec_bridge.model.units import ASE_UNITS, Units, expand

# A folder's own list names its files without the folder.
ENTRIES = [
    entry | {"input": (listing.parent / entry["input"]).relative_to(INPUTS).as_posix()}
    for listing in sorted(INPUTS.rglob("expected.json"))
    for entry in json.loads(listing.read_text(encoding="utf-8"))
]
NOT_VALUES = {"input", "why", "flags", "or_message"}

pytestmark = pytest.mark.filterwarnings("default::molrec_bridge.LossWarning")


def last_frame(path):
    """The number of frames, and the last one with its system, in Å, eV and ps."""
    with mrec.open(path) as record:
        frames = list(record.trajectory or [record.frame])
        units = Units(expand(record.meta["units"]))
    rescale = Rescaler(units, Units(ASE_UNITS), path, Notices())
    return len(frames), rescale(Parts(None, frames[-1])).state


def found_value(key, count, frame, expected):
    atoms = frame["atoms"]
    special = {
        "frames": lambda: count,
        "cell": lambda: frame.box.vectors.T,
        "pbc": lambda: frame.box.boundary,
        "origin": lambda: frame.box.origin,
        "volume": lambda: frame.box.volume,
        "step": lambda: frame.step,
        "time": lambda: frame.time,
        "bonds": lambda: frame["bonds"].count,
        "first_vx": lambda: atoms["vx"][0],
        "absent": lambda: [name for name in expected if name not in atoms],
    }
    if key in special:
        return special[key]()
    return atoms[key] if key in atoms else frame.meta[key]


@pytest.mark.parametrize("entry", ENTRIES, ids=lambda entry: entry["input"])
def test_a_sample_reads_as_its_text_says(here, entry):
    source = INPUTS / entry["input"]
    if source.suffix == ".tpr" and "TPR" not in format_tables()[0]:
        pytest.skip("this MDAnalysis reads only the topology of a TPR file")
    shutil.copytree(source.parent, here, dirs_exist_ok=True)
    arguments = ["convert", source.name, "out.mrec", "--verify", *entry.get("flags", [])]
    result = CliRunner().invoke(main, arguments, catch_exceptions=False)
    # Where the values cannot be had, a refusal that names the cause will do.
    if result.exit_code and "or_message" in entry:
        assert re.search(entry["or_message"], result.stderr.replace(source.name, ""))
        return
    assert result.exit_code == 0, result.output
    count, frame = last_frame("out.mrec")
    for key in entry.keys() - NOT_VALUES:
        expected = np.array(entry[key])
        found = np.array(found_value(key, count, frame, entry[key]))
        if expected.dtype.kind in "if":
            assert found.shape == expected.shape, key
            np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-5, err_msg=key)
        else:
            assert found.tolist() == entry[key], key
