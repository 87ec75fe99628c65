"""MDTraj's HDF5 files, written by MDTraj."""

from pathlib import Path

import pytest
from engine_outputs import close, converted, rows
from MDAnalysisTests import datafiles as md

mdtraj = pytest.importorskip("mdtraj")
pytest.importorskip("tables")


def test_what_mdtraj_wrote(command):
    given = mdtraj.load("solvated.xtc", top="solvated.pdb")[:2]
    with mdtraj.formats.HDF5TrajectoryFile("a.h5", "w") as file:
        file.topology = given.topology
        cell = given.unitcell_lengths, given.unitcell_angles
        file.write(given.xyz, [5, 10], *cell, velocities=-given.xyz, potentialEnergy=[-1, -2])
    frames, _, _, units = converted(command, "a.h5")
    last, atoms = frames[1], list(given.topology.atoms)
    assert close(rows(last), given.xyz[1] * 10, 1e-5) and close(rows(last, "v"), -rows(last))
    assert close(last.box.vectors.T, given.unitcell_vectors[1] * 10, 1e-4)
    assert (last.time, last.meta["pe"], units["energy"]) == (10, -2, "kJ/mol")
    assert last["atoms"]["name"].tolist() == [atom.name for atom in atoms]
    assert last["atoms"]["res_id"].tolist() == [atom.residue.resSeq for atom in atoms]
    assert last["bonds"]["atomj"].tolist() == [bond[1].index for bond in given.topology.bonds]


def test_a_file_whose_attributes_follow_its_frames(command):
    given = mdtraj.load(md.XTC, top=md.GRO, atom_indices=range(1200))
    given.save("a.h5")
    if Path("a.h5").read_bytes().index(b"Pande") < 50_000:
        pytest.skip("this PyTables puts the attributes first")
    assert close(rows(converted(command, "a.h5").frames[-1]), given.xyz[-1] * 10, 1e-4)
