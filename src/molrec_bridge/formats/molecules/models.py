"""Finding the models of a PDB file, each with its own atoms, cell and bonds."""

from __future__ import annotations

import hashlib
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from molrec_bridge.formats.molecules.atoms import clock_in

_ATOM_RECORDS = (b"ATOM", b"HETAT")  # a sixth digit may take the place of the M
_END_OF_COORDINATES, _END_OF_NUMBERS, _END_OF_ELEMENT = 54, 66, 78
_DECIMAL_POINTS = slice(34, 51, 8)
_NAME_WIDTH, _SERIAL_WIDTH = 6, 5
_VINA_KEYS = ("vina_affinity", "vina_rmsd_lower", "vina_rmsd_upper")


@dataclass
class PdbModel:
    """`start` and `stop` enclose its atoms, in bytes."""

    start: int
    stop: int = 0
    #: How the file ends early, if it does so in this model.
    cut: str = ""
    atoms: int = 0
    #: What its lines say the atoms are: a digest of all but the last, and then the last.
    labels: bytes = b""
    #: Its CRYST1 and SCALE records, or else the last ones before it.
    cell: str = ""
    conect: tuple[str, ...] = ()
    #: The model whose serial numbers `conect` uses, if that is another.
    bonds_of: PdbModel | None = None
    clock: dict[str, float | int] = field(default_factory=dict)
    #: What AutoDock Vina says of a pose.
    scores: dict[str, float] = field(default_factory=dict)


