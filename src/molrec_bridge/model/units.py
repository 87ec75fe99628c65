"""Unit labels, and the factors between them."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from functools import lru_cache

from molrec_bridge.errors import AssumptionWarning, InputError, likely_meant, suggestion, warn

# CODATA 2014, which is what ASE uses: another set would shift energies in the eighth digit.
_COULOMB = 1 / 1.6021766208e-19
_JOULE = _COULOMB
_AVOGADRO = 6.022140857e23
_PASCAL = _JOULE * 1e-30

Dimension = tuple[int, int, int, int, int, int]
_DIMENSIONS: dict[str, Dimension] = {
    "number": (0, 0, 0, 0, 0, 0),
    "length": (1, 0, 0, 0, 0, 0),
    "time": (0, 1, 0, 0, 0, 0),
    "energy": (0, 0, 1, 0, 0, 0),
    "mass": (0, 0, 0, 1, 0, 0),
    "charge": (0, 0, 0, 0, 1, 0),
    "temperature": (0, 0, 0, 0, 0, 1),
    "force": (-1, 0, 1, 0, 0, 0),
    "pressure": (-3, 0, 1, 0, 0, 0),
    "velocity": (1, -1, 0, 0, 0, 0),
    "volume": (3, 0, 0, 0, 0, 0),
    "dipole": (1, 0, 0, 0, 1, 0),
}
# Sizes in Å, ps, eV, amu, e and K.
SIZES: dict[str, dict[str, float]] = {
    "number": {"1": 1, "mol mole": _AVOGADRO},
    "length": {
        "angstrom angstroms Å Å A ang": 1,
        "nm nanometer nanometre": 10,
        "pm picometer": 0.01,
        "um µm micrometer": 1e4,
        "cm centimeter": 1e8,
        "m meter metre": 1e10,
        "bohr a0": 0.5291772105638411,
    },
    "time": {
        "ps picosecond": 1,
        "fs femtosecond": 1e-3,
        "ns nanosecond": 1e3,
        "us µs microsecond": 1e6,
        "s second": 1e12,
        "lammps_atu": 1.03275e-3,
    },
    "energy": {
        "eV electron_volt": 1,
        "meV": 1e-3,
        "hartree Ha Eh": 27.211386024367243,
        "rydberg Ry": 13.605693012183622,
        "J joule": _JOULE,
        "kJ kilojoule": 1e3 * _JOULE,
        "kcal kilocalorie": 4184 * _JOULE,
        "erg": 1e-7 * _JOULE,
    },
    "mass": {
        "amu u Da dalton": 1,
        "g gram": _AVOGADRO,
        "kg kilogram": 1e3 * _AVOGADRO,
        "pg picogram": 1e-12 * _AVOGADRO,
        "ag attogram": 1e-18 * _AVOGADRO,
    },
    "charge": {
        "e elementary_charge": 1,
        "C coulomb": _COULOMB,
        "pC": 1e-12 * _COULOMB,
        "statC": _COULOMB / 2997924580,
    },
    "temperature": {"K kelvin": 1},
    "force": {"N newton": _JOULE * 1e-10, "nN": _JOULE * 1e-19, "dyne": _JOULE * 1e-15},
    "pressure": {
        "Pa pascal": _PASCAL,
        "kPa": 1e3 * _PASCAL,
        "MPa": 1e6 * _PASCAL,
        "GPa": 1e9 * _PASCAL,
        "bar": 1e5 * _PASCAL,
        "kbar": 1e8 * _PASCAL,
        "atm atmosphere": 101325 * _PASCAL,
    },
}
_UNITS = {
    name: (size, _DIMENSIONS[quantity])
    for quantity, sizes in SIZES.items()
    for names, size in sizes.items()
    for name in names.split()
}
# Letter case tells these from other units: meV and MeV, nm and nM, pC and pc.
_CASE_MATTERS = {"meV", "MPa", "pC", "nN", "nm", "pm", "um", "µm", "ps", "ns", "pg", "ag"}
_FOLDED = {n.lower(): u for n, u in _UNITS.items() if len(n) > 1 and n not in _CASE_MATTERS}

QUANTITIES = ("length", "time", "energy", "force", "mass", "charge", "pressure", "temperature")


def _unit_system(labels: str) -> dict[str, str]:
    return dict(zip(QUANTITIES, labels.split(), strict=True))


ASE_UNITS = _unit_system("angstrom ps eV eV/angstrom amu e eV/angstrom^3 K")
MDANALYSIS_UNITS = _unit_system("angstrom ps kJ/mol kJ/mol/angstrom amu e kJ/mol/angstrom^3 K")
#: The label of every quantity in reduced units.
REDUCED = "lj"
#: LAMMPS's unit styles. Reduced units have labels that nothing converts.
PRESETS = {
    "real": _unit_system("angstrom fs kcal/mol kcal/mol/angstrom amu e atm K"),
    "metal": _unit_system("angstrom ps eV eV/angstrom amu e bar K"),
    "si": _unit_system("m s J N kg C Pa K"),
    "cgs": _unit_system("cm s erg dyne g statC dyne/cm^2 K"),
    "electron": _unit_system("bohr fs hartree hartree/bohr amu e Pa K"),
    "micro": _unit_system("um us kPa*um^3 nN pg pC kPa K"),
    "nano": _unit_system("nm ns MPa*nm^3 MPa*nm^2 ag e MPa K"),
    "lj": dict.fromkeys(QUANTITIES, REDUCED),
}

_TERM = re.compile(r"\s*([*/·]?)\s*([^\W\d]\w*?|1)(?:(?:\^|\*\*)?\{?(-?\d)\}?)?(?![\w^])\s*")


def _without_brackets(label: str) -> str:
    """`kJ/(mol*nm)` as `kJ/mol/nm`, and `(kJ/mol)/nm` likewise."""

    def distribute(match: re.Match[str]) -> str:
        inner = re.sub(r"(?<=\w)\s+(?=\w)", "*", match[2].replace("**", "^"))
        if not match[1]:
            return inner
        return "/" + inner.translate(str.maketrans("*·/", "//*"))

    return re.sub(r"(/\s*)?\(([^()]*)\)", distribute, label)


@lru_cache(maxsize=256)
def _parse(label: str) -> tuple[float, tuple[int, ...]]:
    text = _without_brackets(label[:200].replace("_per_", "/").replace("a0", "bohr"))
    size, dimension, position = 1.0, [0] * 6, 0
    while position < len(text) or not position:
        term = _TERM.match(text, position)
        unit = term and (_UNITS.get(term[2]) or _FOLDED.get(term[2].lower()))
        if not term or not unit:
            raise InputError(f"the unit {label!r} is not one that can be converted")
        power = int(term[3] or 1) * (-1 if term[1] == "/" else 1)
        size *= unit[0] ** power
        dimension = [have + power * own for have, own in zip(dimension, unit[1], strict=True)]
        position = term.end()
    if not 0 < size < float("inf"):
        raise InputError(f"the unit {label!r} is not one that can be converted")
    return size, tuple(dimension)


def factor(source: str, target: str) -> float:
    """What a value in `source` is multiplied by to be in `target`."""
    if source == target:
        return 1.0
    (source_size, source_dimension), (target_size, target_dimension) = map(_parse, (source, target))
    if source_dimension != target_dimension:
        raise InputError(f"the unit {source!r} cannot be converted to {target!r}")
    ratio = source_size / target_size
    # Two spellings of one unit, such as g/mol and amu, must leave every bit alone.
    return 1.0 if abs(ratio - 1) < 1e-14 else ratio


def is_same_unit(first: str, second: str) -> bool:
    try:
        return factor(first, second) == 1
    except InputError:
        return False


def warn_if_unfit(label: str, quantity: str) -> None:
    """Warn of a label that is no unit of the quantity.

    It is not refused, because a record may hold any label, such as `sigma`.
    """
    if label == REDUCED:
        return
    try:
        dimension = _parse(label)[1]
    except InputError:
        names = [name for names in SIZES.get(quantity, ()) for name in names.split()]
        meant = likely_meant(label, names)
        hint = f"; did you mean {meant!r}?" if meant else ""
        problem = f"is not a known unit, so its values cannot be converted{hint}"
    else:
        if dimension == _DIMENSIONS[quantity]:
            return
        problem = f"does not measure {quantity}, so its values cannot be converted"
    warn(f"the {quantity} unit {label!r} {problem}", AssumptionWarning)


def check_units(units: Mapping[str, str] | str, may_be_a_records: bool = False) -> None:
    """Refuse a quantity that does not exist, and warn of labels that do not fit theirs.

    A record may state the units of any quantity, so in its mapping one gets only a warning.
    """
    for quantity, label in expand(units).items():
        if quantity in (*QUANTITIES, "velocity"):
            warn_if_unfit(label, quantity)
            continue
        problem = f"units has no {quantity!r}; {suggestion(quantity, QUANTITIES)}"
        if not may_be_a_records:
            raise InputError(problem)
        warn(problem, AssumptionWarning)


def expand(units: Mapping[str, str] | str) -> dict[str, str]:
    """The labels that a `units` mapping or a LAMMPS style name stands for."""
    labels = {"preset": units} if isinstance(units, str) else dict(units)
    if not all(isinstance(label, str) for label in labels.values()):
        raise InputError(f"units must map quantities to labels, not {units!r}")
    preset = labels.pop("preset", None)
    if preset is not None and preset.lower() not in PRESETS:
        raise InputError(f"unknown unit style {preset!r}; {suggestion(preset, PRESETS)}")
    return (PRESETS[preset.lower()] if preset else {}) | labels


class Units(Mapping[str, str]):
    """The label of each quantity's unit. `own` has the labels of arrays that state their own.

    Many frames share one `Units`, so it is never changed.
    """

    def __init__(self, labels: Mapping[str, str], own: Mapping[str, str] | None = None) -> None:
        self.labels = dict(labels)
        self.own = dict(own or {})

    def __getitem__(self, quantity: str) -> str:
        return self.labels[quantity]

    def __iter__(self) -> Iterator[str]:
        return iter(self.labels)

    def __len__(self) -> int:
        return len(self.labels)

    def __bool__(self) -> bool:
        return bool(self.labels or self.own)

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Units):
            return (self.labels, self.own) == (other.labels, other.own)
        return self.labels == other

    def __repr__(self) -> str:
        return f"Units({self.labels}, own={self.own})" if self.own else f"Units({self.labels})"

    @property
    def is_reduced(self) -> bool:
        return self.labels.get("length") == REDUCED

    def contradicts(self, other: Units) -> bool:
        """Whether both state the unit of some quantity or array, and state different ones."""
        ours, theirs = self.labels | self.own, other.labels | other.own
        return not all(is_same_unit(ours[name], theirs[name]) for name in ours.keys() & theirs)

    def label(self, quantity: str, name: str = "") -> tuple[str, dict[str, str]]:
        """The unit of the array `name`, and the labels that had to be assumed for it."""
        if name in self.own:
            return self.own[name], {}
        if quantity in self.labels:
            return self.labels[quantity], {}
        length, no_length = self._base("length")
        if quantity == "volume":
            return f"{length}^3", no_length
        if quantity == "velocity":
            time, no_time = self._base("time")
            return f"{length}/{time}", no_length | no_time
        if quantity in ("dipole", "polarization"):
            charge, no_charge = self._base("charge")
            label = f"{charge}*{length}" if quantity == "dipole" else f"{charge}/{length}^2"
            return label, no_length | no_charge
        if quantity in ("force", "pressure"):
            label = f"{self._base('energy')[0]}/{length}" + ("^3" if quantity == "pressure" else "")
            return label, {quantity: label}
        return self._base(quantity)

    def stated(self, quantity: str | None, name: str) -> str | None:
        """The unit of the array `name`, unless any of it would have to be assumed."""
        label, assumed = self.label(quantity, name) if quantity else (self.own.get(name), {})
        return None if assumed else label

    def _base(self, quantity: str) -> tuple[str, dict[str, str]]:
        label = self.labels.get(quantity, ASE_UNITS[quantity])
        return label, {} if quantity in self.labels else {quantity: label}
