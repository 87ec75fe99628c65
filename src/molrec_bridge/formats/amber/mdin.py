"""The settings of an Amber run, which its mdin file states and its output repeats."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from molrec_bridge.formats.methods import Parameters, method_document

_CONTROLS = re.compile(r"^[ \t]*&cntrl\b(.*?)(?:/|&end|\Z)", re.I | re.M | re.S)
_TEXT_OR_COMMENT = re.compile(r"""'[^'\n]*'|"[^"\n]*"|[!#].*""")
_NUMBER = re.compile(r"\b(\w+)\s*=\s*([-+]?\d{0,18}\.?\d{1,18})\.?(?:[ed]([-+]?\d\d?))?", re.I)
_THERMOSTATS = {1.0: "Berendsen", 2.0: "Andersen", 3.0: "Langevin dynamics", 11.0: "Bussi"}


def method_in_mdin(text: str) -> dict[str, Any] | None:
    """None if the text has no `&cntrl` list."""
    if (found := _CONTROLS.search(_TEXT_OR_COMMENT.sub("", text))) is None:
        return None
    controls = {
        name.lower(): float(f"{digits}e{power or 0}")
        for name, digits, power in _NUMBER.findall(found[1])
    }
    thermostat = _THERMOSTATS.get(controls.get("ntt", 0))
    barostat = "Monte-Carlo" if controls.get("barostat") == 2 else "Berendsen"
    return method_document("Amber", None, parameters_of(controls, thermostat, barostat))


def parameters_of(
    controls: Mapping[str, float], thermostat: str | None, barostat: str
) -> Parameters:
    stated: Parameters = {}
    if "cut" in controls:
        stated["cutoff"] = f"{controls['cut']:g} angstrom"
    if controls.get("imin"):
        return stated | {"integrator": "minimization"}
    if "dt" in controls:
        stated["timestep"] = f"{controls['dt']:g} ps"
    if "nstlim" in controls:
        stated["steps"] = int(controls["nstlim"])
    if thermostat or controls.get("ntt"):
        stated["thermostat"] = thermostat
        if "temp0" in controls:
            stated["temperature"] = f"{controls['temp0']:g} K"
    if controls.get("ntp"):
        stated["barostat"] = barostat
        if "pres0" in controls:
            stated["pressure"] = f"{controls['pres0']:g} bar"
    return stated
