"""Random appends, edits, truncations, conversions and kills, against a plain list of frames.

It uses only the public interface, so that it also runs on an earlier release.
"""

import itertools
import os
import shutil
import signal
import tempfile
import traceback
import warnings
from pathlib import Path
from typing import NamedTuple

import ase.io
import MDAnalysis as mda
import numpy as np
import pytest
from ase import Atoms
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

import molrec_bridge as mrec
import molrec_bridge.mdanalysis as bridge
from molrec_bridge.ase import Trajectory

EDGE = 16.0
# In eighths, which every host holds exactly.
SHAPES = {
    "OHH": np.array([[0, 0, 0], [1, 0, 0], [-0.25, 0.875, 0.125]]),
    "CNOS": np.array([[0, 0, 0], [1.25, 0, 0], [0, 1.375, 0], [0, 0, 1.5]]),
}
STRIDE = np.array([3.0, 0.5, -2.0])
UNITS = {"length": "angstrom", "time": "ps", "mass": "amu"}
counts, places = st.integers(1, 3), st.integers(0, 20)


class Row(NamedTuple):
    """A frame, and what belongs to it."""

    elements: str
    positions: np.ndarray
    #: None where the writer was given none.
    step: int | None
    #: Its row of the observable.
    gap: float

    def atoms(self):
        info = {} if self.step is None else {"step": self.step}
        return Atoms(self.elements, self.positions, cell=[EDGE] * 3, pbc=True, info=info)

    def frame(self):
        columns = dict(zip("xyz", self.positions.T, strict=True), element=list(self.elements))
        return mrec.Frame({"atoms": columns}, box=mrec.Box(EDGE * np.eye(3)), step=self.step)

    def universe(self):
        universe = mda.Universe.empty(len(self.elements), trajectory=True)
        universe.add_TopologyAttr("elements", list(self.elements))
        universe.atoms.positions, universe.dimensions = self.positions, [EDGE] * 3 + [90] * 3
        return universe


# Each of these writes some rows, and returns what is then still to be closed.
def with_open(path, rows):
    record = mrec.open(path, "a", units=UNITS, sync=False)
    for row in rows:
        record.trajectory.append(row.frame())
    return record


def with_trajectory(path, rows):
    trajectory = Trajectory(path, "a", sync=False)
    for row in rows:
        trajectory.write(row.atoms())
    return trajectory


def with_ase_write(path, rows):
    for row in rows:
        ase.io.write(path, row.atoms(), append=True, sync=False)


def with_mdanalysis_writer(path, rows):
    writer = mda.Writer(str(path), multiframe=True, append=True, sync=False)
    for row in rows:
        writer.write(row.universe())
    return writer


def with_save(path, rows):
    for row in rows:
        bridge.save(row.universe(), path, append=True, sync=False)


WRITERS_OF_STEPS = [with_open, with_trajectory, with_ase_write]
writers = st.sampled_from([*WRITERS_OF_STEPS, with_mdanalysis_writer, with_save])


def run_and_kill(work):
    if (child := os.fork()) == 0:
        try:
            _still_open = work()
            os.kill(os.getpid(), signal.SIGKILL)
        except BaseException:
            traceback.print_exc()
        os._exit(1)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGKILL


