"""The `system` of one file, to go with the frames of others, which may have only some atoms."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from molrec_bridge.errors import InputError
from molrec_bridge.formats.contract import ASE, Job, Source, mismatch
from molrec_bridge.formats.lammps.dump import LAMMPS_DUMP
from molrec_bridge.model import Array, Block, Frame, Parts, same_array
from molrec_bridge.model.checks import conform, different_element
from molrec_bridge.model.frame import columns_of, subset
from molrec_bridge.model.groups import with_groups
from molrec_bridge.model.quantities import ENDPOINTS
from molrec_bridge.model.transforms import Rescaler, rows_with_ids, select_atoms

#: Readers of one file may differ in these, which say how atoms are counted and not what they are.
_NUMBERING = frozenset({"id", "res_id", "res_index", "icode"})


def describes_same_atoms(given: Frame, stored: Frame) -> bool:
    """Whether `stored` says what `given` does, but for numbering, order and rounding."""
    ours, theirs = columns_of(given), columns_of(stored)
    names = ours.keys() - _NUMBERING
    if "name" not in names or not names <= theirs.keys():
        return False
    # Pairs belong to a force field, which the record may have been made without.
    blocks = given.keys() - ({"pairs"} - stored.keys())
    links = [name for name in blocks if "atomj" in given[name]]
    return all(_is_alike(ours[name], theirs[name]) for name in names) and all(
        name in stored and same_array(_linked(given[name]), _linked(stored[name])) for name in links
    )


def _is_alike(first: Array, second: Array) -> bool:
    if first.shape != second.shape:
        return False
    if first.dtype.kind == second.dtype.kind == "f":  # one may have been through float32
        return np.allclose(first, second, rtol=1e-6, atol=0, equal_nan=True)
    return np.array_equal(first, second)


def _linked(block: Block) -> Array:
    """The atoms of each bond, angle or the like, whatever the order of the rows and in them."""
    ends = np.column_stack([block[name] for name in ENDPOINTS if name in block])
    return np.unique(np.sort(ends.astype(np.int64), axis=1), axis=0)


class Topology:
    def __init__(
        self, source: Source, job: Job, groups: Mapping[str, Array], last: bool = False
    ) -> None:
        """Where the source has no `system`, its first frame speaks for it, or else its `last`."""
        self._job, self.source, system = job, source, source.system
        if system is None and source.names_atoms:
            number = max(0, source.count() - 1) if last else 0
            parts = next(source.read(slice(number, number + 1)), None)
            system = parts and (parts.system or Parts.split(parts.state).system)
        if system is None or "atoms" not in system:
            raise InputError(
                f"{source.name} does not say what its atoms are, so it cannot be the topology"
            )
        self._system, self.atoms = with_groups(conform(system), groups), system["atoms"].count
        #: Set by `narrow`: the atoms that every frame is cut to.
        self.rows: Array | None = None
        #: For each input, the last system of its own, and that with this one merged in.
        self._last: dict[Source, tuple[Frame, Frame]] = {}

    def selected(self, selection: str) -> Array:
        """The atoms of a selection, which has no positions to go by."""
        from molrec_bridge.conversion.steps.selection import selected_rows

        if self.rows is not None:
            return self.rows
        return selected_rows(selection, self.source, Parts(self._system, Frame()), self._job)

    def narrow(self, rows: Array) -> None:
        """Some input has only these atoms. Those that have all are cut, so as to join it."""
        self.rows, self._system = rows, self._cut(self._system, rows)

    def fits(self, source: Source, parts: Parts) -> bool:
        counts = self.atoms, self._system["atoms"].count
        return parts.atom_count() in counts or self._rows_by_id(source, parts) is not None

    def applied(self, source: Source, parts: Parts) -> Parts:
        system, state = parts if parts.system else Parts.split(parts.state)
        assert system is not None
        rows = self.rows if parts.atom_count() == self.atoms else None
        if source not in self._last or system is not self._last[source][0]:
            if not self.fits(source, parts):
                raise self.mismatch(source.name, parts.atom_count() or 0)
            own = conform(system if rows is None else self._cut(system, rows))
            self._last[source] = system, self._merged(source, own)
        merged = self._last[source][1]
        state = state if rows is None else self._cut(state, rows)
        if "atoms" in state and state["atoms"].count != merged["atoms"].count:
            raise self.mismatch(source.name, state["atoms"].count)
        moving, fixed = columns_of(state).keys(), columns_of(merged).keys()
        if not moving.isdisjoint(fixed):
            state = state.with_blocks(
                state.blocks | {"atoms": subset(state["atoms"], moving - fixed)}
            )
        return Parts(merged, state)

    def mismatch(self, name: str, count: int, selected: int | None = None) -> InputError:
        problem = f"{name} has {count} atoms, but the topology has {self.atoms}"
        if selected is not None:
            return InputError(f"{problem}, of which --select picks {selected}")
        if count < self.atoms:
            return InputError(f"{problem}; if it holds only some of them, say which with --select")
        return mismatch(name, count, self.atoms)

    def _cut(self, frame: Frame, rows: Array) -> Frame:
        return select_atoms(Parts(None, frame), rows, self.atoms).state

    def _has_lammps_ids(self, source: Source) -> bool:
        return source.format == LAMMPS_DUMP and {"id", "type_id"} <= self._system["atoms"].keys()

    def _rows_by_id(self, source: Source, parts: Parts) -> Array | None:
        """The dump of a LAMMPS group says by their ids which atoms it has."""
        ids = parts.column("id")
        if ids is None or self.rows is not None or not self._has_lammps_ids(source):
            return None
        return rows_with_ids(ids, self._system["atoms"]["id"])

    def _merged(self, source: Source, own: Frame) -> Frame:
        system, ours = self._system, columns_of(own)
        if self._has_lammps_ids(source) and "id" in ours:
            if (rows := rows_with_ids(ours["id"], system["atoms"]["id"])) is None:
                raise InputError(
                    f"{source.name} and the topology {self.source.name} have different atom ids"
                )
            if not same_array(ours["id"], system["atoms"]["id"]):
                system = self._cut(system, rows)
        rescale = Rescaler(self.source.units, source.units, self.source.name, self._job.notices)
        given = rescale(Parts(None, system)).state
        theirs = given["atoms"]
        if (at := different_element(ours, theirs)) is not None:
            raise InputError(
                f"atom {at} is {ours['element'][at]} in {source.name}, but "
                f"{theirs['element'][at]} in the topology {self.source.name}"
            )
        # ASE's own columns stay, since its frames list them with their exact types. So do a
        # dump's, whose charges and types may have changed since the data file was written.
        own_wins = source.host == ASE or (source.format == LAMMPS_DUMP and "type_id" in theirs)
        own = self._without_rivals(own, given, keeps_types=source.format == LAMMPS_DUMP)
        return (Parts(given, own) if own_wins else Parts(own, given)).joined()

    def _without_rivals(self, own: Frame, given: Frame, keeps_types: bool) -> Frame:
        """Bonds and the like come from one file alone, and so does all that a force field uses."""
        has_forcefield = self.source.forcefield is not None
        blocks = dict(own.blocks)
        for name, block in own.items():
            is_rival = "atomi" in block and (has_forcefield or name in given)
            if name != "atoms" and (is_rival or given.get(name, block).count != block.count):
                del blocks[name]
        if has_forcefield and not keeps_types and "atoms" in own:
            blocks["atoms"] = subset(own["atoms"], own["atoms"].keys() - {"type", "charge"})
        return own.with_blocks(blocks)
