"""GROMOS-96 files, frame by frame. ASE would make one structure of all their atoms."""

from __future__ import annotations

import functools
import io
from collections.abc import Callable, Iterator

import numpy as np
from ase.io.gromos import read_gromos

from molrec_bridge.ase.fields import VELOCITY_TO_ANGSTROM_PER_PS
from molrec_bridge.formats.ase_files import AseSource
from molrec_bridge.formats.text import open_text
from molrec_bridge.model import Parts

_ANGSTROMS_PER_NM = 10
#: The lines of a frame's blocks, by the name of each.
Blocks = dict[str, list[str]]


class G96Source(AseSource):
    def _stream(self) -> Iterator[Callable[[], Parts]]:
        frame: Blocks = {}
        with open_text(self.path) as stream:
            lines = (line for line in stream if line.strip() and not line.startswith("#"))
            for line in lines:
                name = line.strip()
                if name in ("TITLE", "TIMESTEP", "POSITION") and "POSITION" in frame:
                    yield functools.partial(self._parts, frame)
                    frame = {}
                if name == "POSITIONRED":
                    raise ValueError("its POSITIONRED block does not say what the atoms are")
                frame[name] = _block(name, lines)
        yield functools.partial(self._parts, frame)

    def _parts(self, frame: Blocks) -> Parts:
        known = (name for name in ("POSITION", "BOX") if name in frame)
        atoms = read_gromos(io.StringIO("".join(f"{n}\n{''.join(frame[n])}END\n" for n in known)))
        if rows := frame.get("VELOCITY") or frame.get("VELOCITYRED"):
            velocities = np.array([row.split()[-3:] for row in rows], float) * _ANGSTROMS_PER_NM
            atoms.set_velocities(velocities / VELOCITY_TO_ANGSTROM_PER_PS)
        if "TIMESTEP" in frame:
            step, time = frame["TIMESTEP"][0].split()
            atoms.info |= {"step": int(step), "time": float(time), "time_unit": "ps"}
        return self._encode(atoms)


def _block(name: str, lines: Iterator[str]) -> list[str]:
    rows: list[str] = []
    for line in lines:
        if line.strip() == "END":
            return rows
        rows.append(line)
    raise EOFError(f"its {name[:20]} block has no END")
