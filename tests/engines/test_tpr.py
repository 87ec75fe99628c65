"""GROMACS run inputs, against GROMACS's own reading of them."""

import re
import subprocess

import numpy as np
import pytest
from places import INPUTS

import molrec_bridge as mrec

pytestmark = pytest.mark.engines

TPR = INPUTS / "tpr-intermolecular/topol.tpr"


def test_a_tpr_has_the_state_that_gmx_dump_shows(here):
    dump = subprocess.run(["gmx", "dump", "-s", TPR], capture_output=True, text=True, check=True)

    def shown(name):
        rows = re.findall(rf"(?m)^ +{name}\[ *\d+\]=\{{(.*)\}}", dump.stdout)
        return 10 * np.array([row.split(",") for row in rows], float)

    mrec.convert(TPR, "a.mrec")
    with mrec.open("a.mrec") as record:
        frame = record.frame or record.trajectory[0]
    for name, columns in (("x", ("x", "y", "z")), ("v", ("vx", "vy", "vz"))):
        found = np.column_stack([frame["atoms"][column] for column in columns])
        assert found == pytest.approx(shown(name), abs=1e-5)
    np.testing.assert_allclose(frame.box.vectors.T, shown("box"))
