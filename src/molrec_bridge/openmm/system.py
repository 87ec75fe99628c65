"""A record's force field as an OpenMM `System`."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import openmm
from openmm import app, unit

from molrec_bridge.errors import InputError, Notices
from molrec_bridge.forcefields.loading import atomic_numbers_of, labels_of, loaded
from molrec_bridge.forcefields.potential import (
    KJ_PER_KCAL,
    Potential,
    Terms,
    UnfitError,
    keys_of,
    positions,
    repulsion_and_attraction,
)
from molrec_bridge.model import Array, Frame, Parts
from molrec_bridge.model.frame import columns_of
from molrec_bridge.model.quantities import ENDPOINTS
from molrec_bridge.model.transforms import Rescaler, units_of
from molrec_bridge.model.units import Units
from molrec_bridge.openmm.states import METHODS, OPENMM, reduced_cell
from molrec_bridge.record.record import Record
from molrec_bridge.record.record import open as open_record
from molrec_bridge.storage.stores.locations import PathLike

_RADIANS = np.pi / 180
_SITES = {
    "virtual_site.average2": openmm.TwoParticleAverageSite,
    "virtual_site.average3": openmm.ThreeParticleAverageSite,
    "virtual_site.outofplane3": openmm.OutOfPlaneSite,
}
#: A number in nm or daltons, or a quantity.
Amount: TypeAlias = float | unit.Quantity


@contextlib.contextmanager
def _opened(record: Record | PathLike) -> Iterator[Record]:
    with (
        contextlib.nullcontext(record) if isinstance(record, Record) else open_record(record) as it
    ):
        yield it


def _last_frame(record: Record) -> Frame:
    """With the system, in OpenMM's units."""
    frames = record.trajectory
    state = frames[-1] if frames is not None and len(frames) else record.frame
    frame = Parts(record.system, state).joined() if state else record.system
    if frame is None or "atoms" not in frame:
        raise InputError(f"{record.path} has no atoms")
    units = units_of(frame, Units({}))
    if units.is_reduced:
        raise InputError(f"{record.path} is in reduced units, which OpenMM does not have")
    return Rescaler(units, OPENMM.units, record.path, Notices())(Parts(None, frame)).state


def _box_vectors(frame: Frame) -> Array | None:
    box = frame.box
    return reduced_cell(box)[0] if box and box.boundary.all() and box.volume else None


def create_topology(record: Record | PathLike) -> app.Topology:
    """The atoms, residues, bonds and last box of a record, as a `Simulation` needs them.

    Parameters
    ----------
    record : Record, str or path
    """
    with _opened(record) as opened:
        frame = _last_frame(opened)
    atoms, topology = frame["atoms"], app.Topology()
    numbers = atomic_numbers_of(atoms, atoms.get("mass", np.full(atoms.count, 1e3)))
    elements = {n: app.Element.getByAtomicNumber(n) for n in set(numbers.tolist()) - {0}}
    labels = labels_of(atoms, numbers)
    chains = atoms.get("chain", atoms.get("segid", np.full(atoms.count, "A"))).tolist()
    chain, residue, added = None, None, []
    for name, index, number, residue_name, label, z in zip(*labels, chains, numbers, strict=True):
        if residue is None or residue.index != index:
            chain = chain if chain and chain.id == label else topology.addChain(label)
            residue = topology.addResidue(residue_name, chain, str(number))
        added.append(topology.addAtom(name, elements.get(z), residue))
    bonds = columns_of(frame, "bonds")
    for i, j in zip(*(bonds.get(end, ()) for end in ENDPOINTS[:2]), strict=True):
        topology.addBond(added[i], added[j])
    if (vectors := _box_vectors(frame)) is not None:
        topology.setPeriodicBoxVectors([openmm.Vec3(*row) for row in vectors.tolist()])
    return topology


class _Reach(NamedTuple):
    """How nonbonded forces are summed."""

    method: str
    cutoff: Amount
    switch: Amount | None
    has_tail: bool


