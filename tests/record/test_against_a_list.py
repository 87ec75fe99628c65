"""Random appends, flushes, reopenings, truncations and conversions, against a Python list."""

import contextlib
import random
import warnings

import ase.io
import MDAnalysis as mda
import numpy as np
import pytest
from ase import Atoms

import molrec_bridge as mrec
import molrec_bridge.mdanalysis as bridge
from molrec_bridge.ase import Trajectory

SPECIES = (["O", "H", "H"], ["Ar"] * 3, ["C", "O"])


class Run:
    """A record, and the elements and positions of the frames that it must hold."""

    def __init__(self, folder, seed):
        self.random, self.folder = random.Random(seed), folder
        self.path, self.expected = folder / "0.mrec", []
        self.elements = SPECIES[0]

    def new_frames(self):
        frames = []
        for _ in range(self.random.randint(1, 3)):
            if self.random.random() < 0.15:
                self.elements = self.random.choice(SPECIES)
            # Eighths, which every host holds exactly.
            rows = [[self.random.randrange(800) / 8 for _ in "xyz"] for _ in self.elements]
            frames.append((self.elements, rows))
        return frames

    def each_new_frame(self, flush):
        for frame in self.new_frames():
            yield frame
            self.expected.append(frame)
            if self.random.random() < 0.3:
                flush()
                self.check()

    def core(self):
        units = {"length": "angstrom", "time": "ps", "mass": "amu"}
        with mrec.open(self.path, "a", units=units, sync=False) as record:
            for elements, rows in self.each_new_frame(record.flush):
                columns = dict(zip("xyz", np.transpose(rows), strict=True))
                record.trajectory.append(mrec.Frame({"atoms": {"element": elements, **columns}}))

    def ase_trajectory(self):
        with Trajectory(self.path, "a", sync=False) as trajectory:
            for frame in self.each_new_frame(trajectory.flush):
                trajectory.write(Atoms(*frame))

    def ase_write(self):
        for frame in self.new_frames():
            ase.io.write(self.path, Atoms(*frame), append=True, sync=False)
            self.expected.append(frame)

    def mdanalysis_writer(self):
        with mda.Writer(str(self.path), multiframe=True, append=True, sync=False) as writer:
            for frame in self.each_new_frame(writer.flush):
                writer.write(universe_of(*frame))

    def mdanalysis_save(self):
        frame = self.new_frames()[0]
        bridge.save(universe_of(*frame), self.path, append=True, sync=False)
        self.expected.append(frame)

    def failed_write(self):
        with contextlib.suppress(AttributeError, TypeError, mrec.InputError):
            images = [*(Atoms(*frame) for frame in self.new_frames()), None]
            ase.io.write(self.path, images, append=True, sync=False)

    def truncate(self):
        with mrec.open(self.path, "a", sync=False) as record:
            if len(record.trajectory):
                length = self.random.randint(1, len(record.trajectory))
                record.trajectory.truncate(length)
                del self.expected[length:]

    def convert(self):
        target = self.folder / f"{len(list(self.folder.iterdir()))}.mrec"
        layout = self.random.choice([None, "ragged"])
        compression = self.random.choice([None, "zstd"])
        mrec.convert(self.path, target, layout=layout, compression=compression, sync=False)
        self.path = target

    def check(self):
        images = ase.io.read(self.path, ":")
        assert [(list(a.symbols), a.positions.tolist()) for a in images] == self.expected


def universe_of(elements, rows):
    universe = mda.Universe.empty(len(elements), trajectory=True)
    universe.add_TopologyAttr("elements", elements)
    universe.atoms.positions = rows
    return universe


APPENDS = [Run.core, Run.ase_trajectory, Run.ase_write, Run.mdanalysis_writer, Run.mdanalysis_save]
SEEDS = [*range(6), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(6, 60))]


@pytest.mark.parametrize("seed", SEEDS)
def test_a_record_behaves_as_a_list(tmp_path, seed):
    run = Run(tmp_path, seed)
    actions = [APPENDS[seed % len(APPENDS)]]
    actions += run.random.choices([*APPENDS, Run.failed_write, Run.truncate, Run.convert], k=9)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for action in actions:
            action(run)
            run.check()
    assert mrec.validate(run.path).errors == []
