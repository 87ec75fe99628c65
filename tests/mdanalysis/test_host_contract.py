"""MDAnalysis's own suites for readers, writers and parsers, with nothing overridden."""

import MDAnalysis as mda
import numpy as np
import pytest
from MDAnalysisTests.coordinates.base import BaseReference, BaseWriterTest, MultiframeReaderTest
from MDAnalysisTests.datafiles import COORDINATES_TOPOLOGY, PSF
from MDAnalysisTests.topology.base import ParserBase

import molrec_bridge.mdanalysis as bridge


class Reference(BaseReference):
    def __init__(self, path):
        super().__init__()
        self.trajectory, self.topology = str(path), COORDINATES_TOPOLOGY
        self.reader, self.writer, self.ext = bridge.MRECReader, bridge.MRECWriter, "mrec"
        self.container_format = self.changing_dimensions = True
        universe = mda.Universe(COORDINATES_TOPOLOGY)
        with mda.Writer(self.trajectory) as writer:
            for number in range(self.n_frames):
                ts = universe.trajectory.ts
                ts.positions = self.iter_ts(number).positions
                ts.time, ts.dt, ts.frame = float(number), 1.0, number
                ts.dimensions = self.dimensions_second_frame if number else self.dimensions
                writer.write(universe)
        assert np.array_equal(ts.positions, self.last_frame.positions)


@pytest.fixture(scope="module")
def reference_path(tmp_path_factory):
    return tmp_path_factory.mktemp("reference") / "reference.mrec"


@pytest.fixture(scope="module")
def ref(reference_path):
    return Reference(reference_path)


class TestReader(MultiframeReaderTest):
    pass


class TestWriter(BaseWriterTest):
    pass


class TestParser(ParserBase):
    parser = bridge.MRECParser
    expected_attrs = [  # noqa: RUF012
        *("ids", "names", "types", "masses", "charges", "resids", "resnames", "segids"),
        *("bonds", "angles", "dihedrals", "impropers", "cmaps"),
    ]
    expected_n_atoms, expected_n_residues, expected_n_segments = 3341, 214, 1

    @pytest.fixture(scope="class")
    @staticmethod
    def filename(tmp_path_factory):
        path = tmp_path_factory.mktemp("parser") / "adk.mrec"
        source = mda.Universe(PSF)
        if not hasattr(source.atoms, "cmaps"):
            source.add_TopologyAttr("cmaps", [])
        bridge.save(source, path)
        return str(path)
