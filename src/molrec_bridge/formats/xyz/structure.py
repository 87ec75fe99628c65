"""A header and its arrays as a frame: the one that ASE's `Atoms` of that file would give."""

from __future__ import annotations

from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np

from molrec_bridge.formats.contract import Source
from molrec_bridge.formats.xyz.comments import Comment
from molrec_bridge.formats.xyz.units import convert_stated, unit_keys
from molrec_bridge.model import Array, Parts
from molrec_bridge.model.frame import subset
from molrec_bridge.model.quantities import POSITION
from molrec_bridge.model.transforms import VOIGT

if TYPE_CHECKING:
    from ase.constraints import FixConstraint

_WHOLE_SYSTEM = {"energy", "free_energy", "magmom", "stress"}
_WHOLE_SYSTEM |= {"dipole", "polarization", "dielectric_tensor"}
_KEPT_AS_READ = {"energy", "free_energy", "magmom"}
#: The mirror images of the components in `VOIGT`.
_VOIGT_BELOW = np.array([0, 4, 8, 7, 6, 3])
_NO_CELL, _NO_ORIGIN = np.zeros((3, 3)), np.zeros((3, 1))


class Structures:
    """Fills one `Atoms` again and again, since making one costs more than parsing a frame."""

    def __init__(self, source: Source) -> None:
        from ase import Atoms

        from molrec_bridge.ase.encoder import AtomsEncoder

        self._source, self._notices = source, source.job.notices
        self._encoder = AtomsEncoder(self._notices)
        self._atoms = Atoms()
        self._origin: Array | None = None

    def frame(self, header: Comment, arrays: dict[str, Array]) -> Parts:
        if stated := unit_keys(tuple(header.info)):
            convert_stated(header, arrays, stated, self._source)
        atoms = self._atoms
        atoms.arrays, has_elements = self._identity(arrays, header.properties is None)
        self._place_vector(header, arrays)
        if header.velocities is not None:
            self._place_velocities(header.velocities, arrays.get("masses"))
        if "initial_charges" in arrays:
            atoms.arrays["initial_charges"] = arrays.pop("initial_charges").astype(float)
        if "move_mask" in arrays or atoms.constraints:
            atoms.constraints = _constraints(arrays.pop("move_mask", None))
        results = self._results(header.info, arrays)
        atoms.arrays |= arrays
        atoms.info = header.info
        atoms.cell.array[...] = _NO_CELL if header.cell is None else header.cell
        atoms.pbc[...] = header.pbc
        if header.origin is not self._origin:
            self._origin = origin = header.origin
            atoms.set_celldisp(_NO_ORIGIN if origin is None else origin.reshape(3, 1))
        system, state = self._encoder.encode(atoms, results)
        if header.time is not None:
            state.time = header.time
        if header.vector != "positions":
            state["atoms"] = subset(state["atoms"], state["atoms"].keys() - set(POSITION))
        if system is not None and not has_elements:
            named = subset(system["atoms"], system["atoms"].keys() - {"element"})
            system = system.with_blocks({"atoms": named})
        return Parts(system, state)

    def _identity(self, arrays: dict[str, Array], is_plain: bool) -> tuple[dict[str, Array], bool]:
        """The arrays that say what the atoms are, and whether they give the elements."""
        labels, numbers = arrays.pop("symbols", None), arrays.pop("numbers", None)
        if labels is None and numbers is None:
            labels = next((a for n, a in arrays.items() if n.lower() == "element"), None)
        if labels is not None and (labels.dtype.kind, labels.ndim) == ("O", 1):
            words, known = labels.tolist(), _element_numbers(is_plain)
            try:
                spelled = np.fromiter(map(known.__getitem__, words), np.int64, len(words))
            except KeyError:
                return self._labelled(labels.astype(str), numbers, arrays)
            return {"numbers": spelled if numbers is None else numbers.astype(np.int64)}, True
        if numbers is not None:
            return {"numbers": numbers.astype(np.int64)}, True
        return {"numbers": np.zeros(len(arrays["positions"]), np.int64)}, False

    def _labelled(
        self, labels: Array, numbers: Array | None, arrays: dict[str, Array]
    ) -> tuple[dict[str, Array], bool]:
        words, name = labels.tolist(), self._source.name
        identity = {"atomtypes": labels}
        is_numbered = all(word.isdecimal() and len(word) < 19 for word in words)
        if is_numbered and "type" not in arrays:
            identity["type"] = np.array(list(map(int, words)), np.int64)
        if numbers is not None:
            return {"numbers": numbers.astype(np.int64), **identity}, True
        if self._source.file.topology:  # it says what the atoms are, better than any guess
            return {"numbers": np.zeros(len(words), np.int64)}, False
        if is_numbered:
            self._notices.assumed(
                f"{name} has numbers for species, which are kept as types and not taken for "
                "elements; give a topology with -t for those"
            )
            return {"numbers": np.zeros(len(words), np.int64), **identity}, False
        self._notices.assumed(
            f"{name} has labels for species, which are kept as atom names; "
            "the elements are guessed from them"
        )
        return {"numbers": np.array(list(map(_guessed_number, words)), np.int64), **identity}, True

    def _place_vector(self, header: Comment, arrays: dict[str, Array]) -> None:
        own, vector = self._atoms.arrays, arrays.pop("positions")
        if header.scale != 1:
            vector = vector * header.scale
        # ASE counts atoms by their positions. Where they are none, they are dropped after encoding.
        own["positions"] = vector
        if header.vector == "velocities":
            self._place_velocities(vector, None)
        elif header.vector != "positions":
            arrays[header.vector] = vector

    def _place_velocities(self, velocities: Array, masses: Array | None) -> None:
        from ase.data import atomic_masses

        from molrec_bridge.ase.fields import VELOCITY_TO_ANGSTROM_PER_PS

        own = self._atoms.arrays
        weights = atomic_masses[own["numbers"]] if masses is None else masses
        own["momenta"] = velocities * weights[:, None] / VELOCITY_TO_ANGSTROM_PER_PS

    def _results(self, info: dict[str, Any], arrays: dict[str, Array]) -> dict[str, Any]:
        """Take the calculator's results out of the arrays and the keys."""
        from ase.calculators.calculator import all_properties

        results = {}
        for name in [name for name in arrays if name in all_properties]:
            is_also_key = name in _WHOLE_SYSTEM and name in info
            if arrays[name].dtype.kind != "O" and not is_also_key:
                values = arrays.pop(name)
                if name not in _KEPT_AS_READ:
                    values = values.astype(float, copy=False)
                results[name] = values
        for name in [name for name in info if name in _WHOLE_SYSTEM]:
            if not isinstance(info[name], np.ndarray | np.number):
                continue
            if name in _KEPT_AS_READ:
                results[name] = info.pop(name)
            elif name != "stress":
                results[name] = np.array(info.pop(name), float)
            elif info[name].shape in ((6,), (3, 3)):
                results[name] = self._voigt(info.pop(name).astype(float, copy=False), info)
        return results

    def _voigt(self, stress: Array, info: dict[str, Any]) -> Array:
        if stress.ndim == 1:
            return stress
        if not is_symmetric(stress.reshape(1, 9)):
            info["original_stress"] = stress
            self._notices.assumed(
                f"{self._source.name} has a stress that is not symmetric; `stress` is one "
                "triangle, and `original_stress` has all nine numbers"
            )
        return stress.take(VOIGT)


