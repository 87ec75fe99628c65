"""Every record that a release wrote opens whole, and can be continued."""

import json
import runpy
import shutil

import ase.io
import pytest
from places import FIXTURES

import molrec_bridge as mrec
import molrec_bridge.mdanalysis as bridge

ARCHIVE = FIXTURES / "archive"
RECORDS = sorted(ARCHIVE.glob("*/*.mrec*"))
FACTS = runpy.run_path(ARCHIVE / "generate.py")


def test_this_release_is_archived_in_every_layout():
    trajectories = [
        mrec.open(path).trajectory for path in RECORDS if path.parent.name == mrec.__version__
    ]
    assert {frames.layout if frames else None for frames in trajectories} == {
        None,
        "packed",
        "ragged",
    }


@pytest.mark.filterwarnings("ignore:only the frames of .*sections")
@pytest.mark.parametrize("path", RECORDS, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_record(path, tmp_path):
    expected = json.loads((path.parent / "expected.json").read_text())[path.name]
    if path.name.startswith("ase"):
        assert FACTS["facts_of_atoms"](ase.io.read(path, ":")) == expected
    elif path.name.startswith("sections"):
        record = mrec.open(path)
        metrics = {name: [curve.steps, curve.values] for name, curve in record.metrics.items()}
        sections = record.forcefield, record.observables, metrics, record.attachments
        assert FACTS["facts_of_sections"](*sections) == expected
    else:
        assert FACTS["facts_of_universe"](bridge.universe(path)) == expected
    assert mrec.validate(path) == mrec.Report()
    if path.is_dir():
        count = mrec.convert(
            path, shutil.copytree(path, tmp_path / "a.mrec"), append=True, verify=True
        ).frames
        frames = list(mrec.open(tmp_path / "a.mrec").trajectory)
        assert [frame.blocks for frame in frames[:count]] == [
            frame.blocks for frame in frames[count:]
        ]