def create_system(
    record: Record | PathLike,
    nonbondedMethod: object = app.NoCutoff,
    nonbondedCutoff: Amount = 1.0 * unit.nanometer,
    constraints: object = None,
    rigidWater: bool | None = True,
    *,
    removeCMMotion: bool = True,
    hydrogenMass: Amount | None = None,
    ewaldErrorTolerance: float = 0.0005,
    switchDistance: Amount | None = None,
    flexibleConstraints: bool = False,
    useDispersionCorrection: bool = True,
) -> openmm.System:
    """The OpenMM `System` of a record's force field, with the box of its last frame.

    The keywords and their defaults are those of OpenMM's `createSystem`.

    Parameters
    ----------
    record : Record, str or path
    nonbondedMethod : object
        `NoCutoff`, `CutoffNonPeriodic`, `CutoffPeriodic`, `Ewald`, `PME` or `LJPME`.
    nonbondedCutoff : distance
        The record's own cutoffs, if it has any, are not used.
    constraints : object
        None, `HBonds`, `AllBonds` or `HAngles`, in addition to those of the force field.
    rigidWater : bool
        Water for which the force field has no force constants is rigid in any case.
    removeCMMotion : bool
    hydrogenMass : mass, optional
        Taken from the atom that each hydrogen is bonded to. Rigid water keeps its masses.
    ewaldErrorTolerance : float
    switchDistance : distance, optional
        Where Lennard-Jones starts to be switched off.
    flexibleConstraints : bool
        Keep the energy of what is constrained.
    useDispersionCorrection : bool
    """
    method = next((name for name in METHODS if getattr(app, name) is nonbondedMethod), None)
    if method is None:
        raise InputError(f"nonbondedMethod must be one of openmm.app's {', '.join(METHODS)}")
    if constraints not in (None, app.HBonds, app.AllBonds, app.HAngles):
        raise InputError("constraints must be None, or openmm.app's HBonds, AllBonds or HAngles")
    with _opened(record) as opened:
        name, forcefield = opened.path, opened.forcefield
        if forcefield is None:
            raise InputError(
                f"{name} has no force field; convert it with a .prmtop, a .top or a LAMMPS script"
            )
        frame = _last_frame(opened)
    try:
        potential = loaded(forcefield, frame)
        potential.check_physical()
    except UnfitError as error:
        raise InputError(f"{name} has {error}, which cannot be given to OpenMM") from None
    potential.rescale(KJ_PER_KCAL, 0.1)
    system = openmm.System()
    if (vectors := _box_vectors(frame)) is not None:
        system.setDefaultPeriodicBoxVectors(*vectors)
    elif method not in METHODS[:2]:
        raise InputError(f"{method} needs a periodic box, and {name} has none")
    numbers = atomic_numbers_of(frame["atoms"], potential.masses)
    is_rigid_water = _constrain(potential, numbers, constraints, rigidWater, flexibleConstraints)
    for mass in _masses(potential, numbers == 1, is_rigid_water, hydrogenMass).tolist():
        system.addParticle(mass)
    for atoms, (length,) in _listed(potential["constraint.fixed"]):
        system.addConstraint(*atoms, length)
    for form, kind in _SITES.items():
        for (site, *atoms), weights in _listed(potential[form]):
            system.setVirtualSite(site, kind(*atoms, *weights))
    reach = _Reach(method, nonbondedCutoff, switchDistance, useDispersionCorrection)
    nonbonded = _nonbonded_forces(potential, reach)
    nonbonded[0].setEwaldErrorTolerance(ewaldErrorTolerance)
    for force in (*_bonded_forces(potential), *nonbonded):
        system.addForce(force)
    if removeCMMotion:
        system.addForce(openmm.CMMotionRemover())
    return system


def _listed(terms: Terms) -> Iterator[tuple[list[int], list[float]]]:
    return zip(terms.atoms.tolist(), terms.values.tolist(), strict=True)


def _waters(potential: Potential, numbers: Array) -> Array:
    """For each atom, whether its molecule is an oxygen, two hydrogens and any virtual sites."""
    molecule_of = potential.molecules()
    kinds = (numbers == 8, numbers == 1, potential.masses > 0)
    counts = np.column_stack([np.bincount(molecule_of, is_kind) for is_kind in kinds])
    return np.asarray((counts == (1, 2, 3)).all(axis=1)[molecule_of])


