"""What a conversion leaves as it is, while the frames change, is named in a warning."""

import numpy as np
import pytest
from run_files import copy_sample_run, frame, write_record

import molrec_bridge as mrec

pytestmark = [pytest.mark.usefixtures("here"), pytest.mark.filterwarnings("error::UserWarning")]

CORNERS = [[1, 1, 1], [2, 1, 1], [1, 3, 1], [1, 1, 4]]


def part(path, times, **observables):
    frames = [frame(CORNERS, step=10 * time, time=float(time)) for time in times]
    return write_record(path, frames, **observables)


@pytest.mark.parametrize("clock", [{"times": [0, 1, 2, 3]}, {"steps": [0, 10, 20, 30]}])
def test_energies_of_replaced_frames_are_named(clock):
    energy = mrec.Observable(np.arange(4.0), "an energy", **clock)
    early = mrec.Observable(np.zeros(1), "before the restart", times=[0])
    part("run.mrec", range(4), energy=energy, early=early)
    with pytest.warns(mrec.LossWarning, match="keeps the values of 'energy' from the frames"):
        mrec.convert(part("b.mrec", [2, 3, 4]), "run.mrec", join="time", append=True)


def test_a_restart_from_the_last_frame_outdates_nothing():
    part("run.mrec", range(4), energy=mrec.Observable(np.arange(4.0), "e", times=range(4)))
    assert mrec.convert(part("b.mrec", [3, 4]), "run.mrec", join="time", append=True).dropped == 1


def test_energies_that_came_ahead_of_their_frames_are_not_outdated():
    part("run.mrec", range(4), energy=mrec.Observable(np.arange(6.0), "e", times=range(6)))
    assert (
        mrec.convert(part("b.mrec", [2, 3, 5]), "run.mrec", join="time", append=True).dropped == 2
    )


def test_a_selection_names_the_values_for_each_atom_that_it_does_not_cut():
    energy = mrec.Observable(np.ones(4), "a number for each of four frames", time_dependent=True)
    part("a.mrec", range(4), rmsf=mrec.Observable(np.ones(4), "for each atom"), energy=energy)
    mrec.convert("a.mrec", "all.mrec", select="all")
    with pytest.warns(mrec.LossWarning, match="so 'rmsf' of a.mrec will have values for all 4"):
        mrec.convert("a.mrec", "b.mrec", select="index 0:1")


@pytest.mark.parametrize("first", [False, True])
def test_frames_that_were_moved_do_not_meet_others_in_silence(first):
    centred = {"center": "all"}
    mrec.convert(part("a.mrec", [0, 1]), "run.mrec", **centred if first else {})
    moved, unmoved = ("run.mrec", "b.mrec") if first else ("b.mrec", "run.mrec")
    message = f"of {moved} have been through --center, and those of {unmoved} have not"
    with pytest.warns(mrec.AssumptionWarning, match=message):
        mrec.convert(part("b.mrec", [2, 3]), "run.mrec", append=True, **{} if first else centred)


def test_frames_that_were_moved_alike_meet_without_a_warning():
    mrec.convert(part("a.mrec", [0, 1]), "run.mrec", center="all")
    mrec.convert(part("b.mrec", [2, 3]), "run.mrec", center="all", append=True)
    mrec.convert(part("c.mrec", [4, 5]), "centred.mrec", center="all")
    assert mrec.convert("centred.mrec", "run.mrec", append=True).frames == 2


@pytest.mark.parametrize("name", ["md.log", "md.mdp", "md.cpt"])
def test_the_other_files_of_a_gromacs_run_are_for_attaching(name):
    copy_sample_run()
    with open(name, "w") as file:
        file.write("      :-) GROMACS - gmx mdrun, 2024.1 (-:\n")
    with pytest.raises(mrec.InputError, match=f"{name} is the .* of a GROMACS run.*--attach"):
        mrec.convert([name, "md.part0001.xtc"], "run.mrec", topology="md.tpr")
