"""What a simulation's atoms are, as a `system`."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import openmm
from openmm import app, unit

from molrec_bridge.errors import InputError, Notices
from molrec_bridge.forcefields.loading import ends_of
from molrec_bridge.forcefields.potential import UnfitError
from molrec_bridge.forcefields.storing import cuts_a_molecule, stored
from molrec_bridge.model import Array, Block, Frame
from molrec_bridge.model.checks import conform, different_element
from molrec_bridge.model.forcefield import ForceField
from molrec_bridge.model.quantities import BOND_TYPES, RESIDUE_INDEX
from molrec_bridge.openmm.forces import has_energy, potential_of

_ORDERS = {app.Single: 1.0, app.Double: 2.0, app.Triple: 3.0, app.Aromatic: 1.5, app.Amide: 1.0}


def system_of(simulation: app.Simulation, notices: Notices) -> Frame:
    """Masses and charges come from the System, and names and bonds from the Topology."""
    particles, topology = simulation.system, simulation.topology
    count = particles.getNumParticles()
    system = Frame({"atoms": {"mass": masses_of(particles)}})
    charges = _charges(particles)
    if charges is not None:
        system["atoms"]["charge"] = charges
    named = 0 if topology is None else topology.getNumAtoms()
    if named == count:
        system["atoms"].update(_labels(list(topology.atoms())))
        if topology.getNumBonds():
            system["bonds"] = _bonds(list(topology.bonds()))
    elif named:
        notices.lost(
            f"the Topology is not stored: it has {named} atoms, and the System {count} particles"
        )
    return conform(system)


def with_forcefield(
    particles: openmm.System, system: Frame, rows: Array | None, notices: Notices
) -> tuple[Frame, ForceField | None]:
    """The system, linked to the force field if that is whole for the atoms `rows`."""
    if not any(map(has_energy, particles.getForces())):
        return system, None
    bonds = system.get("bonds", Block())
    try:
        potential = potential_of(particles, system["atoms"], ends_of(bonds, 2))
        linked, forcefield = stored(potential, system, "OpenMM")
    except UnfitError as term:
        notices.lost(f"no force field is kept, as the System has {term}")
        return system, None
    if rows is not None and cuts_a_molecule(linked, rows):
        notices.lost("no force field is kept, as atomSubset has only a part of some molecule")
        return system, None
    # The topology's bonds come first. Any that only the System has are of no known order.
    if "order" in bonds:
        further = linked["bonds"].count - bonds.count
        linked["bonds"]["order"] = np.append(bonds["order"], np.full(further, np.nan))
        if "bond_type" in bonds and not further:
            linked["bonds"]["bond_type"] = bonds["bond_type"]
    forcefield.meta["source"] = {"format": "openmm"}
    return linked, forcefield


def check_same_atoms(
    simulation: app.Simulation, stored: Frame, where: str, rows: Array | None = None
) -> None:
    """Refuse a frame whose atoms are not the simulation's `rows`, in number or in element."""
    count, atoms = simulation.system.getNumParticles(), stored.get("atoms", Block())
    chosen = np.arange(count) if rows is None else rows
    if atoms.count != len(chosen):
        whose = "the simulation" if rows is None else "atomSubset"
        raise InputError(f"{where} has {atoms.count} atoms, and {whose} has {len(chosen)}")
    if simulation.topology is None or simulation.topology.getNumAtoms() != count:
        return
    symbols = _symbols(list(simulation.topology.atoms()))[chosen]
    row = different_element({"element": symbols}, atoms)
    if row is not None:
        raise InputError(
            f"{where} has other atoms than the simulation: atom {row} is "
            f"{atoms['element'][row]} there, and {symbols[row]} here"
        )


def masses_of(particles: openmm.System) -> Array:
    masses = map(particles.getParticleMass, range(particles.getNumParticles()))
    return np.array([mass.value_in_unit(unit.dalton) for mass in masses])


def _charges(particles: openmm.System) -> Array | None:
    """The charges of the `NonbondedForce`, if exactly one force of that kind has them."""
    forces = [f for f in particles.getForces() if isinstance(f, openmm.NonbondedForce)]
    if len(forces) != 1:
        return None
    parameters = map(forces[0].getParticleParameters, range(particles.getNumParticles()))
    return np.array([charge.value_in_unit(unit.elementary_charge) for charge, _, _ in parameters])


def _symbols(atoms: Sequence[app.Atom]) -> Array:
    """Virtual sites and beads have no element. Deuterium is hydrogen, and its mass tells which."""
    symbols = ["" if atom.element is None else atom.element.symbol for atom in atoms]
    return np.array(["H" if symbol == "D" else symbol for symbol in symbols], object)


def _labels(atoms: Sequence[app.Atom]) -> dict[str, Array]:
    residues = [atom.residue for atom in atoms]
    columns = {
        "name": _texts([atom.name for atom in atoms]),
        "res_name": _texts([residue.name for residue in residues]),
        "chain": _texts([residue.chain.id for residue in residues]),
        RESIDUE_INDEX: np.array([residue.index for residue in residues], np.uint64),
    }
    symbols = _symbols(atoms)
    codes = _texts([residue.insertionCode for residue in residues])
    for name, texts in (("element", symbols), ("icode", codes)):
        if (texts != "").any():
            columns[name] = texts
    for name, things in (("id", atoms), ("res_id", residues)):
        try:
            columns[name] = np.array([int(thing.id) for thing in things])
        except ValueError:  # an id may be any text, and the conventional column holds numbers
            columns[f"{name}_text"] = _texts([thing.id for thing in things])
    formal_charges = [getattr(atom, "formalCharge", None) for atom in atoms]
    if any(formal_charges):
        columns["formal_charge"] = np.array([charge or 0 for charge in formal_charges])
    return columns


def _texts(labels: Sequence[object]) -> Array:
    return np.array(["" if label is None else str(label).strip() for label in labels], object)


def _bonds(bonds: Sequence[app.topology.Bond]) -> Block:
    block = Block(
        {
            "atomi": [bond.atom1.index for bond in bonds],
            "atomj": [bond.atom2.index for bond in bonds],
        }
    )
    orders = [float(_ORDERS.get(bond.type) or bond.order or np.nan) for bond in bonds]
    if not np.isnan(orders).all():
        block["order"] = orders
    if BOND_TYPES.keys() >= set(orders):
        block["bond_type"] = [BOND_TYPES[order] for order in orders]
    return block