def _constrain(
    potential: Potential,
    numbers: Array,
    level: object,
    rigid_water: bool | None,
    keeps_energy: bool,
) -> Array:
    """Turn bonds and angles into constraints. Returns which atoms are of rigid water."""
    count, is_water, is_hydrogen = potential.count, _waters(potential, numbers), numbers == 1
    springs = potential["bond.harmonic"]
    is_flexible = np.isin(np.arange(count), springs.atoms[springs.values[:, 0] != 0])
    is_rigid_water = is_water & (rigid_water is not False or ~is_flexible)
    stated = potential.pop("constraint.fixed")
    fixed = [stated.where((is_rigid_water | ~is_water)[stated.atoms[:, 0]])]
    # In both forms the length comes last.
    bonds = Terms(
        potential.bonds(), np.vstack([springs.values[:, 1:], potential["bond.morse"].values[:, 2:]])
    )
    is_wanted = is_rigid_water[bonds.atoms[:, 0]] | (level in (app.AllBonds, app.HAngles))
    is_wanted |= (level is app.HBonds) & is_hydrogen[bonds.atoms].any(axis=1)
    has_mass = (potential.masses[bonds.atoms] > 0).all(axis=1)
    fixed.append(bonds.where(is_wanted & has_mass & (bonds.values[:, 0] > 0)))
    bond_keys, lengths = keys_of(bonds.atoms, count), np.append(bonds.values, np.nan)
    for form in ("angle.harmonic", "angle.charmm"):
        atoms, values = angles = potential.pop(form)
        hydrogens = is_hydrogen[atoms[:, ::2]].sum(axis=1)
        is_wanted = (level is app.HAngles) & (hydrogens + (numbers[atoms[:, 1]] == 8) >= 2)
        a, b = (lengths[positions(bond_keys, keys_of(atoms[:, n : n + 2], count))] for n in (0, 1))
        base = np.sqrt(a * a + b * b - 2 * a * b * np.cos(values[:, 1] * _RADIANS))
        is_wanted = (is_wanted | is_rigid_water[atoms[:, 1]]) & (base > 0)
        fixed.append(Terms(atoms[:, ::2], base[:, None]).where(is_wanted))
        potential.add(form, *angles.where(~is_wanted | keeps_energy))
    joined = Terms.joined(fixed)
    keys, firsts = np.unique(keys_of(joined.atoms, count), return_index=True)
    potential.add("constraint.fixed", *joined.where(firsts))
    for form in () if keeps_energy else ("bond.harmonic", "bond.morse"):
        terms = potential[form]
        terms.values[np.isin(keys_of(terms.atoms, count), keys), 0] = 0
    return np.asarray(is_rigid_water)


def _masses(
    potential: Potential, is_hydrogen: Array, is_kept: Array, wanted: Amount | None
) -> Array:
    masses = potential.masses.copy()
    if wanted is not None:
        mass = wanted.value_in_unit(unit.dalton) if isinstance(wanted, unit.Quantity) else wanted
        bonds = np.unique(np.vstack([potential.bonds(), potential.bonds()[:, ::-1]]), axis=0)
        is_heavy = ~is_hydrogen & (masses > 0) & ~is_kept
        first, second = bonds.T
        is_to_hydrogen = is_hydrogen[first] & is_heavy[second]
        light, heavy = bonds[is_to_hydrogen].T
        np.subtract.at(masses, heavy, mass - masses[light])
        masses[light] = mass
    return masses


def _custom(kind: str, energy: str, *parameters: str) -> Any:
    force = getattr(openmm, f"Custom{kind}Force")(energy)
    for name in parameters:
        getattr(force, f"addPer{kind}Parameter")(name)
    return force


