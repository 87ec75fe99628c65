"""FHI-aims output, step by step. This is the one use of the parts of ASE's parser.

ASE refuses the whole of a run that was killed, and leaves velocities in Å/ps.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING

import numpy as np

from molrec_bridge.formats.ase_files import AseSource
from molrec_bridge.formats.contract import ASE, Format, Sample
from molrec_bridge.formats.text import open_text
from molrec_bridge.model import Parts
from molrec_bridge.model.settings import CONVERGED, Settings, calculation_method

if TYPE_CHECKING:
    from ase.io.aims import AimsOutCalcChunk, AimsOutHeaderChunk

_STEP_GEOMETRY = "Atomic structure (and velocities) as used in the preceding time step"
_FIRST_ITERATION = "Begin self-consistency iteration #    1"


class AimsSource(AseSource):
    def _stream(self) -> Iterator[Callable[[], Parts]]:
        from ase.io.aims import get_aims_out_chunks, get_header_chunk

        with open_text(self.path) as lines:
            header = get_header_chunk(lines)
            named = (line[4:].strip() for line in header.lines if line.startswith("XC: "))
            functional = next(named, "").removeprefix("Using ").rstrip(".").upper()
            self.method = calculation_method("aims", None, Settings(functional=functional))
            last = None
            # A step is known to be whole once the next has begun.
            for step in _steps(get_aims_out_chunks(lines, header), header):
                if last is not None:
                    yield functools.partial(self._parts, last)
                last = step
        if last is None or not last.converged:
            raise EOFError("the run stopped before it wrote 'Have a nice day.'")
        if not header.is_relaxation:  # whose last part only repeats the final structure
            yield functools.partial(self._parts, last)

    def _parts(self, step: AimsOutCalcChunk) -> Parts:
        from ase import units

        atoms = step.atoms
        if atoms.has("momenta"):
            rows = [line.split()[1:] for line in step.lines if "velocity   " in line]
            velocities = np.array(rows[-len(atoms) :], float) / (1000 * units.fs)
            atoms.set_momenta(velocities * atoms.get_masses()[:, None], apply_constraint=False)
        if "Self-consistency cycle converged." in step.lines:
            atoms.info[CONVERGED] = True
        elif any("CYCLE DID NOT CONVERGE" in line for line in step.lines):
            atoms.info[CONVERGED] = False
        return self._encoder.encode(atoms)


def _steps(
    chunks: Iterable[AimsOutCalcChunk], header: AimsOutHeaderChunk
) -> Iterator[AimsOutCalcChunk]:
    """ASE's chunks, divided again where a new cycle follows the geometry that ends an MD step."""
    from ase.io.aims import AimsOutCalcChunk

    for chunk in chunks:
        start, has_geometry = 0, False
        for number, line in enumerate(chunk.lines):
            if has_geometry and line == _FIRST_ITERATION:
                yield AimsOutCalcChunk(chunk.lines[start:number], header)
                start, has_geometry = number, False
            has_geometry |= line.startswith(_STEP_GEOMETRY)
        yield AimsOutCalcChunk(chunk.lines[start:], header)


def _is_aims_output(file: Sample) -> bool:
    signs = ("FHI-aims", "| Number of spin channels ")
    return file.suffix == "out" and any(sign in file.text for sign in signs)


AIMS_OUTPUT = Format(
    ASE,
    "aims-output",
    "FHI-aims output",
    recognises=_is_aims_output,
    precedence=-1,
    reader=AimsSource,
    covers=lambda _: ["geometry.in", "geometry.in.next_step"],
    checked_against="the kinetic energy that FHI-aims prints",
    checked_by="tests/formats/quantum/test_outputs.py::"
    "test_aims_velocities_give_the_kinetic_energy_that_it_prints",
    note="A run that was killed gives its whole steps.",
)
