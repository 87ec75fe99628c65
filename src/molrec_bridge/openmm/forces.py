"""The energy function of an OpenMM `System`, as far as its forces have standard forms."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

import numpy as np
import openmm
from openmm import unit

from molrec_bridge.forcefields.potential import (
    KJ_PER_KCAL,
    MOST_TYPES,
    Cutoffs,
    Potential,
    Terms,
    UnfitError,
    epsilon_and_sigma,
    groups,
    keys_of,
    mixed,
    pairs_of,
    positions,
    repulsion_and_attraction,
)
from molrec_bridge.model import Array, Block

_DEGREES = 180 / np.pi
# These steer the dynamics, and have no energy.
_STEERING = re.compile(r"CMMotionRemover|AndersenThermostat|MonteCarlo\w*Barostat")
# What OpenMM's own readers of XML, CHARMM, Amber and GROMACS files write, without spaces.
_IMPROPER = re.compile(
    r"(?P<half>0\.5\*)?k\*(?:\(abs\(theta\)-theta0\)\^2|(?P<signed>\(theta-theta0\)\^2)|\(thetap-theta0\)\^2;thetap=step.*"
    r"|min\(dtheta,2\*(?:pi|3\.14159\d*)-dtheta\)\^2;dtheta=abs\(theta-theta0\)(?:;pi=3\.14159\d*)?)"
)
_TABLES = (
    "acoef(type1,type2)/r^12-bcoef(type1,type2)/r^6",
    "(a/r6)^2-b/r6;r6=r^6;a=acoef(type1,type2);b=bcoef(type1,type2)",
)
_PRODUCTS = "A1*A2/r^12-C1*C2/r^6"
_LENNARD_JONES = r"(?P<factor>[\d.]+)\*epsilon\*\(\(sigma/r\)\^12-\(sigma/r\)\^6\)"
_GEOMETRIC = _LENNARD_JONES + r";sigma=sqrt\(sigma1\*sigma2\);epsilon=sqrt\(epsilon1\*epsilon2\)"
#: From the parameters of two particles, A and B of A/r¹² - B/r⁶.
PairRule = Callable[[Array, Array], tuple[Array, Array]]


def rows_of(getter: Callable[[int], Any], count: int, width: int) -> Array:
    """What a force lists, as numbers in nm, kJ/mol and radians. Nested lists are spread out."""
    cells: list[float] = []
    for index in range(count):
        for cell in getter(index):
            if isinstance(cell, tuple | list):
                cells.extend(cell)
            else:
                cells.append(cell.value_in_unit(cell.unit) if unit.is_quantity(cell) else cell)
    return np.array(cells, float).reshape(count, width)


def _terms(getter: Callable[[int], Any], count: int, arity: int, width: int) -> Terms:
    rows = rows_of(getter, count, arity + width)
    return Terms(rows[:, :arity].astype(int), rows[:, arity:])


def constraints_of(system: openmm.System) -> Terms:
    return _terms(system.getConstraintParameters, system.getNumConstraints(), 2, 1)


def sites_of(system: openmm.System) -> list[tuple[list[int], openmm.VirtualSite]]:
    """Each virtual site, after its own index and those of the atoms that place it."""
    indices = filter(system.isVirtualSite, range(system.getNumParticles()))
    sites = [(index, system.getVirtualSite(index)) for index in indices]
    return [([n, *map(site.getParticle, range(site.getNumParticles()))], site) for n, site in sites]


def has_energy(force: openmm.Force) -> bool:
    return not _STEERING.fullmatch(type(force).__name__)


def potential_of(system: openmm.System, atoms: Block, bonds: Array) -> Potential:
    """Raises `UnfitError` for the first force that has no standard form.

    The first bonds of the result are the topology's `bonds`, in their order.
    """
    forces = list(filter(has_energy, system.getForces()))
    kinds = (openmm.NonbondedForce, openmm.CustomNonbondedForce, openmm.CustomBondForce)
    potential = _nonbonded([force for force in forces if isinstance(force, kinds)], atoms)
    for force in forces:
        if not isinstance(force, kinds):
            _add_bonded(potential, force)
    potential.add("constraint.fixed", *constraints_of(system))
    _sort_springs(potential, bonds)
    _sort_torsions(potential)
    _add_sites(potential, system)
    potential.check_planar_impropers()
    potential.rescale(1 / KJ_PER_KCAL, 10)
    return potential


def _expression(force: Any) -> str:
    return "".join(force.getEnergyFunction().split()).rstrip(";")


def _unfit(force: Any) -> UnfitError:
    name = type(force).__name__
    if hasattr(force, "getEnergyFunction"):
        return UnfitError(f"the {name} {_expression(force)[:60]!r}")
    return UnfitError(f"the {name}")


def _named(force: Any, kind: str, values: Array, *names: str) -> Array:
    """The columns of a custom force's parameters, by name."""
    known = [getattr(force, f"getPer{kind}ParameterName")(n) for n in range(values.shape[1])]
    if not set(names) <= set(known):
        raise _unfit(force)
    return values[:, [known.index(name) for name in names]]