def _bonded_forces(potential: Potential) -> Iterator[openmm.Force]:
    potential.fold_opls()
    atoms, values = potential.pop("angle.charmm")
    potential.add("angle.harmonic", atoms, values[:, :2])
    potential.add("bond.harmonic", atoms[:, ::2], values[:, 2:])
    potential.add("dihedral.periodic", *potential.pop("improper.periodic"))
    # The CUDA and OpenCL platforms take no periodicity of zero, which is a constant.
    cosines = potential.pop("dihedral.periodic")
    atoms, values = cosines.where(cosines.values[:, 1] == 0)
    constants = values[:, 0] * (1 + np.cos(values[:, 2] * _RADIANS))
    potential.add("dihedral.rb", atoms, np.outer(constants, np.eye(6)[0]))
    potential.add("dihedral.periodic", *cosines.where(cosines.values[:, 1] != 0))
    for form, terms in potential.terms.items():
        rows = _listed(terms.where(terms.values[:, 0] != 0))
        if form == "bond.harmonic":
            force = openmm.HarmonicBondForce()
            for ends, (k, r0) in rows:
                force.addBond(*ends, r0, 2 * k)
        elif form == "bond.morse":
            force = _custom("Bond", "d0*(1-exp(-alpha*(r-r0)))^2", "d0", "alpha", "r0")
            for ends, parameters in rows:
                force.addBond(*ends, parameters)
        elif form == "angle.harmonic":
            force = openmm.HarmonicAngleForce()
            for ends, (k, theta0) in rows:
                force.addAngle(*ends, theta0 * _RADIANS, 2 * k)
        elif form == "dihedral.periodic":
            force = openmm.PeriodicTorsionForce()
            for ends, (k, periodicity, phase) in rows:
                force.addTorsion(*ends, round(periodicity), phase * _RADIANS, k)
        elif form == "dihedral.rb":
            force = openmm.RBTorsionForce()
            for ends, parameters in _listed(terms):
                force.addTorsion(*ends, *parameters)
        elif form == "improper.harmonic":
            force = _custom("Torsion", "k*(abs(theta)-theta0)^2", "k", "theta0")
            for ends, (k, chi0) in rows:
                force.addTorsion(*ends, [k, chi0 * _RADIANS])
        elif form == "cmap.charmm":
            force = openmm.CMAPTorsionForce()
            for grid in potential.grids:
                if len(grid) % 2:
                    raise InputError("OpenMM cannot hold a CMAP with an odd number of points")
                force.addMap(
                    len(grid), np.roll(grid, len(grid) // 2, axis=(0, 1)).T.ravel().tolist()
                )
            for ends, (number,) in _listed(terms):
                force.addTorsion(int(number), *ends[:4], *ends[1:])
        else:
            continue
        yield force


def _nonbonded_forces(potential: Potential, reach: _Reach) -> list[Any]:
    """The `NonbondedForce`, and a table of Lennard-Jones if that does not mix as OpenMM's does."""
    plain = openmm.NonbondedForce()
    plain.setNonbondedMethod(getattr(plain, reach.method))
    plain.setUseDispersionCorrection(reach.has_tail)
    forces, lj = [plain], potential.lj[potential.type_of]
    if potential.cross or potential.mixing != "arithmetic":
        forces.append(_tabulated(potential, reach))
        lj = lj * (0, 1)
    for charge, (epsilon, sigma) in zip(potential.charges.tolist(), lj.tolist(), strict=True):
        plain.addParticle(charge, sigma, epsilon)
    for atoms, (epsilon, sigma, product) in _listed(potential.pairs):
        plain.addException(*atoms, product, sigma or 1, epsilon)
    for force in forces:
        force.setCutoffDistance(reach.cutoff)
        if reach.switch and reach.method != "NoCutoff":
            force.setUseSwitchingFunction(True)
            force.setSwitchingDistance(reach.switch)
    return forces


def _tabulated(potential: Potential, reach: _Reach) -> openmm.CustomNonbondedForce:
    if reach.method == "LJPME":
        raise InputError("OpenMM's LJPME needs arithmetic mixing without exceptions; use PME")
    force = openmm.CustomNonbondedForce("acoef(type1, type2)/r^12 - bcoef(type1, type2)/r^6")
    force.addPerParticleParameter("type")
    force.setNonbondedMethod(min(METHODS.index(reach.method), force.CutoffPeriodic))
    force.setUseLongRangeCorrection(reach.has_tail)
    types = np.arange(len(potential.types))
    tables = repulsion_and_attraction(potential.lennard_jones(types[:, None], types[None]))
    for name, table in zip(("acoef", "bcoef"), tables, strict=True):
        force.addTabulatedFunction(
            name, openmm.Discrete2DFunction(*table.shape, table.ravel().tolist())
        )
    for number in potential.type_of.tolist():
        force.addParticle([number])
    for atoms in potential.pairs.atoms.tolist():
        force.addExclusion(*atoms)
    return force
