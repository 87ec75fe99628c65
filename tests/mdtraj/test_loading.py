"""Records in MDTraj, against what MDTraj reads from the files that they were made from."""

import numpy as np
import pytest
from engine_outputs import close
from places import FIXTURES
from run_files import frame, write_record

import molrec_bridge as mrec

mdtraj = pytest.importorskip("mdtraj")
bridge = pytest.importorskip("molrec_bridge.mdtraj")

RUN, TOPOLOGY = str(FIXTURES / "amber/md1.nc"), str(FIXTURES / "amber/peptide.prmtop")


@pytest.fixture(scope="module")
def record(tmp_path_factory):
    path = tmp_path_factory.mktemp("run") / "run.mrec"
    mrec.convert(RUN, path, topology=TOPOLOGY)
    return path


def described(trajectory):
    topology = trajectory.topology
    atoms = [(a.name, a.element, a.residue.name, a.residue.index) for a in topology.atoms]
    return atoms, sorted(sorted((a.index, b.index)) for a, b in topology.bonds)


@pytest.mark.parametrize("options", [{}, {"stride": 2, "atom_indices": [4, 6, 8]}, {"frame": 3}])
def test_load(record, options):
    ours, theirs = bridge.load(record, **options), mdtraj.load(RUN, top=TOPOLOGY, **options)
    assert close(ours.xyz, theirs.xyz) and close(ours.time, theirs.time)
    assert ours.unitcell_lengths is None
    # MDTraj renames some hydrogens and caps' carbons as it reads a prmtop.
    assert [a[1:] for a in described(ours)[0]] == [a[1:] for a in described(theirs)[0]]
    assert described(ours)[1] == described(theirs)[1]


def test_analysis_finds_the_backbone(record):
    ours, theirs = bridge.load(record), mdtraj.load(RUN, top=TOPOLOGY)
    assert close(mdtraj.compute_phi(ours)[1], mdtraj.compute_phi(theirs)[1], 1e-5)


def test_iterload(record):
    chunks = list(bridge.iterload(record, chunk=2, stride=2, skip=1, atom_indices=[0, 1]))
    assert [len(chunk) for chunk in chunks] == [2, 1]
    assert close(mdtraj.join(chunks).xyz, mdtraj.load(RUN, top=TOPOLOGY).xyz[1::2, :2])
    assert [len(chunk) for chunk in bridge.iterload(record, chunk=0)] == [6]


def test_a_cell_on_other_axes_keeps_its_distances(here):
    cell = np.array([[0, 9, 1], [8, 0, 0], [1, 2, 7]])
    positions = [[1, 1, 1], cell[0] + cell[2] + [1, 1, 2.5]]
    write_record("a.mrec", [frame(positions, cell, element=["Na", "Cl"])])
    assert close(mdtraj.compute_distances(bridge.load("a.mrec"), [[0, 1]]), [[0.15]])


@pytest.mark.parametrize("options", [{"stride": 0}, {"atom_indices": [22]}, {"frame": 6}])
def test_what_the_record_does_not_have(record, options):
    with pytest.raises(mrec.InputError, match=next(iter(options))):
        bridge.load(record, **options)
