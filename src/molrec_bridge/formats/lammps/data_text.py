"""The header and the sections of a LAMMPS data file, as words."""

from __future__ import annotations

import re
from collections.abc import Iterator

import numpy as np

from molrec_bridge.formats.lammps.declared import MOST_TYPES
from molrec_bridge.limits import Limits
from molrec_bridge.model import Array
from molrec_bridge.model.units import PRESETS

_HEADER_LINE = re.compile(r"((?:[-+.\d][-+.\deE]*\s+){1,3})([a-z][a-z\s]*)", re.IGNORECASE)
TITLE = re.compile(r"[a-z\s]+|bondbond13\s+coeffs", re.IGNORECASE)


class DataText:
    def __init__(self, lines: Iterator[str], name: str, limits: Limits) -> None:
        first_line = next(lines, "")
        style = re.search(r"units\s*=\s*(\w+)", first_line.lower())
        step = re.search(r"timestep\s*=\s*(\d{1,18})\b(?!\.)", first_line.lower())
        # The first line is free text, so what is no unit style is no statement of one.
        self.unit_style = style[1] if style and style[1] in PRESETS else None
        self.step = int(step[1]) if step else None
        self.header: dict[str, Array] = {}
        #: By title in lower case, the rows of each section that has not been taken.
        self.sections: dict[str, list[str]] = {}
        #: By title, the comment after it.
        self.remarks: dict[str, str] = {}
        self.coefficients: list[str] = []
        self._name, self._limits = name, limits
        title = line = ""
        for line in lines:
            text, _, remark = (part.strip() for part in line.partition("#"))
            if is_title := TITLE.fullmatch(text):
                title = " ".join(text.lower().split())
                self.remarks[title] = remark
            if title.endswith("coeffs"):
                self.coefficients.append(line.strip())
            elif is_title:
                self.sections.setdefault(title, [])
            elif text and title:
                self.sections[title].append(text)
            elif text:
                self._read_header_line(text)
        is_unended = not line[-1:].isspace() and "#" not in line
        self.unended_table = self.sections.get(title, []) if is_unended else []

    def _read_header_line(self, text: str) -> None:
        match = _HEADER_LINE.fullmatch(text)
        if match is None:
            raise ValueError(f"{text[:40]!r} is not a header line")
        keyword = " ".join(match[2].lower().split())
        self.header[keyword] = np.array(match[1].split(), float)
        if keyword == "atoms":
            self._limits.check("rows", self.count(keyword), f"{self._name}: a frame")
        elif keyword.endswith(" types") and self.count(keyword) > MOST_TYPES:
            raise ValueError(f"it announces more than {MOST_TYPES:,} {keyword}")

    def count(self, keyword: str) -> int:
        number = float(self.header.get(keyword, [0])[0])
        if number < 0 or not number.is_integer():
            raise ValueError(f"it announces {number:g} {keyword}")
        return int(number)

    def take(self, title: str, counted_as: str, widths: tuple[int, ...] = ()) -> Array:
        """Take a section out. It must have as many rows as the header announces."""
        is_last = title not in self.remarks or title == list(self.remarks)[-1]
        rows, count = self.sections.pop(title, []), self.count(counted_as)
        if len(rows) != count:
            fault = EOFError if is_last and len(rows) < count else ValueError
            raise fault(f"it announces {count} {counted_as}, and {title.title()} has {len(rows)}")
        words = [row.split() for row in rows]
        found = set(map(len, words))
        if len(found) > 1:
            raise ValueError(f"the rows of {title.title()} differ in length")
        if widths and found - set(widths):
            expected = " or ".join(map(str, widths))
            raise ValueError(f"{title.title()} has {found.pop()} columns, not {expected}")
        return np.array(words, object).reshape(count, -1 if count else 0)