def is_symmetric(tensors: Array) -> bool:
    """Whether each row of nine numbers is, but for rounding."""
    above, below = tensors.take(VOIGT, axis=1), tensors.take(_VOIGT_BELOW, axis=1)
    if above.tobytes() == below.tobytes():
        return True
    return not (abs(above - below).max(axis=1) > 1e-3 * abs(above).max(axis=1)).any()


@lru_cache
def _element_numbers(is_plain: bool) -> dict[str, int]:
    """By each spelling. Without `Properties`, a CA is likelier a protein's carbon than calcium."""
    from ase.data import atomic_numbers

    from molrec_bridge.ase.elements import guess_symbol

    return {
        spelling: number
        for symbol, number in atomic_numbers.items()
        for spelling in (symbol, symbol.upper(), symbol.lower())
        if not is_plain or guess_symbol(spelling, None, "") == symbol
    }


@lru_cache(maxsize=4096)
def _guessed_number(label: str) -> int:
    from ase.data import atomic_numbers

    from molrec_bridge.ase.elements import guess_symbol

    return int(atomic_numbers[guess_symbol(label, None, "")])


def _constraints(move_mask: Array | None) -> list[FixConstraint]:
    from ase.constraints import FixAtoms, FixCartesian

    if move_mask is None:
        return []
    fixed = ~move_mask.astype(bool)
    if fixed.ndim == 1:
        return [FixAtoms(mask=fixed)]
    if fixed.shape[1] != 3:
        raise ValueError("its move_mask has neither one column nor three")
    return [FixCartesian(atom, mask=mask) for atom, mask in enumerate(fixed)]