class RecordAndModel(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder = Path(tempfile.mkdtemp())
        self.numbers = itertools.count(1)
        self.path = self.folder / "0.mrec"
        self.rows = []
        #: How many of the frames the observable has a row for.
        self.labelled = 0
        #: What a fit has laid frames on. The record remembers it, even once that frame is gone.
        self.reference = None

    def teardown(self):
        shutil.rmtree(self.folder)

    def new_rows(self, count, elements, has_steps=True):
        """The molecule, moving on from where the last frame has it."""
        start = self.rows[-1].positions[0] if self.rows else np.full(3, 4.0)
        numbers = itertools.islice(self.numbers, count)
        return [
            Row(elements, SHAPES[elements] + start + n * STRIDE, 10 * k if has_steps else None, k)
            for n, k in enumerate(numbers, 1)
        ]

    def label(self):
        with mrec.open(self.path, "a", sync=False) as record:
            gaps = np.array([row.gap for row in self.rows], float)
            record.observables["gap"] = mrec.Observable(gaps, "the gap", time_dependent=True)
        self.labelled = len(self.rows)

    @initialize(write=writers)
    def start(self, write):
        self.append(write, 3, "OHH", is_killed=False)
        self.label()

    @rule(
        write=writers,
        count=st.integers(1, 4),
        elements=st.sampled_from(["OHH", "OHH", "OHH", "CNOS"]),
        is_killed=st.booleans(),
    )
    def append(self, write, count, elements, is_killed):
        rows = self.new_rows(count, elements, write in WRITERS_OF_STEPS)
        if is_killed and hasattr(os, "fork"):
            run_and_kill(lambda: write(self.path, rows))
        elif (writer := write(self.path, rows)) is not None:
            writer.close()
        self.rows += rows

    @rule()
    def fail_to_append(self):
        images = [row.atoms() for row in self.new_rows(2, "OHH")]
        with pytest.raises(mrec.InputError):
            ase.io.write(self.path, [*images, None], append=True, sync=False)

    @rule(
        start=places,
        stop=places,
        edit=st.sampled_from(["swap", "keep", "reverse", "delete", "put back"]),
    )
    def edit(self, start, stop, edit):
        self.label()
        first, second = sorted(place % len(self.rows) for place in (start, ~stop))
        with Trajectory(self.path, "r+", sync=False) as frames:
            for each in (frames, self.rows):
                if edit == "keep":
                    each[:] = each[first : second + 1]
                elif edit == "delete":
                    del each[first:second]
                elif edit == "swap":
                    each[first], each[second] = each[second], each[first]
                elif edit == "reverse":
                    each[:] = each[::-1]
                else:
                    each[first] = each[first]
        self.labelled = len(self.rows)

    @rule(place=places)
    def change_in_place(self, place):
        place, gap = place % self.labelled, -next(self.numbers)
        with mrec.open(self.path, "a", sync=False) as record:
            record.observables["gap"].values[place] = gap
        self.rows[place] = self.rows[place]._replace(gap=gap)

    @rule(place=places, is_killed=st.booleans())
    def truncate(self, place, is_killed):
        self.label()
        self.labelled = length = 1 + place % len(self.rows)

        def work():
            record = mrec.open(self.path, "a", sync=False)
            record.trajectory.truncate(length)
            return record

        run_and_kill(work) if is_killed and hasattr(os, "fork") else work().close()
        del self.rows[length:]

    @rule(layout=st.sampled_from([None, "ragged"]), compression=st.sampled_from([None, "zstd"]))
    def go_on_with_a_copy(self, layout, compression):
        copy = self.folder / f"{next(self.numbers)}.mrec"
        mrec.convert(self.path, copy, layout=layout, compression=compression, sync=False)
        self.path = copy

    def convert_and_append(self, images, **flags):
        source = self.folder / "more.traj"
        ase.io.write(source, images)
        mrec.convert(source, self.path, append=True, sync=False, **flags)

    def can_unwrap(self):
        """After a fitted frame the path goes on from where it was before the fit."""
        is_rigid = {row.elements for row in self.rows} == {"OHH"}
        return is_rigid and not np.array_equal(self.rows[-1].positions, self.reference)

    @precondition(can_unwrap)
    @rule(count=counts)
    def append_unwrapped(self, count):
        """The path goes on from the last frame, though the file has it inside the cell."""
        rows = self.new_rows(count, "OHH", has_steps=False)
        wrapped = [row._replace(positions=row.positions % EDGE).atoms() for row in rows]
        self.convert_and_append(wrapped, unwrap=True)
        self.rows += rows

    def can_fit(self):
        is_rigid = {row.elements for row in self.rows} == {"OHH"}
        first = self.rows[0].positions
        return is_rigid and (self.reference is None or np.array_equal(self.reference, first))

    @precondition(can_fit)
    @rule(count=counts)
    def append_fitted(self, count):
        """The molecule is rigid, so each frame comes to lie on the record's first."""
        rows = self.new_rows(count, "OHH", has_steps=False)
        self.convert_and_append([row.atoms() for row in rows], fit="all")
        self.reference = self.rows[0].positions
        self.rows += [row._replace(positions=self.reference) for row in rows]

    @invariant()
    def has_what_the_model_has(self):
        images = ase.io.read(self.path, ":")
        assert ["".join(atoms.symbols) for atoms in images] == [row.elements for row in self.rows]
        for atoms, row in zip(images, self.rows, strict=True):
            np.testing.assert_allclose(atoms.positions, row.positions, rtol=0, atol=1e-4)
        with mrec.open(self.path) as record:
            for frame, row in zip(record.trajectory, self.rows, strict=True):
                assert row.step in (None, frame.step)
            gaps = record.observables["gap"].values.tolist()
            assert gaps == [row.gap for row in self.rows[: self.labelled]]

    @rule()
    def validate(self):
        assert mrec.validate(self.path).errors == []


@pytest.mark.parametrize("examples", [8, pytest.param(150, marks=pytest.mark.slow)])
def test_a_record_behaves_as_its_model(examples):
    limits = settings(
        max_examples=examples,
        stateful_step_count=12,
        phases=[Phase.generate],
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        run_state_machine_as_test(seed(examples)(RecordAndModel), settings=limits)
