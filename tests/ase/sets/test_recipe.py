"""From a folder of calculations to a file to train on."""

import shutil
from pathlib import Path

import ase.io
import numpy as np
import pytest
from ase import Atoms
from ase.calculators.singlepoint import SinglePointCalculator
from places import INPUTS

from molrec_bridge.ase import Trajectory


def calculation(formula, energy, force, shift=0.0):
    atoms = Atoms(formula, cell=[6, 6, 6], pbc=True)
    atoms.positions = np.arange(3.0 * len(atoms)).reshape(-1, 3) / 2 + shift
    forces = np.zeros((len(atoms), 3))
    forces[0, 0] = force
    results = {"forces": forces} | ({} if energy is None else {"energy": energy})
    atoms.calc = SinglePointCalculator(atoms, **results)
    return atoms


@pytest.mark.filterwarnings("ignore::molrec_bridge.AssumptionWarning")
def test_mixed_and_broken_outputs_become_a_filtered_and_renamed_export(command):
    for folder in ("bulk", "surface", "vasp"):
        Path("calculations", folder).mkdir(parents=True)
    good, exploded = calculation("Cu2", -1.0, 0.5), calculation("Cu2", 40.0, 25.0, shift=0.1)
    ase.io.write("calculations/bulk/a.traj", [good, exploded, calculation("Au2", -2.0, 0.1)])
    unlabelled, diverged = calculation("Cu3", None, 1.0), calculation("Cu4", np.nan, 1.0)
    rerun, oxide = calculation("Cu2", -1.001, 0.5), calculation("CuO", -3.0, 9.5)
    ase.io.write("calculations/surface/b.xyz.gz", [unlabelled, rerun, diverged, oxide])
    Path("calculations/surface/killed.xyz").write_text("5\nenergy=-1\nCu 0 0 0\n")
    Path("calculations/surface/cut.traj").write_bytes(
        Path("calculations/bulk/a.traj").read_bytes()[:90]
    )
    shutil.copyfile(INPUTS / "outcar-nwrite0/OUTCAR", "calculations/vasp/OUTCAR")

    printed = command("collect", "calculations", "set.mrec", "--require", "energy,forces")
    assert "killed.xyz" in printed and "cut.traj" in printed
    assert len(Trajectory("set.mrec")) == 7
    command(
        *("convert", "set.mrec", "train.xyz", "--where", "Cu>0,fmax<10", "--unique"),
        *("--rename", "energy=REF_energy,forces=REF_forces"),
    )

    exported = ase.io.read("train.xyz", ":")
    sources = [(atoms.info["source"], atoms.info["source_frame"]) for atoms in exported]
    assert sources == [("bulk/a.traj", 0), ("surface/b.xyz.gz", 3)]
    for atoms, given in zip(exported, (good, oxide), strict=True):
        assert atoms == given and atoms.calc is None
        assert atoms.info["REF_energy"] == given.get_potential_energy()
        assert atoms.arrays["REF_forces"].tolist() == given.get_forces().tolist()
