"""Small systems with force fields, and their energies from OpenMM, in kJ/mol."""

import shutil

import numpy as np
import openmm
from openmm import app, unit
from places import PROJECT

import molrec_bridge as mrec
from molrec_bridge.openmm import create_system

REFERENCE = openmm.Platform.getPlatformByName("Reference")
CHARMM_GRID = np.sin(np.arange(24 * 24) / 40).round(4)
# The values are invented.
CHARMM_PARAMETERS = f"""* Ethanol and water
*
ATOMS
MASS -1 CT 12.011
MASS -1 HC 1.008
MASS -1 OH 15.999
MASS -1 HO 1.008
MASS -1 OW 15.999
MASS -1 HW 1.008
BONDS
CT CT 220 1.53
CT HC 310 1.11
CT OH 430 1.42
OH HO 540 0.96
OW HW 450 1.00
HW HW 0 1.60
ANGLES
HC CT HC 35 108
HC CT CT 34 110 22 2.18
HC CT OH 46 109
CT CT OH 75 110
CT OH HO 57 106
HW OW HW 55 106.26
DIHEDRALS
X CT CT X 0.16 3 0
X CT OH X 0.14 3 0
CT CT OH HO 1.1 1 0
CT CT OH HO 0.2 2 180
IMPROPER
CT CT HC OH 4 0 0
CMAP
HC CT CT OH CT CT OH HO 24
{" ".join(map(str, CHARMM_GRID))}
NONBONDED nbxmod 5 e14fac 1.0
CT 0 -0.07 2.0 0 -0.01 1.9
HC 0 -0.03 1.3
OH 0 -0.19 1.8 0 -0.12 1.5
HO 0 -0.04 0.2
OW 0 -0.15 1.7
HW 0 -0.05 0.3
NBFIX
OH OW -0.3 3.3
END
"""


def ethanol(folder, *changes):
    """The sample's .gro and .top files. `changes` are old and new texts of the .top, in turn."""
    shutil.copytree(PROJECT / "fixtures/forcefield", folder, dirs_exist_ok=True)
    text = (folder / "ethanol.top").read_text()
    for old, new in zip(changes[::2], changes[1::2], strict=True):
        assert old in text
        text = text.replace(old, new, 1)
    (folder / "ethanol.top").write_text(text)
    return folder / "ethanol.gro", folder / "ethanol.top"


def ethanol_record(folder, *changes, **keywords):
    gro, top = ethanol(folder, *changes)
    mrec.convert(gro, folder / "ethanol.mrec", topology=top, force=True, **keywords)
    return folder / "ethanol.mrec"


def charmm_ethanol(folder, **keywords):
    """OpenMM's Topology and System from a PSF and a parameter file, and the positions."""
    cmap = "[ cmap ]\n2 1 5 8 9 1\n[ dihedrals ]\n5 1 6 8 2 0 30\n#ifdef POSRES"
    grid = "[ cmaptypes ]\nHC CT CT OH HO 1 2 2 0 0 0 0\n[ moleculetype ]"
    # CHARMM's water has a bond between its hydrogens, and is known by its name.
    path = ethanol_record(folder, "#ifdef POSRES", cmap, "[ moleculetype ]", grid)
    water = "[ bonds ]\n1 2 1 1 1\n1 3 1 1 1\n2 3 1 1 1\n[ angles ]\n2 1 3 1 1 1\n"
    atoms = (folder / "water.itp").read_text().partition("[ settles ]")[0]
    (folder / "water.itp").write_text(atoms.replace("1 SOL", "1 TIP3") + water)
    mrec.convert(folder / "ethanol.top", folder / "ethanol.psf")
    (folder / "ethanol.prm").write_text(CHARMM_PARAMETERS)
    psf = app.CharmmPsfFile(str(folder / "ethanol.psf"))
    psf.setBox(3, 3, 3)
    system = psf.createSystem(app.CharmmParameterSet(str(folder / "ethanol.prm")), **keywords)
    return psf.topology, system, positions_in(path)


def positions_in(path):
    """Those of the last frame, in Å."""
    with mrec.open(path) as record:
        frame = record.trajectory[-1] if record.trajectory else record.frame
    scale = 10 if frame.units["length"] == "nm" else 1
    return np.column_stack([frame["atoms"][axis] for axis in "xyz"]).astype(float) * scale


def context_of(system, positions):
    context = openmm.Context(system, openmm.VerletIntegrator(0.001), REFERENCE)
    context.setPositions(positions / 10)
    return context


def energy_in(context):
    energy = context.getState(getEnergy=True).getPotentialEnergy()
    return energy.value_in_unit(unit.kilojoule_per_mole)


def energy(system, positions):
    return energy_in(context_of(system, positions))


def record_energy(path, positions=None, **keywords):
    positions = positions_in(path) if positions is None else positions
    return energy(create_system(path, **{"rigidWater": False} | keywords), positions)


def simulation_of(topology, system, positions, integrator=None):
    integrator = integrator or openmm.VerletIntegrator(0.0005)
    simulation = app.Simulation(topology, system, integrator, REFERENCE)
    simulation.context.setPositions(positions / 10)
    return simulation