def _add_bonded(potential: Potential, force: Any) -> None:
    if isinstance(force, openmm.HarmonicBondForce):
        atoms, values = _terms(force.getBondParameters, force.getNumBonds(), 2, 2)
        potential.add("bond.harmonic", atoms, values[:, ::-1] * (0.5, 1))
    elif isinstance(force, openmm.HarmonicAngleForce):
        atoms, values = _terms(force.getAngleParameters, force.getNumAngles(), 3, 2)
        potential.add("angle.harmonic", atoms, values[:, ::-1] * (0.5, _DEGREES))
    elif isinstance(force, openmm.PeriodicTorsionForce):
        atoms, values = _terms(force.getTorsionParameters, force.getNumTorsions(), 4, 3)
        potential.add("dihedral.periodic", atoms, values[:, [2, 0, 1]] * (1, 1, _DEGREES))
    elif isinstance(force, openmm.RBTorsionForce):
        potential.add(
            "dihedral.rb", *_terms(force.getTorsionParameters, force.getNumTorsions(), 4, 6)
        )
    elif isinstance(force, openmm.CMAPTorsionForce):
        _add_cmaps(potential, force)
    elif isinstance(force, openmm.CustomTorsionForce) and force.getNumTorsions():
        width, form = force.getNumPerTorsionParameters(), _IMPROPER.fullmatch(_expression(force))
        atoms, values = _terms(force.getTorsionParameters, force.getNumTorsions(), 4, width)
        k, minimum = _named(force, "Torsion", values, "k", "theta0").T
        if form is None or (form["signed"] and minimum.any()):
            raise _unfit(force)
        degrees = np.abs(minimum * _DEGREES).round(3)
        potential.add(
            "improper.harmonic", atoms, np.column_stack([k / (1 + bool(form["half"])), degrees])
        )
    elif not isinstance(force, openmm.CustomTorsionForce):
        raise _unfit(force)


