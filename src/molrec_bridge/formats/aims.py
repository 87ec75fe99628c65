"""FHI-aims output, step by step. This is the one use of the parts of ASE's parser.

ASE refuses the whole of a run that was killed, and leaves velocities in Å/ps.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator

import numpy as np
from ase import units
from ase.io.aims import AimsOutCalcChunk, AimsOutHeaderChunk, get_aims_out_chunks, get_header_chunk

from molrec_bridge.formats.ase_files import AseSource
from molrec_bridge.formats.text import open_text
from molrec_bridge.model import Parts

_STEP_GEOMETRY = "Atomic structure (and velocities) as used in the preceding time step"
_FIRST_ITERATION = "Begin self-consistency iteration #    1"


class AimsSource(AseSource):
    def _stream(self) -> Iterator[Callable[[], Parts]]:
        with open_text(self.path) as lines:
            header = get_header_chunk(lines)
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
        atoms = step.atoms
        if atoms.has("momenta"):
            rows = [line.split()[1:] for line in step.lines if "velocity   " in line]
            velocities = np.array(rows[-len(atoms) :], float) / (1000 * units.fs)
            atoms.set_momenta(velocities * atoms.get_masses()[:, None], apply_constraint=False)
        return self._encode(atoms)


def _steps(
    chunks: Iterable[AimsOutCalcChunk], header: AimsOutHeaderChunk
) -> Iterator[AimsOutCalcChunk]:
    """ASE's chunks, divided again where a new cycle follows the geometry that ends an MD step."""
    for chunk in chunks:
        start, has_geometry = 0, False
        for number, line in enumerate(chunk.lines):
            if has_geometry and line == _FIRST_ITERATION:
                yield AimsOutCalcChunk(chunk.lines[start:number], header)
                start, has_geometry = number, False
            has_geometry |= line.startswith(_STEP_GEOMETRY)
        yield AimsOutCalcChunk(chunk.lines[start:], header)
