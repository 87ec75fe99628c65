"""How far a model's energies, forces and stresses are from those of a set."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from typing import NamedTuple, Unpack

import numpy as np
from ase.stress import full_3x3_to_voigt_6_stress

from molrec_bridge.ase.sets.chain import AtomsSource, Chain
from molrec_bridge.ase.sets.labels import GEOMETRY
from molrec_bridge.errors import InputError, suggestion
from molrec_bridge.model import Array
from molrec_bridge.model.units import ASE_UNITS, REDUCED
from molrec_bridge.options import OptionArguments, Options
from molrec_bridge.storage.seals import Document
from molrec_bridge.storage.stores.locations import Location, PathLike
from molrec_bridge.views.measures import Value, groups_by, ignoring_losses, pretty_unit

_UNITS = {
    "energy": f"{ASE_UNITS['energy']}/atom",
    "forces": ASE_UNITS["force"],
    "stress": ASE_UNITS["pressure"],
}
_WORST_FRAMES = 5
_ATOMS_PER_STEP = 1 << 17
#: About how many pairs of values are kept for a picture, beside the worst of each frame.
_MOST_POINTS = 100_000
#: In Å. It allows for predictions that came through a text file or through single precision.
_SAME_PLACE = 1e-3


class Points(NamedTuple):
    """Pairs of values, with the frame that each is from."""

    frames: Array
    reference: Array
    predicted: Array


class Errors:
    """The errors in one label, summed for each frame."""

    def __init__(self, length: int, stride: int) -> None:
        #: How many numbers were compared: 0 where either side lacks them, or they are not finite.
        self._counts = np.zeros(length, np.int64)
        self._absolute, self._squared = np.zeros((2, length))
        self._is_not_finite = np.zeros(length, bool)
        self._stride = stride
        self._points: list[Points] = []

    def add(self, frames: Array, counts: Array, reference: Array, predicted: Array) -> None:
        """The two are flat, with `counts` numbers for each frame, and masked where absent."""
        owners = np.arange(len(frames)).repeat(counts)

        def summed(values: Array) -> Array:
            return np.bincount(owners, values, len(frames))

        is_absent = summed(np.ma.getmaskarray(reference) | np.ma.getmaskarray(predicted)) > 0
        reference, predicted = np.ma.getdata(reference), np.ma.getdata(predicted)
        is_bad = summed(~(np.isfinite(reference) & np.isfinite(predicted))) > 0
        is_used = ~(is_absent | is_bad)
        self._is_not_finite[frames] = is_bad & ~is_absent
        self._counts[frames] = counts * is_used
        keep = is_used[owners]
        owners, reference, predicted = owners[keep], reference[keep], predicted[keep]
        errors = np.abs(predicted - reference)
        self._absolute[frames], self._squared[frames] = summed(errors), summed(errors**2)
        largest = np.zeros(len(frames))
        np.maximum.at(largest, owners, errors)
        is_shown = (errors == largest[owners]) & (errors > 0)
        is_shown[:: self._stride] = True
        self._points.append(
            Points(frames[owners][is_shown], reference[is_shown], predicted[is_shown])
        )

    def points(self) -> Points:
        return Points(*map(np.concatenate, zip(*self._points, strict=True)))

    def figures(self, frames: Array) -> Document:
        count, compared = self._counts[frames].sum(), int(np.count_nonzero(self._counts[frames]))
        not_finite = int(self._is_not_finite[frames].sum())
        return {
            "frames": compared,
            "missing": len(frames) - compared - not_finite,
            "not_finite": not_finite,
            "mae": float(self._absolute[frames].sum() / count) if count else None,
            "rmse": float(np.sqrt(self._squared[frames].sum() / count)) if count else None,
        }

    def worst(self) -> dict[int, float]:
        """The frames with the largest RMSE, and that."""
        (frames,) = self._counts.nonzero()
        errors = np.sqrt(self._squared[frames] / self._counts[frames])
        order = np.argsort(-errors, kind="stable")[:_WORST_FRAMES]
        return dict(zip(frames[order].tolist(), errors[order].tolist(), strict=True))


class Comparison(NamedTuple):
    #: The figures, as plain data.
    summary: Document
    errors: dict[str, Errors]
    groups: dict[Value, Array]


def shown_unit(unit: str) -> tuple[str, float]:
    """The unit in which people quote such errors, and the factor to it."""
    return (unit, 1) if unit == REDUCED else (pretty_unit(f"m{unit}"), 1000)


def compare(
    path: PathLike, against: str, by: str | None = None, **options: Unpack[OptionArguments]
) -> Comparison:
    """Compare a set's labels with its keys of the prefix `against`, or with a record of that name.

    Energies count per atom, and forces and stresses by component, in ASE's units.
    """
    with contextlib.ExitStack() as stack, ignoring_losses():

        def opened(name: PathLike) -> Chain:
            source = AtomsSource(Location.of(name), Options.of(options), None)
            stack.callback(source.frames.close)
            return Chain([source])

        chain = opened(path)
        is_record = Location.of(against).is_branded if against else False
        is_record |= os.path.isdir(against) and f"{against}energy" not in chain.known_names
        other, prefix = (opened(against), "") if is_record else (chain, against)
        groups = {} if by is None else groups_by(chain, by)
        errors = _errors(chain, other, prefix)
        is_reduced = chain.sources[0].frames.units.is_reduced
        summary: Document = {"path": chain.name, "against": other.name if is_record else against}
        for name, each in errors.items():
            worst = [_described(chain, n) | {"error": error} for n, error in each.worst().items()]
            summary[name] = {"unit": REDUCED if is_reduced else _UNITS[name]}
            summary[name] |= each.figures(np.arange(chain.length)) | {"worst": worst}
    if by is not None:
        summary["by"] = by
        summary["groups"] = [
            {"value": value} | {name: each.figures(frames) for name, each in errors.items()}
            for value, frames in groups.items()
        ]
    return Comparison(summary, errors, groups)


def _errors(chain: Chain, other: Chain, prefix: str) -> dict[str, Errors]:
    if other.length != chain.length:
        raise InputError(
            f"{chain.name} has {chain.length} frames and {other.name} has {other.length}; "
            "they must be the same structures in the same order"
        )
    names = [name for name in _UNITS if chain.has(name) and other.has(prefix + name)]
    if not names or (other is chain and not prefix):
        raise _nothing_to_compare(chain, other, prefix)
    natoms = chain.gather(np.arange(chain.length), [])["natoms"].values
    sizes = {"energy": natoms > 0, "forces": 3 * natoms, "stress": np.full(chain.length, 6)}
    # A stride that three does not divide takes all components of the forces alike.
    strides = {name: 6 * int(sizes[name].sum() // (6 * _MOST_POINTS)) + 1 for name in names}
    errors = {name: Errors(chain.length, strides[name]) for name in names}
    for frames in _portions(natoms):
        if other is not chain:
            _check_same_structures(chain, other, frames, "stress" in names)
        for name in names:
            reference = _numbers(chain, name, name, frames)
            predicted = _numbers(other, prefix + name, name, frames)
            errors[name].add(frames, sizes[name][frames].astype(np.int64), reference, predicted)
    return errors


def _nothing_to_compare(chain: Chain, other: Chain, prefix: str) -> InputError:
    own = [name for name in _UNITS if chain.has(name)]
    if not own:
        return InputError(
            f"{chain.name} has no energy, forces or stress; "
            "mrec convert --rename gives other keys those names"
        )
    if other is not chain:
        return InputError(f"{other.name} has no {' or '.join(own)} to compare")
    if os.path.isfile(prefix):
        return InputError(f"{prefix} is no record; make it one with mrec convert")
    keys = chain.known_names - {"free_energy", *_UNITS}
    prefixes = {key.removesuffix(name) for key in keys for name in own if key.endswith(name)}
    return InputError(
        f"{chain.name} has no predictions with the prefix {prefix!r}; "
        + suggestion(prefix, prefixes)
    )


def _portions(natoms: Array) -> Iterator[Array]:
    portion = (natoms + 1).cumsum() // _ATOMS_PER_STEP
    yield from np.split(np.arange(len(natoms)), np.flatnonzero(np.diff(portion)) + 1)


def _numbers(chain: Chain, key: str, name: str, frames: Array) -> Array:
    """A key that holds the label `name`, flat: an energy per atom, or six numbers for a stress."""
    found = chain.gather(frames, [key])
    values, natoms = np.ma.asarray(found[key].values), found["natoms"].values
    shape = values.shape[1:]
    if values.dtype.kind in "iuf" and found[key].is_per_atom == (name == "forces"):
        values = values.astype(np.float64)
        if name == "energy" and values.size == len(frames):
            has_atoms = natoms > 0
            values = values.ravel()[has_atoms]
            return np.ma.array(values.data / natoms[has_atoms], mask=values.mask)
        if name == "stress" and shape in ((9,), (3, 3)):
            voigt = full_3x3_to_voigt_6_stress(values.data.reshape(-1, 3, 3))
            is_absent = np.ma.getmaskarray(values).reshape(-1, 9)[:, :6]
            return np.ma.array(voigt, mask=is_absent).ravel()
        if (name, shape) in (("forces", (3,)), ("stress", (6,))):
            return values.ravel()
    needed = {
        "energy": "one number",
        "forces": "a vector for each atom",
        "stress": "6 or 9 numbers",
    }
    raise InputError(f"{chain.name}: {key!r} must be {needed[name]}, alike in every frame")


def _check_same_structures(chain: Chain, other: Chain, frames: Array, with_stress: bool) -> None:
    """Atoms may have been wrapped into the cell. Vacuum along open axes changes only a stress."""
    ours, theirs = (
        {name: label.values for name, label in each.gather(frames, [*GEOMETRY, "pbc"]).items()}
        for each in (chain, other)
    )

    def refuse(differing: Array, what: str) -> None:
        if len(differing):
            raise InputError(
                f"frame {differing[0]} of {other.name} is another structure than that of "
                f"{chain.name}, with {what}; they must be the same structures in the same order"
            )

    refuse(frames[ours["natoms"] != theirs["natoms"]], "another number of atoms")
    owners = np.arange(len(frames)).repeat(ours["natoms"])
    refuse(frames[owners[ours["numbers"] != theirs["numbers"]]], "other elements")
    cells, moves = ours["cell"], theirs["positions"] - ours["positions"]
    periods = np.rint(np.einsum("ni,nij->nj", moves, np.linalg.pinv(cells)[owners]))
    moves -= np.einsum("ni,nij->nj", periods * ours["pbc"][owners], cells[owners])
    refuse(frames[owners[(np.abs(moves) > _SAME_PLACE).any(axis=1)]], "other positions")
    is_other_axis = (np.abs(cells - theirs["cell"]) > _SAME_PLACE).any(axis=2)
    refuse(frames[(is_other_axis & ours["pbc"]).any(axis=1)], "another cell")
    if with_stress:
        stresses = np.ma.asarray(chain.gather(frames, ["stress"])["stress"].values)
        has_stress = ~np.ma.getmaskarray(stresses).reshape(len(frames), -1).all(axis=1)
        is_rescaled = has_stress & is_other_axis.any(axis=1)
        refuse(frames[is_rescaled], "another depth of vacuum, on which its stress depends")


def _described(chain: Chain, frame: int) -> Document:
    atoms = chain.read(frame)
    facts = {"frame": frame, "formula": atoms.get_chemical_formula()}
    if isinstance(source := atoms.info.get("source"), str):
        facts["source"] = source
    if isinstance(number := atoms.info.get("source_frame"), int | np.integer):
        facts["source_frame"] = int(number)
    return facts
