"""The masses of atoms that a file gives mass numbers for."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from molrec_bridge.ase.elements import standard_masses
from molrec_bridge.errors import Notices
from molrec_bridge.model import Array

#: In amu, for the isotopes that molecules are labelled with, as the periodictable package has them.
_MASSES = {
    "H": {1: 1.007825, 2: 2.0141018, 3: 3.0160493},
    "He": {3: 3.0160293},
    "Li": {6: 6.0151229, 7: 7.0160034},
    "B": {10: 10.0129369, 11: 11.0093052},
    "C": {11: 11.0114326, 12: 12.0, 13: 13.0033548, 14: 14.003242},
    "N": {13: 13.0057386, 14: 14.003074, 15: 15.0001089},
    "O": {15: 15.0030656, 16: 15.9949146, 17: 16.9991318, 18: 17.9991596},
    "F": {18: 18.0009373, 19: 18.9984032},
    "Si": {29: 28.9764947},
    "P": {31: 30.973762, 32: 31.9739076},
    "S": {32: 31.9720712, 33: 32.9714589, 34: 33.967867, 35: 34.9690323},
    "Cl": {35: 34.9688527, 36: 35.9683068, 37: 36.9659026},
    "Br": {79: 78.9183376, 81: 80.9162882},
    "I": {123: 122.90559, 125: 124.9046306, 127: 126.904473, 131: 130.9061264},
}


def isotope_masses(elements: Array, isotopes: Sequence[int], name: str, notices: Notices) -> Array:
    """A mass number of 0 stands for the natural mixture."""
    masses = standard_masses(elements)
    for row in np.flatnonzero(isotopes).tolist():
        element, number = elements[row], isotopes[row]
        known = _MASSES.get(element, {})
        masses[row] = known.get(number, number)
        if number not in known:
            notices.assumed(
                f"{name} has the isotope {element}-{number}, whose mass is taken to be {number} amu"
            )
    return masses