def _add_cmaps(potential: Potential, force: openmm.CMAPTorsionForce) -> None:
    rows = rows_of(force.getTorsionParameters, force.getNumTorsions(), 9).astype(int)
    if (rows[:, 2:5] != rows[:, 5:8]).any():
        raise UnfitError("a CMAP of two dihedrals that do not share three atoms")
    used, map_of = np.unique(rows[:, 0], return_inverse=True)
    potential.add("cmap.charmm", rows[:, [1, 2, 3, 4, 8]], map_of[:, None] + len(potential.grids))
    for size, energies in map(force.getMapParameters, used.tolist()):
        if size % 2:
            raise UnfitError("a CMAP with an odd number of points")
        # OpenMM's start at 0°, and φ runs fastest.
        grid = np.reshape(energies.value_in_unit(unit.kilojoule_per_mole), (size, size)).T
        potential.grids.append(np.roll(grid, size // 2, axis=(0, 1)))


def _sort_springs(potential: Potential, bonds: Array) -> None:
    """OpenMM has Urey-Bradley terms among its bonds, and no bond where it has a constraint."""
    springs, fixed, count = (
        potential.pop("bond.harmonic"),
        potential["constraint.fixed"],
        potential.count,
    )
    keys, wanted = keys_of(springs.atoms, count), keys_of(bonds, count)
    lengths = np.append(fixed.values, 0)[positions(keys_of(fixed.atoms, count), wanted)]
    values, at = np.column_stack([0 * lengths, lengths]), positions(keys, wanted)
    at[np.setdiff1d(np.arange(len(at)), np.unique(wanted, return_index=True)[1])] = -1
    values[at >= 0] = springs.values[at[at >= 0]]
    potential.add("bond.harmonic", bonds, values)
    is_left = ~np.isin(np.arange(len(keys)), at)
    spans_angle = np.isin(keys, keys_of(potential["angle.harmonic"].atoms[:, ::2], count))
    potential.add_urey_bradley(springs.where(is_left & spans_angle))
    potential.add("bond.harmonic", *springs.where(is_left & ~spans_angle))


def _sort_torsions(potential: Potential) -> None:
    """A torsion is an improper unless its atoms are a chain of bonds."""
    torsions, count = potential.pop("dihedral.periodic"), potential.count
    links = np.column_stack([keys_of(torsions.atoms[:, n : n + 2], count) for n in range(3)])
    is_chain = np.isin(links, keys_of(potential.bonds(), count)).all(axis=1)
    potential.add("dihedral.periodic", *torsions.where(is_chain))
    potential.add("improper.periodic", *torsions.where(~is_chain))


def _add_sites(potential: Potential, system: openmm.System) -> None:
    found: dict[str, list[tuple[list[int], list[float]]]] = {}
    for atoms, site in sites_of(system):
        if isinstance(site, openmm.OutOfPlaneSite):
            form, weights = (
                "outofplane3",
                [site.getWeight12(), site.getWeight13(), site.getWeightCross()],
            )
        elif isinstance(site, openmm.TwoParticleAverageSite | openmm.ThreeParticleAverageSite):
            form, weights = (
                f"average{len(atoms) - 1}",
                list(map(site.getWeight, range(len(atoms) - 1))),
            )
        else:
            raise UnfitError(f"the {type(site).__name__}")
        found.setdefault(f"virtual_site.{form}", []).append((atoms, weights))
    for form, rows in found.items():
        potential.add(form, *zip(*rows, strict=True))


def _nonbonded(forces: list[Any], atoms: Block) -> Potential:
    """Lennard-Jones may be in the `NonbondedForce`, in custom forces beside it, or in both."""
    plain = [force for force in forces if isinstance(force, openmm.NonbondedForce)]
    if len(plain) > 1:
        raise UnfitError("a second NonbondedForce")
    charges, exceptions = np.zeros(atoms.count), Terms(np.empty((0, 2), int), np.empty((0, 3)))
    custom = [force for force in forces if isinstance(force, openmm.CustomNonbondedForce)]
    rules = list(map(_pair_rule, custom))
    for force in plain:
        if force.getNumParticleParameterOffsets() or force.getNumExceptionParameterOffsets():
            raise UnfitError("the parameter offsets of the NonbondedForce")
        particles = rows_of(force.getParticleParameters, atoms.count, 3)
        charges, lj = particles[:, 0], particles[:, :0:-1] * (particles[:, 2:] != 0)
        rules.append((lj, lambda a, b: repulsion_and_attraction(mixed("arithmetic", a, b))))
        exceptions = _terms(force.getExceptionParameters, force.getNumExceptions(), 2, 3)
    potential = _typed(atoms, charges, rules)
    potential.cutoffs = _cutoffs(plain[0], custom) if plain else Cutoffs()
    _set_pairs(potential, Terms(exceptions.atoms, exceptions.values[:, ::-1]), forces)
    return potential


def _typed(atoms: Block, charges: Array, rules: list[tuple[Array, PairRule]]) -> Potential:
    """A System has no atom types, so each element gets one for each of its sets of parameters."""
    symbols = np.array([symbol or "X" for symbol in atoms.get("element", ["X"] * atoms.count)])
    element_of = np.unique(symbols, return_inverse=True)[1]
    firsts, type_of = groups(np.column_stack([element_of, *(values for values, _ in rules)]))
    if len(firsts) > MOST_TYPES:
        raise UnfitError(f"more than {MOST_TYPES} sets of Lennard-Jones parameters")
    elements = symbols[firsts].tolist()
    types = [f"{symbol}{elements[: n + 1].count(symbol)}" for n, symbol in enumerate(elements)]
    potential = Potential(types, type_of, charges, atoms["mass"], np.empty(0))
    tables = np.zeros((2, len(types), len(types)))
    for values, rule in rules:
        tables += rule(values[firsts, None], values[None, firsts])
    potential.set_lennard_jones(*tables)
    return potential


def _pair_rule(force: openmm.CustomNonbondedForce) -> tuple[Array, PairRule]:
    expression, width = _expression(force), force.getNumPerParticleParameters()
    values = rows_of(force.getParticleParameters, force.getNumParticles(), width)
    if force.getNumInteractionGroups():
        raise _unfit(force)
    if expression == _PRODUCTS:
        products = _named(force, "Particle", values, "A", "C")
        return products, lambda a, b: (a[..., 0] * b[..., 0], a[..., 1] * b[..., 1])
    if form := re.fullmatch(_GEOMETRIC, expression):
        lj = _named(force, "Particle", values, "epsilon", "sigma") * (float(form["factor"]) / 4, 1)
        return lj, lambda a, b: repulsion_and_attraction(mixed("geometric", a, b))
    if expression not in _TABLES:
        raise _unfit(force)
    tables = {}
    for number in range(force.getNumTabulatedFunctions()):
        size, _, entries = force.getTabulatedFunction(number).getFunctionParameters()
        tables[force.getTabulatedFunctionName(number)] = np.reshape(entries, (size, size))
    repulsion, attraction = tables["acoef"] ** (1 + _TABLES.index(expression)), tables["bcoef"]
    classes = _named(force, "Particle", values, "type")[:, 0].astype(int)
    return classes, lambda a, b: (repulsion[a, b], attraction[a, b])


def _set_pairs(potential: Potential, exceptions: Terms, forces: list[Any]) -> None:
    """Add up what the exceptions and the custom bonds give to each pair."""
    count, parts = potential.count, [exceptions]
    excluded = [
        keys_of(exceptions.atoms, count) for f in forces if isinstance(f, openmm.NonbondedForce)
    ]
    for force in forces:
        if isinstance(force, openmm.CustomNonbondedForce):
            atoms, _ = _terms(force.getExclusionParticles, force.getNumExclusions(), 2, 0)
            excluded.append(keys_of(atoms, count))
        elif isinstance(force, openmm.CustomBondForce) and force.getNumBonds():
            parts.append(_custom_pairs(force))
    keys = np.unique(excluded[0]) if excluded else np.empty(0, int)
    atoms, values = Terms.joined(parts)
    at = positions(keys, keys_of(atoms, count))
    if (at < 0).any() or any(not np.array_equal(keys, np.unique(other)) for other in excluded):
        raise UnfitError("nonbonded forces that exclude different pairs")
    repulsion, attraction, product = (
        np.bincount(at, column, len(keys))
        for column in (*repulsion_and_attraction(values), values[:, 2])
    )
    table = np.column_stack([epsilon_and_sigma(repulsion, attraction), product])
    potential.pairs = Terms(pairs_of(keys, count), table)


def _custom_pairs(force: openmm.CustomBondForce) -> Terms:
    expression, width = _expression(force), force.getNumPerBondParameters()
    atoms, values = _terms(force.getBondParameters, force.getNumBonds(), 2, width)
    if expression == "-C/r^6+A/r^12":
        lj = epsilon_and_sigma(*_named(force, "Bond", values, "A", "C").T)
    elif form := re.fullmatch(_LENNARD_JONES, expression):
        lj = _named(force, "Bond", values, "epsilon", "sigma") * (float(form["factor"]) / 4, 1)
    else:
        raise _unfit(force)
    return Terms(atoms, np.column_stack([lj, np.zeros(len(lj))]))


def _cutoffs(plain: openmm.NonbondedForce, custom: list[openmm.CustomNonbondedForce]) -> Cutoffs:
    """Only plain Ewald sums have a style. Any other method is the run's, and goes in `method`."""
    lj = custom[0] if custom else plain
    if plain.getNonbondedMethod() not in (plain.Ewald, plain.PME) or lj.getUseSwitchingFunction():
        return Cutoffs()
    lj_reach, reach = (
        float(force.getCutoffDistance().value_in_unit(unit.nanometer)) for force in (lj, plain)
    )
    has_tail = lj.getUseLongRangeCorrection() if custom else plain.getUseDispersionCorrection()
    return Cutoffs(lj=lj_reach, coul=reach, is_ewald=True, has_tail=has_tail)
