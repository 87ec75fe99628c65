"""The short ways through XTC and TRR files, against MDAnalysis's own readers."""

import numpy as np
import pytest
from MDAnalysis.lib.formats.libmdaxdr import TRRFile, XTCFile
from MDAnalysisTests import datafiles
from run_files import GROMACS, write_xtc

from molrec_bridge.errors import Notices
from molrec_bridge.formats.contract import InputFile, Job
from molrec_bridge.formats.gromacs.xtc import XTC, XtcSource, headers
from molrec_bridge.formats.mdanalysis_files import MDAnalysisSource
from molrec_bridge.options import Options


@pytest.fixture
def odd_cells(tmp_path):
    rng = np.random.default_rng(0)
    cells = [np.tril(rng.uniform(0.5, 9, (3, 3))) for _ in range(60)]
    cells[3:3] = np.zeros((3, 3)), np.diag([2, 2, 0]), np.ones((3, 3)), np.eye(3), -np.eye(3)
    with XTCFile(str(tmp_path / "cells.xtc"), "w") as file:
        for step, cell in enumerate(cells):
            file.write(rng.normal(size=(20, 3)), cell, step, step * 0.1, 1000)
    return tmp_path / "cells.xtc"


@pytest.mark.parametrize("frames", [slice(None), slice(1, None, 3)])
def test_the_frames_are_those_of_mdanalysis(odd_cells, frames):
    job = Job(Options(), Notices())
    with job.cleanup:
        for path in (odd_cells, GROMACS / "md.part0002.xtc"):
            ours, theirs = (
                list(kind(InputFile(str(path), "a.xtc", XTC, job)).read(frames))
                for kind in (XtcSource, MDAnalysisSource)
            )
            assert len(ours) > 10 and ours == theirs


def test_headers_say_what_the_frames_do(tmp_path):
    few_atoms = write_xtc(str(tmp_path / "few.xtc"), [0, 5], atoms=4)
    for path in (few_atoms, str(GROMACS / "md.part0002.xtc")):
        with XTCFile(path) as file:
            assert [h[:2] for h in headers(path)] == [(f.step, f.time) for f in file]
    for path in (str(GROMACS / "md.part0002.trr"), datafiles.TRR_multi_frame):
        with TRRFile(path) as file:
            expected = [(f.step, f.time, f.hasx, f.hasv) for f in file]
        assert [(*h[:2], "x" in h.columns, "vx" in h.columns) for h in headers(path)] == expected
