"""The settings of an electronic-structure calculation, in one vocabulary for every program.

They are the `settings` of a `method` document. Where frames differ in them, they are also keys of
each frame, and a frame's own key wins over the document.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any, TypedDict

#: The key that says whether the electrons of a frame converged. It is absent where nothing tells.
CONVERGED = "converged"


class Settings(TypedDict, total=False):
    """None, or an empty value, stands for "not stated"."""

    #: In capitals, such as `PBE` or `B3LYP`, or a method such as `MP2`.
    functional: str | None
    #: The correction for dispersion, as the program names it.
    dispersion: str | None
    #: Hubbard's U in eV, by element.
    hubbard_u: dict[str, float] | None
    #: One name, or one for each element.
    basis: str | dict[str, str] | None
    #: Of the plane waves, in eV.
    cutoff: float | None
    #: A mesh such as `4x4x2`, or else a count such as `10 points`.
    kpoints: str | None
    #: `none`, `gaussian`, `fermi-dirac`, `methfessel-paxton`, `cold` or `tetrahedron`.
    smearing: str | None
    #: In eV.
    smearing_width: float | None
    #: By element.
    pseudopotentials: dict[str, str] | None


#: Every key that `settings_keys` may give.
SETTING_KEYS = ("program", "program_version", *Settings.__annotations__)
# Meshes follow the size of the cell, and versions agree, so neither parts two energies.
_HARMLESS = ("program_version", "kpoints")
# To state none of these is to go without.
_NONE_IF_ABSENT = ("dispersion",)

Keys = dict[str, str | float]


def calculation_method(program: str, version: str | None, settings: Settings) -> dict[str, Any]:
    """The `method` document of a calculation, with only what its output states."""
    stated = {
        # Programs convert units with constants of their own, and 500 eV must equal 500 eV.
        name: float(f"{value:.6g}") if isinstance(value, float) else value
        for name, value in settings.items()
        if value
    }
    document: dict[str, Any] = {
        "type": "electronic_structure",
        "description": f"{program} calculation",
        "engine": {"name": program} | ({"version": version} if version else {}),
    }
    return document | {"settings": stated}


def settings_keys(method: Mapping[str, Any] | None) -> Keys:
    """The settings in a `method` document as keys of a frame. Other documents give none.

    What goes by element becomes text such as ``O: O.pbe.UPF; Si: Si.pbe.UPF``.
    """
    if not method or not isinstance(method.get("settings"), Mapping):
        return {}
    engine = method.get("engine", {})
    stated = {"program": engine.get("name"), "program_version": engine.get("version")}
    stated |= method["settings"]
    return {name: _flat(stated[name]) for name in SETTING_KEYS if stated.get(name) is not None}


def _flat(value: Any) -> str | float:
    if isinstance(value, Mapping):
        return "; ".join(f"{element}: {value[element]}" for element in sorted(value))
    return value if isinstance(value, str) else float(value)


def incomparable(calculations: Iterable[Mapping[str, Any]]) -> dict[str, list[str]]:
    """The settings that keep these calculations' energies from being compared, with their values.

    Parameters
    ----------
    calculations
        The `settings_keys` of each. What goes by element is compared element by element, and is
        named like ``pseudopotentials of Fe``.
    """
    seen: defaultdict[str, set[str]] = defaultdict(set)
    for keys in filter(None, calculations):
        stated = dict.fromkeys(_NONE_IF_ABSENT, "none") | dict(keys)
        for name in stated.keys() & set(SETTING_KEYS).difference(_HARMLESS):
            for subject, value in _by_element(name, str(stated[name])):
                seen[subject].add(value)
        # The pseudopotentials name the elements, and one without a U has a U of zero.
        with_u = dict(_by_element("hubbard_u", str(stated.get("hubbard_u"))))
        for subject, _ in _by_element("hubbard_u", str(stated.get("pseudopotentials"))):
            if subject != "hubbard_u" and subject not in with_u:
                seen[subject].add("0.0")
    return {subject: sorted(values) for subject, values in sorted(seen.items()) if len(values) > 1}


def _by_element(name: str, text: str) -> list[tuple[str, str]]:
    entries = [entry.partition(": ") for entry in text.split("; ")]
    if not all(separator for _, separator, _ in entries):
        return [(name, text)]
    return [(f"{name} of {element}", value) for element, _, value in entries]
