"""What each stored name means: its dimension, its dtype, and what a rotation does to it.

A new quantity is one row of `TABLE`. Checking, rescaling, rotation, the hosts and the formats
read that table, or the views of it that follow it.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator
from enum import Enum
from functools import lru_cache
from typing import NamedTuple

MOLREC_VERSION = 1
DOCUMENT_SECTIONS = ("meta", "status", "method")
#: A record holds `meta` and at least one of these.
CONTENT_SECTIONS = ("frame", "system", "trajectory", "forcefield", "status")
#: The names of index groups, and a row for each atom of each group.
GROUPS, GROUP_MEMBERS = "groups", "group_members"
TOPOLOGY_BLOCKS = frozenset(
    {"bonds", "angles", "dihedrals", "impropers", "ureybradleys", "cmaps", "residues", "segments"}
    | {"pairs", "constraints", "virtual_sites", "donors", "acceptors", GROUPS, GROUP_MEMBERS}
)

POSITION = ("x", "y", "z")
VELOCITY = ("vx", "vy", "vz")
FORCE = ("fx", "fy", "fz")
#: How many times an atom has crossed the cell along each lattice vector.
IMAGE = ("ix", "iy", "iz")
ENDPOINTS = ("atomi", "atomj", "atomk", "atoml", "atomm")

#: Extra columns that carry residue and segment membership.
RESIDUE_INDEX, SEGMENT_INDEX, SEGMENT_NAME = "res_index", "seg_index", "segid"

Shape = tuple[int, ...]
#: A symmetric tensor may be Voigt's six numbers, and any tensor may be flat.
TENSOR_SHAPES: tuple[Shape, ...] = (6,), (9,), (3, 3)


class Nature(Enum):
    """What happens to a quantity when the whole system is turned and shifted."""

    SCALAR = "stays as it is"
    POINT = "is turned and shifted"
    VECTOR = "is turned"
    TENSOR = "is turned along both axes"
    ORIENTATION = "is a quaternion, to which the rotation is added"
    UNKNOWN = "has a direction, or may have one, that we cannot turn"


SCALAR, POINT, VECTOR, TENSOR, ORIENTATION, UNKNOWN = Nature


class Quantity(NamedTuple):
    """One or more stored names that mean the same kind of thing."""

    #: Separated by spaces. A point or a vector with three names has a column for each axis.
    names: str
    #: The quantity of `meta.units` in which it is measured. Without one, it is never rescaled.
    dimension: str | None = None
    #: The one dtype that MolRec gives it, in whatever block it appears.
    dtype: str | None = None
    nature: Nature = SCALAR
    #: The shapes that one value may have.
    shapes: tuple[Shape, ...] = ((),)
    #: Whether it is one value for the whole frame, and no column.
    per_frame: bool = False
    #: Whether it says what an atom is, and so belongs in `system`.
    is_identity: bool = False
    #: Whether a host's own array or key of this name is the quantity, and so keeps the name.
    is_customary: bool = False


_THREE, _MATRIX, _SYMMETRIC = ((3,),), ((3, 3),), ((6,), (3, 3))
TABLE = (
    # What an atom is
    Quantity("id atomic_number type_id res_id mol_id", dtype="uint64", is_identity=True),
    Quantity("name element type bead_type", dtype="string", is_identity=True),
    Quantity("res_name chain icode altloc", dtype="string", is_identity=True),
    Quantity("mass", "mass", "float64", is_identity=True),
    Quantity("charge", "charge", "float64", is_identity=True),
    Quantity("formal_charge", dtype="int64", is_identity=True),
    Quantity("occupancy b_factor", dtype="float64", is_identity=True),
    Quantity("free", dtype="bool", is_identity=True),
    Quantity(f"{RESIDUE_INDEX} {SEGMENT_NAME}", is_identity=True),
    # Its state
    Quantity("x y z", "length", "float64", POINT),
    Quantity("xyz", "length", "float64", POINT, _THREE),
    Quantity("vx vy vz", "velocity", "float64", VECTOR),
    Quantity("fx fy fz", "force", "float64", VECTOR),
    Quantity("ix iy iz", dtype="int32"),
    Quantity("mux muy muz", "dipole", "float64", VECTOR),
    Quantity("axis_x axis_y axis_z", dtype="float64", nature=VECTOR),
    Quantity("quatw quati quatj quatk", dtype="float64", nature=ORIENTATION),
    Quantity("anisou", nature=TENSOR, shapes=_MATRIX, is_customary=True),
    # What a calculation gives for it
    Quantity("energies", "energy"),
    Quantity("stresses", "pressure", nature=TENSOR, shapes=_SYMMETRIC),
    Quantity("charges", "charge", is_customary=True),
    Quantity("magmoms initial_magmoms", nature=VECTOR, shapes=((), (3,))),
    Quantity("born_effective_charges", nature=TENSOR, shapes=_MATRIX),
    # LAMMPS's unwrapped and reference positions, and the diameters of an ellipsoid on its own axes
    Quantity("xu yu zu", "length", nature=POINT, is_customary=True),
    Quantity("x0 y0 z0", "length", nature=POINT, is_customary=True),
    Quantity("shapex shapey shapez", "length", is_customary=True),
    # Relations, and other blocks
    Quantity(" ".join(ENDPOINTS), dtype="uint64"),
    Quantity("bond_type bond_number atom_map ibead n_bonds", dtype="uint64"),
    Quantity("order", dtype="float64"),
    Quantity("style", dtype="string"),
    Quantity("exclude_14", dtype="bool"),
    # The whole frame
    Quantity("pe ke etotal", "energy", "float64", per_frame=True),
    Quantity("free_energy", "energy", per_frame=True),
    Quantity("temp", "temperature", "float64", per_frame=True),
    Quantity("press", "pressure", "float64", per_frame=True),
    Quantity("volume", "volume", "float64", per_frame=True),
    Quantity("stress", "pressure", nature=TENSOR, shapes=_SYMMETRIC, per_frame=True),
    Quantity("magmom", nature=VECTOR, per_frame=True),
    Quantity("dipole", "dipole", None, VECTOR, _THREE, per_frame=True, is_customary=True),
    Quantity(
        "polarization", "polarization", None, VECTOR, _THREE, per_frame=True, is_customary=True
    ),
    Quantity("virial", "energy", None, TENSOR, _SYMMETRIC, per_frame=True, is_customary=True),
    Quantity(
        "pressure_tensor", "pressure", None, TENSOR, _MATRIX, per_frame=True, is_customary=True
    ),
    Quantity("dielectric_tensor", nature=TENSOR, shapes=_MATRIX, per_frame=True),
)

QUANTITY_OF = {name: quantity for quantity in TABLE for name in quantity.names.split()}
_COLUMNS = {name: quantity for name, quantity in QUANTITY_OF.items() if not quantity.per_frame}
_KEYS = {name: quantity for name, quantity in QUANTITY_OF.items() if quantity.per_frame}

COLUMN_DTYPES = {name: each.dtype for name, each in _COLUMNS.items() if each.dtype}
#: The dimension of each atom column, and of each per-step key, that has one.
COLUMN_QUANTITIES = {name: each.dimension for name, each in _COLUMNS.items() if each.dimension}
KEY_QUANTITIES = {name: each.dimension for name, each in _KEYS.items() if each.dimension}
CUSTOMARY_NAMES = frozenset(name for name, each in QUANTITY_OF.items() if each.is_customary)
IDENTITY_COLUMNS = frozenset(name for name, each in _COLUMNS.items() if each.is_identity)
#: The per-step keys that describe the whole system, and those of them that are always float64.
FRAME_KEYS = frozenset(_KEYS)
STEP_SCALARS = frozenset(name for name, each in _KEYS.items() if each.dtype)

#: Unsigned on disk, yet negative in some sources: these are stored shifted.
SHIFTABLE = frozenset({"id", "res_id", "mol_id", "type_id"})
#: The columns that each name in the `precision` option stands for.
PRECISION_GROUPS = {"positions": (*POSITION, "xyz"), "velocities": VELOCITY, "forces": FORCE}
#: The `bond_type` of each bond order.
BOND_TYPES = {1.0: 1, 2.0: 2, 3.0: 3, 1.5: 4}
#: Engines write times as float32, so two times are one if they differ by this share or less.
TIME_TOLERANCE = 2e-7

#: The key that lists the conventional columns whose values a host guessed, comma-separated.
GUESSED_KEY = "guessed_columns"
#: The key that is true on a frame that was turned onto a reference, and must not be turned back.
FITTED_KEY = "fitted"

#: Names with these prefixes belong to a host's module and mean nothing without it.
HOST_PREFIXES = ("ase_", "mda_")
_ESCAPES = ("ase_arrays", "ase_info", "ase_results", "mda_data", "mda_attr")


def is_private(name: str) -> bool:
    """Whether a name is a host's bookkeeping, rather than a user's value under an escaped name."""
    return name.startswith(HOST_PREFIXES) and not name.startswith(_ESCAPES)


def unescaped(name: str) -> str:
    """The name by which a user knows a stored value."""
    return next((name[len(start) + 1 :] for start in _ESCAPES if name.startswith(start)), name)


# Three numbers may as well be a colour, so only the name can say that they have a direction.
_VECTOR_WORDS = re.compile(
    r"force|(?<!le)vel|moment(?!s?.of.inertia)|dipol|magmom|polari[sz]ation|spin|torque|field"
    r"|displacement|direct(ion|or)|normals?$|gradient|accel|flux|current|omega|angmom",
    re.I,
)
_POINT_WORDS = re.compile(
    r"^(?!.*(scaled|frac))(.*[_ ])?(pos|positions?|coords|coordinates|com|centroids?"
    r"|cent(er|re)s?.of.(mass|geometry))[-_ ]?$",
    re.I,
)
_TENSOR_WORDS = re.compile(r"stress|virial|tensor|born_|polari[sz]ability", re.I)
#: What comes before the axes in GROMACS's `Pres-XY`, `Vir-XY` and `Mu-X`, and in LAMMPS's `Pxy`.
_ENGINES_STEMS = re.compile(r"(p|pres|pressure|(shake|force)?vir|mu)[-_ ]?", re.I)


@lru_cache(maxsize=1024)
def nature_of(name: str, shape: Shape) -> Nature:
    """The nature of a value of that shape, which for a column is the shape of one row.

    A name that is not in the table, such as `MACE_forces`, is judged by its words.
    """
    name = unescaped(name)
    known = QUANTITY_OF[name].nature if name in QUANTITY_OF else None
    if shape == (3,) and known in (POINT, VECTOR):
        return known
    if shape == (3,) and _VECTOR_WORDS.search(name):
        return VECTOR
    if shape == (3,) and _POINT_WORDS.search(name):
        return POINT
    if shape in TENSOR_SHAPES and (known is TENSOR or _TENSOR_WORDS.search(name)):
        return TENSOR
    if shape == (4,) and re.search("quat|orientation", name, re.I):
        return ORIENTATION
    # `c_name[3]` is the third column of a LAMMPS compute.
    if shape in ((3,), *TENSOR_SHAPES) or name.endswith("[3]"):
        return UNKNOWN
    return SCALAR


class Components(NamedTuple):
    """A quantity that has a name for each of its numbers, such as `vx`, `vy` and `vz`."""

    #: All that it may have. Those of a tensor go row by row.
    names: tuple[str, ...]
    nature: Nature


@lru_cache(maxsize=256)
def components_among(names: tuple[str, ...], per_atom: bool) -> list[Components]:
    """The quantities that these names of single numbers make up.

    Of the whole system, `Lx Ly Lz` or `Box-X` are no vector, so there the words must say so too.
    """
    found: list[Components] = []
    # A tensor's `pxx`, `pxy` and `pxz` would pass for a vector, so tensors come first.
    for name in sorted(names, key=lambda name: not name.lower().endswith("xx")):
        if not any(name in each.names for each in found):
            led = (each for each in _led_by(name, per_atom) if _is_given(each, names))
            found += itertools.islice(led, 1)
    return found


def _is_given(components: Components, names: tuple[str, ...]) -> bool:
    return components.names[4 if components.nature is TENSOR else 1] in names


def _led_by(name: str, per_atom: bool) -> Iterator[Components]:
    """The quantities of which this may be the first number."""
    plain = unescaped(name)
    if plain in QUANTITY_OF:
        own, nature = QUANTITY_OF[plain].names.split(), QUANTITY_OF[plain].nature
        if per_atom and nature is not SCALAR and len(own) > 2 and own[0] == plain:
            yield Components(tuple(name.removesuffix(plain) + each for each in own), nature)
        return
    axes = "XYZ" if name.endswith("X") else "xyz"
    for rank, nature, words in (2, TENSOR, _TENSOR_WORDS), (1, VECTOR, _VECTOR_WORDS):
        stem, word = name[:-rank], plain[:-rank]
        if not name.endswith(axes[0] * rank) or word.lower().startswith("box"):
            continue
        nature = POINT if rank == 1 and _POINT_WORDS.search(word) else nature
        if per_atom or nature is POINT or words.search(word) or _ENGINES_STEMS.fullmatch(word):
            indices = itertools.product(axes, repeat=rank)
            yield Components(tuple(stem + "".join(index) for index in indices), nature)
