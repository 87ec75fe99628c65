"""Small systems with force fields, and their energies from OpenMM, in kJ/mol."""

import shutil

import numpy as np
import openmm
from openmm import app, unit
from places import PROJECT

import molrec_bridge as mrec
from molrec_bridge.openmm import create_system

REFERENCE = openmm.Platform.getPlatformByName("Reference")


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
