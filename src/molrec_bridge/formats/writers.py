"""What the writers of formats share."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import TypeVar

import numpy as np

from molrec_bridge.errors import InputError
from molrec_bridge.formats.contract import Job, OutputFile, Source, Stream
from molrec_bridge.model import Block, Frame, Parts
from molrec_bridge.model.quantities import unescaped
from molrec_bridge.model.transforms import Rescaler
from molrec_bridge.model.units import REDUCED, Units
from molrec_bridge.record.reader import parts_with_aligned_joined

Item = TypeVar("Item")
_TRAINERS_WITH_THE_SUFFIX = {"cfg": "mtp", "lammps-data": "n2p2"}
_LINE_BREAK = re.compile("\r\n|[\n\r\v\f\x1c-\x1e\x85\u2028\u2029]")


def write_format(file: OutputFile, stream: Stream) -> None:
    """Write frames with the writer of the file's row."""
    row = file.format
    if row.writer is None:
        raise InputError(f"the format {row.name} can be read but not written")
    row.check_installed(f"writing {row.name}")
    row.writer(file, stream)


def in_units(stream: Stream, units: Units, job: Job) -> Iterator[Parts]:
    """The frames of a stream, converted from the units of their sources."""
    current = None
    for source, parts, _ in stream:
        if source is not current:
            current, rescale = source, Rescaler(source.units, units, source.name, job.notices)
            rescale.idle |= source.units == units  # units that neither states need no guess
        if parts.atom_count() is None and not any(block.shape for block in parts.state.values()):
            raise InputError(
                f"{source.name} has no atoms; it holds the blocks {list(parts.joined())}"
            )
        try:
            converted = rescale(parts_with_aligned_joined(parts))
        except InputError:
            _refuse_reduced_units(source, units)
            raise
        yield converted


def _refuse_reduced_units(source: Source, wanted: Units) -> None:
    """Reduced units have no size, so they can only be declared to be others."""
    if wanted.is_reduced and not source.units.is_reduced:
        raise InputError(
            f"{source.name} has physical units, which cannot be converted to reduced (lj) ones"
        ) from None
    if REDUCED in source.units.values() and not wanted.is_reduced:
        record = source.name if source.format_name == "mrec" else "a record made from it"
        raise InputError(
            f"{source.name} has reduced (lj) units, and the output needs physical ones. To take "
            f"its numbers for angstroms, ps, eV and amu, convert {record} with --units metal"
        ) from None


def on_single_lines(stream: Stream, job: Job) -> Stream:
    """The frames without line breaks: a column gets blanks, and a key that has one is left out."""
    given = flat = None
    for frame in stream:
        parts = frame.parts
        if parts.system is not given:
            given, flat = parts.system, parts.system and _flattened(parts.system, job)
        yield frame.with_parts(Parts(flat, _flattened(parts.state, job)))


def _flattened(frame: Frame, job: Job) -> Frame:
    flat = frame.with_blocks(dict(frame.blocks))
    flat.meta = {key: value for key, value in frame.meta.items() if not _has_break(value)}
    for block_name, block in frame.items():
        for name, column in block.items():
            texts = np.asarray(column).ravel().tolist() if column.dtype.kind in "OU" else []
            if _has_break("".join(map(str, texts))):
                job.notices.lost(f"the line breaks in {unescaped(name)} are written as blanks")
                joined = [_LINE_BREAK.sub(" ", str(text)) for text in texts]
                changed = {name: np.array(joined, column.dtype).reshape(column.shape)}
                flat[block_name] = Block.of(flat[block_name].columns | changed, block.count, block)
    return flat


def _has_break(value: object) -> bool:
    return isinstance(value, str) and _LINE_BREAK.search(value) is not None


def only_one(frames: Iterator[Item], format_name: str) -> Item:
    first = next(frames)
    if next(frames, None) is not None:
        advice = "pick one with -n, such as -n -1"
        if trainer := _TRAINERS_WITH_THE_SUFFIX.get(format_name):
            advice += f", or write a training set with --output-format {trainer}"
        raise InputError(f"{format_name} holds one frame, and there are more; {advice}")
    return first