class PdbIndex:
    """A model ends at ENDMDL, at END as VMD writes it, or where the next MODEL begins.

    `label` gives the part of an atom's line that says what the atom is. `may_end_early` is False
    for a file that is known to end with a line end.
    """

    def __init__(
        self, lines: Iterable[bytes], label: Callable[[bytes], bytes], may_end_early: bool
    ) -> None:
        self.models: list[PdbModel] = []
        #: The number of models that the file says it has.
        self.announced = 0
        #: Whether the last model has no end, and no earlier one shows if it is whole.
        self.may_be_cut = False
        #: Whether the file stops in the middle of a CONECT record, which is left out.
        self.has_cut_bonds = False
        #: Whether it ends in an atom that lacks its last columns, as some whole files do too.
        self.has_short_atom = False
        self._open: PdbModel | None = None
        self._cells: list[str] = []
        self._clock: dict[str, float | int] = {}
        self._scores: dict[str, float] = {}
        self._conect: list[str] = []
        self._last_label = self._last_line = self._line_before = b""
        self._begun = 0
        self._inside_model = self._conect_is_outside = False
        offset, line = 0, b""
        for line in lines:
            if line.startswith(_ATOM_RECORDS):
                model = self._open or self._begin(offset)
                model.atoms += 1
                model.stop = offset + len(line)
                self._digest.update(self._last_label + b"\n")
                self._line_before = self._last_line
                self._last_label, self._last_line = label(line), line
            elif line.startswith(b"ANISOU") and self._open:
                self._open.stop = offset + len(line)
            else:
                self._other_record(line.decode())
            offset += len(line)
        if self.models:
            self._finish(line.rstrip() if may_end_early else b"")

    def _begin(self, offset: int) -> PdbModel:
        if self.models:
            self.models[-1].conect, self._conect = tuple(self._conect), []
        self._open = PdbModel(offset, clock=self._clock, scores=self._scores)
        self._scores = {}
        self._clock, self._digest = {}, hashlib.blake2b(digest_size=16)
        self._last_label = b""
        self.models.append(self._open)
        return self._open

    def _close(self) -> None:
        if self._open is not None:
            self._open.labels = self._digest.digest() + self._last_label
            self._open.cell = self._cells[-1] if self._cells else ""
            self._open = None

    def _other_record(self, line: str) -> None:
        kind = line[:6].rstrip()
        if kind == "CRYST1":
            self._cells.append(line)
        elif kind.startswith("SCALE") and self._cells:
            self._cells[-1] += line
        elif kind == "CONECT":
            self._conect.append(sys.intern(line))  # some programs repeat them in every model
            self._conect_is_outside = self._begun > 0 and not self._inside_model
        elif kind == "TITLE":
            self._clock |= clock_in(line)
        elif line.startswith("REMARK VINA RESULT:"):
            self._scores = dict(zip(_VINA_KEYS, map(float, line.split()[3:]), strict=False))
        elif kind == "NUMMDL" and line[6:].strip().isdecimal():
            self.announced = int(line[6:])
        elif line.startswith("MODEL"):
            self._close()
            self._begun += 1
            self._inside_model = True
        elif kind in ("END", "ENDMDL"):
            self._close()
            self._inside_model = False

    def _finish(self, fragment: bytes) -> None:
        """`fragment` is the file's last line, if that may not be whole."""
        last, is_unended = self.models[-1], self._open is not None
        self._close()
        self.has_cut_bonds = _is_cut_conect(fragment)
        if self.has_cut_bonds and fragment.startswith(b"CONECT"):
            self._conect.pop()
        last.conect = tuple(self._conect)
        if len(self._cells) == len(self.models):  # one for each, whether before it or after it
            for model, cell in zip(self.models, self._cells, strict=True):
                model.cell = cell
        if is_unended and len(self.models) > 1:
            self._check_unended(last, self.models[-2])
        is_new = all(model.labels != last.labels for model in self.models[:-1])
        stops_in_atom = _is_cut_word(fragment, b"ATOM", b"HETATM") or _is_cut_position(fragment)
        stops_after_atom = _is_cut_word(fragment, b"ANISOU", b"TER")
        if is_unended and (stops_in_atom or (is_new and stops_after_atom)):
            last.cut = last.cut or "its last line stops early"
        self.has_short_atom = is_new and not last.cut and self._is_short_atom(fragment)
        self.may_be_cut = is_unended and self._inside_model and is_new and not last.cut
        self._share_bonds()
        if self._inside_model and not is_unended:
            self.models.append(PdbModel(0, cut="it ends after a MODEL record"))
        elif (stops_in_atom and not is_unended) or fragment in (b"MO", b"MOD", b"MODE"):
            self.models.append(PdbModel(0, cut="its last line stops early"))
        self.announced = max(self.announced, self._begun)

    def _is_short_atom(self, fragment: bytes) -> bool:
        """Whether it stops before the last of the columns that the atom above it fills."""
        above = self._line_before.rstrip()
        has_same_columns = fragment[_DECIMAL_POINTS] == above[_DECIMAL_POINTS] == b"..."
        is_shorter = len(fragment) < min(len(above), _END_OF_ELEMENT)
        return fragment.startswith(_ATOM_RECORDS) and has_same_columns and is_shorter

    def _check_unended(self, last: PdbModel, before: PdbModel) -> None:
        has_its_numbers = len(self._last_line.rstrip()) >= _END_OF_NUMBERS
        if has_its_numbers and before.labels.startswith(last.labels):
            last.labels = before.labels  # at most the last atom's element is gone
        elif last.atoms <= before.atoms and last.labels != before.labels:
            last.cut = f"it ends after {last.atoms} atoms, without END or ENDMDL"

    def _share_bonds(self) -> None:
        """CONECT records are usually written once, for all the models that have those atoms."""
        first, last = self.models[0], self.models[-1]
        if self._conect_is_outside and not any(model.conect for model in self.models[:-1]):
            for model in self.models:
                model.conect = last.conect
                model.bonds_of = None if model is first else first
        bonded = {model.labels: model for model in self.models if model.conect}
        for model in self.models:
            if not model.conect and model.labels in bonded:
                model.bonds_of = bonded[model.labels]
                model.conect = model.bonds_of.conect


def _is_cut_word(fragment: bytes, *words: bytes) -> bool:
    return any(0 < len(fragment) < len(word) and word.startswith(fragment) for word in words)


def _is_cut_position(fragment: bytes) -> bool:
    """A PQR file's lines may be shorter than PDB's positions need, but have five numbers."""
    is_short = len(fragment) < _END_OF_COORDINATES and fragment.count(b".") <= 3
    return is_short and fragment.startswith(_ATOM_RECORDS)


def _is_cut_conect(fragment: bytes) -> bool:
    if not fragment.startswith(b"CONECT"):
        return _is_cut_word(fragment, b"CONECT") and fragment != b"C"  # which also begins CRYST1
    serials, rest = divmod(len(fragment) - _NAME_WIDTH, _SERIAL_WIDTH)
    return serials < 2 or rest > 0
