"""The columns of each LAMMPS atom style, and the types that a data file declares."""

from __future__ import annotations

import json
import re
from dataclasses import asdict, dataclass, field
from typing import NamedTuple

from molrec_bridge.errors import MALFORMED, InputError
from molrec_bridge.model import Frame
from molrec_bridge.model.quantities import POSITION, VELOCITY

#: The key of `system.meta` that holds the atom style of a data file.
ATOM_STYLE = "lammps_atom_style"
ELLIPSOID = ("shapex", "shapey", "shapez", "quatw", "quati", "quatj", "quatk")

_OMEGA, _ANGMOM = "omegax omegay omegaz", "angmomx angmomy angmomz"
# The columns of Atoms and, after the bar, those that Velocities has beyond the velocity.
_STYLES = {
    **dict.fromkeys(("atomic", "oxdna", "apip"), "id type x y z"),
    **dict.fromkeys(("bond", "angle", "molecular"), "id mol_id type x y z"),
    **dict.fromkeys(("full", "amoeba"), "id mol_id type charge x y z"),
    "body": f"id type bodyflag mass x y z | {_ANGMOM}",
    "bpm/sphere": f"id mol_id type diameter density x y z | {_OMEGA}",
    "charge": "id type charge x y z",
    "dielectric": "id type charge x y z mux muy muz area ed em epsilon curvature",
    "dipole": "id type charge x y z mux muy muz",
    "dpd": "id type theta x y z",
    "edpd": "id type edpd_temp edpd_cv x y z",
    "electron": "id type charge espin eradius x y z | ervel",
    "ellipsoid": f"id type ellipsoidflag density x y z | {_ANGMOM}",
    "line": f"id mol_id type lineflag density x y z | {_OMEGA}",
    "mdpd": "id type rho x y z",
    "peri": "id type volume density x y z",
    "rheo": "id type status rho x y z",
    "rheo/thermal": "id type status rho esph x y z",
    "smd": "id type mol_id volume mass kradius cradius x0 y0 z0 x y z",
    "sph": "id type rho esph cv x y z",
    "sphere": f"id type diameter density x y z | {_OMEGA}",
    "spin": "id type x y z spx spy spz sp",
    "tdpd": "id type x y z",
    # As LAMMPS reads and writes it. Its manual gives another order.
    "template": "id mol_id template_index template_atom type x y z",
    "tri": f"id mol_id type triangleflag density x y z | {_OMEGA} {_ANGMOM}",
    "wavepacket": "id type charge espin eradius etag cs_re cs_im x y z | ervel",
}
_BONDED = {"bond", "angle", "molecular", "full", "amoeba", "bpm/sphere", "dielectric"}
INTEGER_COLUMNS = frozenset(
    {"id", "mol_id", "espin", "etag", "status", "template_index", "template_atom"}
    | {f"{shape}flag" for shape in ("body", "ellipsoid", "line", "triangle")}
)


class AtomStyle(NamedTuple):
    #: As in the `atom_style` command, with the substyles of a hybrid.
    name: str
    atoms: tuple[str, ...]
    #: The columns of Velocities, after the id.
    velocities: tuple[str, ...]

    @property
    def has_bonds(self) -> bool:
        return not _BONDED.isdisjoint(self.name.split())

    @property
    def has_own_masses(self) -> bool:
        """Whether each atom has a mass of its own, so that LAMMPS takes no Masses section."""
        return not self.name.startswith("hybrid") and not {"mass", "density"}.isdisjoint(self.atoms)


def names_a_style(words: list[str]) -> bool:
    """Whether the words after `Atoms #` are a style, known or not, and no free comment."""
    if not words:
        return False
    is_known = words[0].removesuffix("/kk") in (*_STYLES, "hybrid")
    return is_known or all(map(str.isdecimal, words[1:]))


def atom_style(words: list[str]) -> AtomStyle:
    """The style that the words after `Atoms #` name. Raises ValueError if they name none."""
    name, *arguments = (word.removesuffix("/kk") for word in words)
    if name == "hybrid":
        return _hybrid(arguments)
    if name not in _STYLES:
        raise ValueError(f"the atom style {name!r} is not one of {', '.join(sorted(_STYLES))}")
    atoms, _, velocities = _STYLES[name].partition("|")
    if name == "tdpd":
        if not (arguments and arguments[0].isdecimal() and int(arguments[0]) < 1000):
            raise ValueError("the atom style tdpd needs its number of species, as in 'tdpd 2'")
        name += f" {arguments[0]}"
        atoms += "".join(f" cc{number + 1}" for number in range(int(arguments[0])))
    return AtomStyle(name, tuple(atoms.split()), (*VELOCITY, *velocities.split()))


def _hybrid(names: list[str]) -> AtomStyle:
    if not names or "hybrid" in names:
        raise ValueError(
            "the atom style hybrid does not say what its columns are; add the substyles from "
            "the atom_style command to the title, as in 'Atoms # hybrid sphere dipole'"
        )
    atoms, velocities = ["id", "type", *POSITION], list(VELOCITY)
    for substyle in (atom_style([name]) for name in names):
        atoms += substyle.atoms
        velocities += substyle.velocities
    # A column that several substyles have is written once.
    return AtomStyle(
        " ".join(["hybrid", *names]), tuple(dict.fromkeys(atoms)), tuple(dict.fromkeys(velocities))
    )


#: The key of `system.meta` that holds them, as JSON text, which every host can carry.
TYPES = "lammps_types"
#: The `Coeffs` sections, as the text that they were.
COEFFICIENTS = "lammps_coefficients"
RELATIONS = {"bonds": 2, "angles": 3, "dihedrals": 4, "impropers": 4}
KINDS = ("atom", *(name[:-1] for name in RELATIONS))
MOST_TYPES = 1 << 20
#: The title of a section.
TITLE = re.compile(r"[a-z\s]+|bondbond13\s+coeffs", re.IGNORECASE)


@dataclass
class Types:
    """The types of one kind. A list is empty, or has an entry for each type in order."""

    count: int = 0
    labels: list[str] = field(default_factory=list)
    #: In the file's own unit style, as the coefficients are.
    masses: list[float] = field(default_factory=list)

    def labels_by_number(self) -> dict[str, str]:
        return {str(number): label for number, label in enumerate(self.labels, 1)}


def as_text(declared: dict[str, Types]) -> str:
    stated = {
        kind: {name: value for name, value in asdict(types).items() if value}
        for kind, types in declared.items()
        if types.count
    }
    return json.dumps(stated, separators=(",", ":"))


def declared_types(frame: Frame) -> dict[str, Types]:
    """By kind, the types that the data file behind a frame or a system declared."""
    declared = {kind: Types() for kind in KINDS}
    try:
        for kind, stated in json.loads(frame.meta.get(TYPES, "{}")).items():
            labels, masses = stated.get("labels", []), stated.get("masses", [])
            types = Types(int(stated["count"]), list(map(str, labels)), list(map(float, masses)))
            if not 0 <= types.count <= MOST_TYPES or {len(labels), len(masses)} - {0, types.count}:
                raise ValueError(f"its {kind} types do not match their count")
            declared[kind] = types
    except MALFORMED as error:
        raise InputError(f"the key {TYPES} is not a table of LAMMPS types ({error})") from error
    return declared
