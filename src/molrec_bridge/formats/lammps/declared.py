"""The types that a data file declares, whether or not an atom or a bond has them."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, field

from molrec_bridge.errors import MALFORMED, InputError
from molrec_bridge.model import Frame

#: The key of `system.meta` that holds them, as JSON text, which every host can carry.
TYPES = "lammps_types"
#: The `Coeffs` sections, as the text that they were.
COEFFICIENTS = "lammps_coefficients"
RELATIONS = {"bonds": 2, "angles": 3, "dihedrals": 4, "impropers": 4}
KINDS = ("atom", *(name[:-1] for name in RELATIONS))
MOST_TYPES = 1 << 20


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
