"""Which rows of a series go with which frames."""

import numpy as np

from molrec_bridge.model.series import Observable, Ticks, for_frames, rows_among, rows_up_to


def series(**clock):
    ticks = {name: np.array(values) for name, values in clock.items()}
    return Observable(np.arange(len(next(iter(ticks.values())))), "", **ticks)


def test_rows_follow_their_frames():
    energies = Observable(np.array([5, 6, 7]), "", time_dependent=True)
    assert for_frames(energies, np.array([2, 0])).values.tolist() == [7, 5]
    np.testing.assert_equal(for_frames(energies, np.array([1, -1])).values, [6, np.nan])


def test_steps_decide_where_a_frame_has_no_time():
    samples = series(times=[0.0, 1, 2, 3], steps=[0, 10, 20, 30])
    assert rows_among(samples, Ticks.of([2.0, 3.0], [10, 20])).tolist() == [0, 0, 1, 1]
    assert rows_among(samples, Ticks.of([2.0, None], [10, 20])).tolist() == [0, 1, 1, 0]
    assert rows_among(samples, Ticks.of([None], [None])) is None


def test_runs_put_end_to_end_are_cut_in_the_right_one():
    frames = Ticks(np.array([0.0, 2, 0, 2]), None)
    assert rows_up_to(series(times=[0.0, 1, 2, 0, 1, 2]), frames, 3).tolist() == [1, 1, 1, 1, 0, 0]
    assert rows_up_to(series(times=[0.0, 1, 2]), frames, 3) is None
