"""Lines whose columns are aligned, as ASE, CP2K and QUIP write them, parsed a column at a time.

This gives the same bits as parsing each number: up to 15 digits make a whole number that a
float holds exactly, and one division by a power of ten is rounded correctly.
"""

from __future__ import annotations

import numpy as np

from molrec_bridge.model import Array

_MOST_DIGITS = 15
#: Transposing this many lines at a time stays in the processor's cache.
_CACHED_LINES = 256
_BLANK, _MINUS, _POINT, _ZERO, _LINE_END = b" -.0\n"


def aligned_columns(rows: list[str], kinds: str) -> list[Array] | None:
    """One array for each letter of `kinds`, or None unless every line has the same plain form."""
    width = len(rows[0])
    if len(rows[-1]) != width or len(rows[len(rows) // 2]) != width:
        return None
    text = "".join(rows)
    if len(text) != width * len(rows) or not text.isascii():
        return None
    # Each row of this has the character that every line has at one place.
    places = np.empty((width, len(rows)), np.uint8)
    lines = np.frombuffer(text.encode(), np.uint8).reshape(-1, width)
    for start in range(0, len(rows), _CACHED_LINES):
        places[:, start : start + _CACHED_LINES] = lines[start : start + _CACHED_LINES].T
    if (places[-1] != _LINE_END).any():
        return None
    is_used = (places[:-1] != _BLANK).any(axis=1)
    spans = np.flatnonzero(np.diff(is_used, prepend=False, append=False)).reshape(-1, 2)
    if len(spans) != len(kinds):
        return None
    columns = []
    for kind, (start, stop) in zip(kinds, spans.tolist(), strict=True):
        span = places[start:stop]
        column = _numbers(span, kind == "R") if kind in "RI" else _words(span)
        if column is None:
            return None
        columns.append(column)
    return columns


def _numbers(span: Array, is_real: bool) -> Array | None:
    """Blanks, perhaps a minus sign, digits, and for a real number a point and more digits."""
    point = span[:, 0].tobytes().find(_POINT) if is_real else len(span)
    if point < 1 or (is_real and (span[point] != _POINT).any()):
        return None
    digits = (np.delete(span, point, axis=0) if is_real else span) - np.uint8(_ZERO)
    is_digit = digits < 10
    if len(digits) > (_MOST_DIGITS if is_real else 9) or not is_digit[point - 1 :].all():
        return None
    lead = span[: point - 1]
    is_minus = lead == _MINUS
    is_in_order = (lead == _BLANK) | ((is_minus | is_digit[: point - 1]) & is_digit[1:point])
    if not is_in_order.all():
        return None
    digits *= is_digit
    values = np.zeros(span.shape[1])
    for digit in digits:
        values *= 10
        values += digit
    values /= np.where(is_minus.any(axis=0), -1.0, 1.0) * 10 ** (len(digits) - point)
    return values if is_real else values.astype(np.int32)


def _words(span: Array) -> Array | None:
    if len(span) > 8:
        return None
    packed = np.full((span.shape[1], 8), _BLANK, np.uint8)
    packed[:, : len(span)] = span.T
    distinct, which = np.unique(packed.view(np.uint64).ravel(), return_inverse=True)
    words = [code.tobytes().decode().split() for code in distinct]
    if any(len(found) != 1 for found in words):
        return None
    return np.array([found[0] for found in words], object)[which]
