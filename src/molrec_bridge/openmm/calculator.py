"""A record's force field as an ASE calculator."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import openmm
from ase import Atoms
from ase.calculators import calculator
from ase.constraints import FixBondLengths

from molrec_bridge.errors import InputError
from molrec_bridge.model import Box
from molrec_bridge.model.units import factor
from molrec_bridge.openmm.forces import constraints_of, sites_of
from molrec_bridge.openmm.states import Molecules, numbers, reduced_cell
from molrec_bridge.openmm.system import create_system, create_topology
from molrec_bridge.record.record import Record
from molrec_bridge.storage.stores.locations import PathLike

_EV_PER_KJ = factor("kJ/mol", "eV")


class Calculator(calculator.Calculator):  # type: ignore[misc]
    """Energies and forces from a record's force field, computed by OpenMM.

    Attach it to atoms in the record's order. What the force field holds rigid, such as GROMACS's
    water, becomes a `FixBondLengths` constraint of those atoms. Virtual sites feel no force.

    Parameters
    ----------
    record : Record, str or path
    platform : str, optional
        OpenMM's name for it. By default the fastest there is.
    **keywords
        Those of `create_system`. Here `rigidWater` is False unless you say otherwise.
    """

    implemented_properties = ["energy", "free_energy", "forces"]  # noqa: RUF012

    def __init__(
        self, record: Record | PathLike, *, platform: str | None = None, **keywords: Any
    ) -> None:
        super().__init__()
        #: The OpenMM `System`.
        self.system = create_system(record, **{"rigidWater": False, **keywords})
        topology = create_topology(record)
        self._numbers = np.array(
            [a.element.atomic_number if a.element else 0 for a in topology.atoms()]
        )
        self._molecules = Molecules(self.system, topology)
        self._sites = [atoms[0] for atoms, _ in sites_of(self.system)]
        chosen = [openmm.Platform.getPlatformByName(platform)] if platform else []
        self._context = openmm.Context(self.system, openmm.VerletIntegrator(0.001), *chosen)

    def set_atoms(self, atoms: Atoms) -> None:
        """Give the atoms the force field's constraints. ASE calls this on attaching.

        Parameters
        ----------
        atoms : ase.Atoms
        """
        self._check(atoms)
        pairs, lengths = constraints_of(self.system)
        known = [c.pairs for c in atoms.constraints if isinstance(c, FixBondLengths)]
        if len(pairs) and not any(np.array_equal(pairs, other) for other in known):
            rigid = FixBondLengths(pairs, tolerance=1e-9, bondlengths=10 * lengths[:, 0])
            atoms.constraints = [*atoms.constraints, rigid]

    def _check(self, atoms: Atoms) -> None:
        if len(atoms) != len(self._numbers):
            raise InputError(
                f"there are {len(atoms)} atoms, and the record has {len(self._numbers)}"
            )
        differs = (atoms.numbers != self._numbers) & (atoms.numbers * self._numbers != 0)
        if differs.any():
            raise InputError(f"atom {differs.argmax()} is of another element than in the record")

    def calculate(
        self,
        atoms: Atoms | None = None,
        properties: Sequence[str] = ("energy",),
        system_changes: Sequence[str] = tuple(calculator.all_changes),
    ) -> None:
        """Compute all results. ASE calls this.

        Parameters
        ----------
        atoms : ase.Atoms, optional
        properties, system_changes : sequence of str
            Not used.
        """
        super().calculate(atoms)
        assert self.atoms is not None
        self._check(self.atoms)
        box = Box(self.atoms.cell.array.T / 10, boundary=self.atoms.pbc)
        positions, rotation = self._molecules.whole(self.atoms.positions / 10, box), np.eye(3)
        if self.system.usesPeriodicBoundaryConditions():
            if not (box.boundary.all() and box.volume):
                raise InputError(
                    "this nonbondedMethod needs atoms that are periodic along all axes"
                )
            cell, rotation = reduced_cell(box)
            self._context.setPeriodicBoxVectors(*cell)
        self._context.setPositions(positions @ rotation)
        self._context.computeVirtualSites()
        state = self._context.getState(getEnergy=True, getForces=True)
        energy = float(numbers(state.getPotentialEnergy())) * _EV_PER_KJ
        forces = numbers(state.getForces(asNumpy=True)) @ rotation.T * (_EV_PER_KJ / 10)
        forces[self._sites] = 0  # their share is with the atoms that place them
        self.results = {"energy": energy, "free_energy": energy, "forces": forces}
