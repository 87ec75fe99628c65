"""Atom and residue numbers that outgrow their PDB columns.

After 9999, VMD writes 2710 (hexadecimal), OpenMM writes A000 to FFFF (hexadecimal, shifted), and
cctbx and others write A000 to zzzz (hybrid-36). Only the number before a field tells them apart.
"""

from __future__ import annotations

import contextlib
import itertools
import re

#: How far a number may be ahead of the one before it, and still be taken to continue its scheme.
_LARGEST_GAP = 1000


def outgrown_numbers(fields: list[str], width: int) -> list[int] | None:
    """The numbers that fields of one width stand for, or None if they are all decimal."""
    last_decimal, first_hex = "9" * width, f"{10**width:x}"
    turns_hex = (last_decimal, first_hex) in itertools.pairwise(fields)
    if not (turns_hex or re.search("[A-Za-z]", "".join(fields))):
        return None
    numbers, previous = [], 0
    for field in fields:
        readings = _readings(field, width, previous)
        if not readings:
            return None
        near = [number for number in readings if 0 <= number - previous <= _LARGEST_GAP]
        previous = min(near) if near else readings[0]
        numbers.append(previous)
    return numbers


def _readings(field: str, width: int, previous: int) -> list[int]:
    """What a field may stand for, the likeliest first."""
    readings, limit = [], 10**width
    with contextlib.suppress(ValueError):
        readings.append(int(field))
    if re.fullmatch(rf"[A-Z][0-9A-Z]{{{width - 1}}}", field):
        readings.append(int(field, 36) - 10 * 36 ** (width - 1) + limit)
    if re.fullmatch("[0-9a-f]+", field) and int(field, 16) >= limit:
        readings.append(int(field, 16))
    if re.fullmatch(rf"[a-z][0-9a-z]{{{width - 1}}}", field):
        readings.append(int(field, 36) + 16 * 36 ** (width - 1) + limit)
    if re.fullmatch(" *[0-9A-F]+", field) and previous >= limit - 1:
        # OpenMM's numbers go round again after FFFF.
        shifted = int(field, 16) - 10 * 16 ** (width - 1) + limit
        readings.append(previous + (shifted - previous) % 16**width)
    return readings
