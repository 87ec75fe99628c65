"""The settings of a VASP run, from the top of its OUTCAR or of its vasprun.xml."""

from __future__ import annotations

import re
from collections.abc import Sequence

from molrec_bridge.model.settings import Settings

Setting = bool | int | float | str


def setting(word: str) -> Setting:
    """The value of an INCAR tag."""
    for number in (int, float):
        if word[-1:].isdecimal() or word.endswith("."):
            try:
                return number(word)
            except ValueError:
                continue
    return {"T": True, "TRUE": True, "F": False, "FALSE": False}.get(word.strip(".").upper(), word)


_FUNCTIONALS = {
    "PE": "PBE",
    "PS": "PBESOL",
    "RP": "RPBE",
    "RE": "REVPBE",
    "91": "PW91",
    "CA": "LDA",
}
#: Where no tag names a functional, it is that of the potentials.
_OF_POTENTIALS = {"PAW_PBE": "PE", "PAW_GGA": "91", "PAW": "CA"}
#: By the semilocal part, the share of exact exchange, and its screening.
_HYBRIDS = {("PBE", 0.25, 0.0): "PBE0", ("PBE", 0.25, 0.2): "HSE06", ("PBE", 0.25, 0.3): "HSE03"}
_DISPERSIONS = {1: "D2", 10: "D2", 11: "D3", 12: "D3BJ", 13: "D4", 2: "TS", 20: "TS", 202: "MBD"}
_SMEARINGS = {0: "gaussian", -1: "fermi-dirac", -2: "none", -4: "tetrahedron", -5: "tetrahedron"}
_POTENTIAL = r"(?:POTCAR:|<c>) *((?:PAW|US)\w* +([A-Z][a-z]?)[^<\n]*?) *(?:</c>|\n)"
_MESH = r'(?:generate k-points for:|"divisions" *>) *(\d+) +(\d+) +(\d+)'


def _values(tag: str, top: str) -> list[str]:
    """The words of a tag where it is last stated, which is with the value that VASP used."""
    in_xml = rf'name="{tag}" *>([^<]*)'
    found = re.findall(in_xml if "<modeling>" in top else rf"(?m)\b{tag} *=([^;\n]*)", top)
    return found[-1].split() if found else []


def _value(tag: str, top: str) -> Setting | None:
    words = _values(tag, top)
    return setting(words[0]) if words and words[0] != "--" else None


def _number(tag: str, top: str) -> float | None:
    value = _value(tag, top)
    return None if value is None or isinstance(value, str) else float(value)


def calculation_settings(top: str, symbols: Sequence[str]) -> Settings:
    """`top` is the text before the first step, and `symbols` has each atom's element."""
    top = re.sub("[#!].*", "", top)
    potentials = {element: " ".join(name.split()) for name, element in re.findall(_POTENTIAL, top)}
    mesh = re.search(_MESH, top)
    points = _number("NKPTS", top) or top.partition('"weights"')[2].partition("</varray")[0].count(
        "<v"
    )
    order, dispersion = _number("ISMEAR", top), int(_number("IVDW", top) or 0)
    smearing = None if order is None else _SMEARINGS.get(int(order), "methfessel-paxton")
    return Settings(
        functional=_functional(top, potentials),
        dispersion=_DISPERSIONS.get(dispersion, f"IVDW {dispersion}") if dispersion else None,
        hubbard_u=_hubbard_u(top, symbols),
        cutoff=_number("ENMAX" if "<modeling>" in top else "ENCUT", top),
        kpoints="x".join(mesh.groups()) if mesh else f"{points:.0f} points" if points else None,
        smearing=smearing,
        smearing_width=None if smearing in ("none", "tetrahedron") else _number("SIGMA", top),
        pseudopotentials=potentials,
    )


def _functional(top: str, potentials: dict[str, str]) -> str | None:
    family = next(iter(potentials.values()), "").partition(" ")[0]
    code = str(_value("GGA", top) or _OF_POTENTIALS.get(family, "")).upper()
    name = _FUNCTIONALS.get(code, code)
    # Further down, an OUTCAR may say only whether there is a meta-GGA, and not which.
    metas = re.findall(r'METAGGA(?: *=|" *>) *(\w{3,})', top)
    name = next((meta.upper() for meta in metas if meta.upper() != "NONE"), name)
    if _value("LHFCALC", top) is True:
        share, screening = _number("AEXX", top) or 0.25, _number("HFSCREEN", top) or 0.0
        spelled = f"{name}+{share:g}HF" + (f" screened by {screening:g}" if screening else "")
        name = _HYBRIDS.get((name, share, screening), spelled)
    return f"{name}+VDW" if _value("LUSE_VDW", top) is True else name


def _hubbard_u(top: str, symbols: Sequence[str]) -> dict[str, float] | None:
    elements = list(dict.fromkeys(symbols))
    is_used = _value("LDAU", top) is True or "LDA+U is selected" in top
    values = _values("LDAUU", top)
    if len(values) != len(elements) or not is_used:
        return None
    return dict(zip(elements, map(float, values), strict=True))
