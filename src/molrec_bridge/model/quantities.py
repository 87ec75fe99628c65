"""MolRec's conventional names, with their dtypes and physical quantities."""

from __future__ import annotations

MOLREC_VERSION = 1

POSITION = ("x", "y", "z")
VELOCITY = ("vx", "vy", "vz")
FORCE = ("fx", "fy", "fz")
#: How many times an atom has crossed the cell along each lattice vector.
IMAGE = ("ix", "iy", "iz")
ENDPOINTS = ("atomi", "atomj", "atomk", "atoml", "atomm")

_NAMES_BY_DTYPE = {
    "float64": "x y z vx vy vz fx fy fz mass charge occupancy b_factor order "
    "mux muy muz quatw quati quatj quatk axis_x axis_y axis_z",
    "uint64": "id atomic_number type_id res_id mol_id atomi atomj atomk atoml atomm "
    "bond_type bond_number atom_map ibead n_bonds",
    "string": "name element type bead_type res_name chain icode altloc style",
    "int32": "ix iy iz",
    "int64": "formal_charge",
    "bool": "free exclude_14",
}
#: The one dtype that each name has, in whatever block it appears.
COLUMN_DTYPES = {
    name: dtype for dtype, names in _NAMES_BY_DTYPE.items() for name in names.split()
} | {"xyz": "float64"}

#: The `bond_type` of each bond order.
BOND_TYPES = {1.0: 1, 2.0: 2, 3.0: 3, 1.5: 4}

#: Unsigned on disk, yet negative in some sources: these are stored shifted.
SHIFTABLE = frozenset({"id", "res_id", "mol_id", "type_id"})

#: Extra columns that carry residue and segment membership.
RESIDUE_INDEX = "res_index"
SEGMENT_INDEX = "seg_index"
SEGMENT_NAME = "segid"

#: Atom columns that say what an atom is, and so belong in `system`.
IDENTITY_COLUMNS = frozenset(
    {"id", "atomic_number", "element", "name", "type", "type_id", "bead_type", "mass", "charge"}
    | {"formal_charge", "res_id", "res_name", "mol_id", "chain", "icode", "altloc", "free"}
    | {"occupancy", "b_factor", RESIDUE_INDEX, SEGMENT_NAME}
)
TOPOLOGY_BLOCKS = frozenset(
    {"bonds", "angles", "dihedrals", "impropers", "ureybradleys", "cmaps", "residues", "segments"}
)

#: The key that lists the conventional columns whose values a host guessed, comma-separated.
GUESSED_KEY = "guessed_columns"

#: The key that is true on a frame that was turned onto a reference, and must not be turned back.
FITTED_KEY = "fitted"

#: Engines write times as float32, so two times are one if they differ by this share or less.
TIME_TOLERANCE = 2e-7
#: Per-step numbers that are always float64.
STEP_SCALARS = frozenset({"pe", "ke", "etotal", "temp", "press", "volume"})

COLUMN_QUANTITIES = {
    **dict.fromkeys((*POSITION, "xyz"), "length"),
    **dict.fromkeys(VELOCITY, "velocity"),
    **dict.fromkeys(FORCE, "force"),
    "mass": "mass",
    "charge": "charge",
    "energies": "energy",
    "stresses": "pressure",
}
KEY_QUANTITIES = {
    **dict.fromkeys(("pe", "ke", "etotal", "free_energy"), "energy"),
    **dict.fromkeys(("press", "stress"), "pressure"),
    "temp": "temperature",
    "volume": "volume",
}

#: The columns that each name in the `precision` option stands for.
PRECISION_GROUPS = {"positions": (*POSITION, "xyz"), "velocities": VELOCITY, "forces": FORCE}

#: Names with these prefixes belong to a host's module and mean nothing without it.
HOST_PREFIXES = ("ase_", "mda_")

DOCUMENT_SECTIONS = ("meta", "status", "method")
#: A record holds `meta` and at least one of these.
CONTENT_SECTIONS = ("frame", "system", "trajectory", "forcefield", "status")
