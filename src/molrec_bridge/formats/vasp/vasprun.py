"""vasprun.xml files. They are cut into ionic steps here, and ASE's parser reads those.

ASE alone would hold the whole tree in memory, and pass over the machine-learned steps, which lie
outside any `<calculation>`.
"""

from __future__ import annotations

import functools
import io
import re
from collections.abc import Callable, Iterator
from typing import IO, TYPE_CHECKING, NamedTuple
from xml.parsers import expat

from molrec_bridge.formats.contract import ASE, Format
from molrec_bridge.formats.text import PIECE, decoded, open_bytes
from molrec_bridge.formats.vasp.outcar import RunSource, dynamics_in
from molrec_bridge.formats.vasp.settings import setting
from molrec_bridge.model import Parts

if TYPE_CHECKING:
    from ase import Atoms

_TAGS = re.compile(rb"(</?(?:calculation|structure|energy)\b[^<>]*>)")
_SETTING = re.compile(
    r'<i [^<>]*name="(IBRION|NSW|POTIM|NBLOCK|NELM|ML_LMLFF|ML_OUTBLOCK|version)"'
    r"[^<>]*>\s*([^<\s]+)"
)
_DYNAMICS = {
    "ke": r'<i name="kinetic" *>\s*([^<\s]+)',
    "etotal": r'<i name="total" *>\s*([^<\s]+)',
}
# ASE takes a step's entropy from its last electronic iteration. A force field has neither.
_NO_ENTROPY = (
    b'<scstep><energy><i name="e_fr_energy">0</i><i name="e_0_energy">0</i></energy></scstep>'
)


class _Step(NamedTuple):
    xml: bytes
    #: None in a run without a machine-learned force field.
    is_learned: bool | None


def _pieces(stream: IO[bytes]) -> Iterator[bytes]:
    """The tags that delimit steps, and the text between them."""
    while piece := stream.read(PIECE):
        yield from _TAGS.split(piece + stream.readline())


def _header(pieces: Iterator[bytes]) -> bytes:
    """Everything up to the end of the initial structure."""
    taken, is_initial = [], False
    for piece in pieces:
        taken.append(piece)
        is_initial |= piece.startswith(b"<structure") and b"initialpos" in piece
        if is_initial and piece == b"</structure>":
            return b"".join(taken)
    raise EOFError("it ends before its first structure")


def _batches(steps: Iterator[_Step], size: int) -> Iterator[list[_Step]]:
    """Groups of about `size` bytes. The steps before a fault come before it is raised."""
    batch: list[_Step] = []
    held = 0
    try:
        for step in steps:
            batch.append(step)
            held += len(step.xml)
            if held >= size:
                yield batch
                batch, held = [], 0
    except (EOFError, ValueError, expat.ExpatError):
        yield batch
        raise
    yield batch


def _as_ase_reads(header: bytes, steps: list[_Step]) -> Iterator[Atoms]:
    from ase.io.vasp import read_vasp_xml

    document = b"".join([header, *(step.xml for step in steps), b"</modeling>"])
    images: Iterator[Atoms] = read_vasp_xml(io.BytesIO(document), slice(None))
    return images


class VasprunSource(RunSource):
    """A run that has no ionic step gives its initial structure."""

    def _stream(self) -> Iterator[Callable[[], Parts]]:
        number = 0
        with open_bytes(self.path) as stream:
            pieces = _pieces(stream)
            header = _header(pieces)
            self._top = decoded(header)
            # The first is the run's own: the part on response functions has another NELM.
            stated = dict(reversed(_SETTING.findall(self._top)))
            self._version = stated.pop("version", None)
            self._settings = {tag.lower(): setting(word) for tag, word in stated.items()}
            # The header is parsed again for each batch, so a batch is much the larger.
            for batch in filter(None, _batches(self._steps(pieces), 20 * len(header))):
                for step, atoms in zip(batch, _as_ase_reads(header, batch), strict=True):
                    number += 1
                    if b'name="kinetic"' in step.xml:
                        atoms.info |= dynamics_in(decoded(step.xml), _DYNAMICS)
                    counted = None if self._skips_steps() else number
                    converged = self._converged(
                        step.xml.replace(_NO_ENTROPY, b"").count(b"<scstep")
                    )
                    yield functools.partial(self._parts, atoms, counted, step.is_learned, converged)
        if not number:
            yield functools.partial(self._parts, next(_as_ase_reads(header, [])), None, None, None)

    def _steps(self, pieces: Iterator[bytes]) -> Iterator[_Step]:
        taken: list[bytes] | None = None
        is_outside = False
        for piece in pieces:
            if piece in (b"<calculation>", b"</calculation>"):
                if taken is not None:
                    yield self._step(taken, is_outside)
                taken, is_outside = [] if piece == b"<calculation>" else None, False
            elif taken is not None:
                taken.append(piece)
                if is_outside and piece == b"</energy>":
                    yield self._step(taken, is_outside)
                    taken = None
            elif re.fullmatch(rb"<structure\s*>", piece):
                taken, is_outside = [piece], True
        if taken is not None:
            yield self._step(self._up_to_energy(taken), is_outside)

    def _up_to_energy(self, taken: list[bytes]) -> list[bytes]:
        """What can be used of a step that the file ends in."""
        try:
            end = taken.index(b"</energy>", taken.index(b"</structure>"))
        except ValueError:
            raise EOFError("it ends before the energy of a step") from None
        self.job.notices.lost(
            f"{self.name} stops after the energy of its last step, which so has no eigenvalues"
        )
        return taken[: end + 1]

    def _step(self, taken: list[bytes], is_outside: bool) -> _Step:
        if taken.count(b"</structure>") > 1:
            self.job.notices.lost(f"{self.name}: of a step's structures, only the first is read")
        content = b"".join(taken)
        has_iterations = b"<scstep" in content
        start = b"<calculation>" if has_iterations else b"<calculation>" + _NO_ENTROPY
        xml = start + content + b"</calculation>"
        # ASE takes broken XML for the end of the file, and gives what it has of the step.
        expat.ParserCreate("ISO-8859-1").Parse(xml, True)
        if is_outside or self._settings.get("ml_lmlff") is True:
            return _Step(xml, not has_iterations)
        return _Step(xml, None)


VASPRUN = Format(
    ASE,
    "vasp-xml",
    "VASP vasprun.xml",
    recognises=lambda file: (
        re.search(r"(?m)^\s*<modeling>", file.text[:200]) is not None
        or (file.suffix == "xml" and "<modeling>" in file.text)
    ),
    reader=VasprunSource,
    checked_against="VASP's own runs that ASE ships",
    checked_by="tests/formats/vasp/test_vasp.py::test_vasprun_has_its_machine_learned_steps",
    note="Steps of a machine-learned force field are marked `machine_learned`.",
)
