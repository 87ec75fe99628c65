"""What the format table says about one format."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

ASE, MDANALYSIS, OWN = "ase", "mdanalysis", "own"
ENGINES = (ASE, MDANALYSIS)


class Sample(NamedTuple):
    """What a test of the content is shown."""

    path: str
    #: In lower case, without the dot and without a compression suffix.
    suffix: str
    #: The first 50 kB, decompressed and without a byte order mark.
    start: bytes


class Extra(NamedTuple):
    """An optional package, and the extra of this project that installs it."""

    name: str
    module: str


class Omission(NamedTuple):
    """Something that a reader leaves out. A file that has it gets a `LossWarning`."""

    #: Completes "FILE has ..., which the reader leaves out".
    what: str
    #: A regular expression, in multi-line mode, that is looked for in the file's lines.
    sign: bytes


@dataclass(frozen=True, eq=False)
class Format:
    """One row of the format table.

    Parameters
    ----------
    engine
        The ``--engine`` that selects this row, or `OWN` for a row that is used under either.
        A row with a host's engine and that host's name for the format stands in for the host's
        own reader wherever the host would have been chosen.
    name
        What messages call the format, and what readers and writers get as ``format_name``.
    title
        What the manual calls it.
    aliases, suffixes
        More names, and file suffixes, in lower case and without a dot. ``--input-format`` and
        ``--output-format`` take both. Where rows share one, the earlier row wins.
    patterns
        Shell patterns for whole file names, in upper case, such as ``*OUTCAR*``.
    recognises
        A test of the content. It comes before suffixes and patterns, so it must be sure.
    reader
        ``module:callable``, with the module relative to `molrec_bridge.formats`. It
        gives a `Source`, and gets by keyword those of these that its signature names: ``path``,
        ``name`` (for messages), ``format_name``, ``job``, ``topology`` (the `Source` that says
        what the atoms are, or None), ``atoms`` (their number, or None) and ``frames`` (False if
        only the topology is wanted).
    writer
        ``module:function``, called with ``(path, format_name, stream, name, job)``. The stream
        gives ``(Source, Parts)`` in each source's units; `writers.in_units` converts them.
        Without one, a host writes the format if it can.
    extra
        The optional package that the reader and the writer need.
    bare
        Whether the format has coordinates and nothing to say what the atoms are.
    omissions
        What the reader is known to leave out.
    frame_marker
        A regular expression, in multi-line mode, that matches once in each frame. Reading fewer
        frames than the file has matches is an error.
    checked_by
        The test that compares what is read with independent values, as
        ``tests/converter/test_x.py::test_y``.
    note
        A sentence for the manual's list of formats.
    """

    engine: str
    name: str
    title: str = ""
    aliases: tuple[str, ...] = ()
    suffixes: tuple[str, ...] = ()
    patterns: tuple[str, ...] = ()
    recognises: Callable[[Sample], bool] | None = None
    reader: str | None = None
    writer: str | None = None
    extra: Extra | None = None
    bare: bool = False
    omissions: tuple[Omission, ...] = ()
    frame_marker: bytes | None = None
    checked_by: str | None = None
    note: str = ""

    @property
    def words(self) -> tuple[str, ...]:
        """Every name that the format can be asked for by, in lower case."""
        return (self.name.lower(), *self.aliases, *self.suffixes)

    def can(self, writing: bool) -> bool:
        return (self.writer if writing else self.reader) is not None

    # A host's row for writing and our row for reading are one format.
    def __eq__(self, other: object) -> bool:
        return isinstance(other, Format) and (self.engine, self.name) == (other.engine, other.name)

    def __hash__(self) -> int:
        return hash((self.engine, self.name))


ASE_READER, ASE_WRITER = "ase_files:AseSource", "ase_writer:write_with_ase"
MDANALYSIS_READER = "mdanalysis_files:MDAnalysisSource"
MDANALYSIS_WRITER = "mdanalysis_writer:write_with_mdanalysis"
