"""Going through all the sections of a record: to summarise, validate or salvage it."""

from __future__ import annotations

import contextlib
from typing import Unpack

from molrec_bridge.checking.salvage import Salvage
from molrec_bridge.checking.validation import Report, Validation
from molrec_bridge.codec.contents import Contents
from molrec_bridge.errors import FormatError, MolRecError, RecordNotFoundError
from molrec_bridge.model.quantities import CONTENT_SECTIONS
from molrec_bridge.options import OptionArguments, Options
from molrec_bridge.record.reader import committed_store, read_contents
from molrec_bridge.record.sections.table import stored_section
from molrec_bridge.record.writer import with_journal
from molrec_bridge.storage.arrays.metadata import parsing
from molrec_bridge.storage.seals import Document
from molrec_bridge.storage.stores.locations import Location, PathLike
from molrec_bridge.storage.stores.store import JOURNAL, Store
from molrec_bridge.storage.stores.zips import ZipStore


def summary_of(path: PathLike, options: Options) -> Document:
    with contextlib.closing(read_contents(Location.of(path), options)) as contents:
        return summarize(contents)


def summarize(contents: Contents) -> Document:
    """A JSON-ready description. Of arrays it reads a force field, and the ends of `time`."""
    store = contents.store
    obstacles = []
    if isinstance(store, ZipStore) and not store.is_canonical:
        obstacles.append("the zip is deflated or has a folder prefix")
    if store.open(JOURNAL) is not None:
        obstacles.append(f"its last frames are in {JOURNAL}, until a writer opens it")
    sections = {}
    for name in contents.sections:
        section = stored_section(store, name)
        with parsing(store, name):
            sections[name] = {"kind": section.kind, **section.summarize(contents, name)}
        found = sections[name].pop("molrs_obstacles", [])
        if section.is_standard:  # molrs reads no other section, so nothing in one stops it
            obstacles += found
    trajectory = sections.get("trajectory", {})
    packages = _packages_needed(sections)
    return {
        "path": store.name,
        **_headline(contents, sections),
        "molrec_version": contents.meta.get("molrec_version"),
        **{
            key: contents.meta.get(key) for key in ("creator", "created_at", "source", "processing")
        },
        "modules": sorted(contents.modules),
        "units": contents.meta.get("units") or {},
        "layout": trajectory.get("layout"),
        "frames": trajectory.get("frames", int("frame" in sections)),
        "time_span": trajectory.get("time_span"),
        "size_bytes": sum(map(store.file_size, store.walk())),
        "packages_needed": packages,
        "molrs_readable": not obstacles,
        "molrs_obstacles": list(dict.fromkeys(obstacles)),
        "sections": sections,
    }


def _headline(contents: Contents, sections: Document) -> Document:
    """What tells one run from another. Whatever the record does not state is None."""
    method = sections.get("method", {}).get("values", {})
    engine, parameters = method.get("engine"), method.get("parameters")
    atoms = [
        sections[name]["blocks"]["atoms"]["count"]
        for name in ("trajectory", "frame", "system")
        if "atoms" in sections.get(name, {}).get("blocks", {})
    ]
    first, last = sections.get("trajectory", {}).get("time_span") or (None, None)
    return {
        "title": contents.meta.get("title"),
        "atoms": atoms[0] if atoms else 0,
        "length": None if first is None or last is None else last - first,
        "engine": engine.get("name") if isinstance(engine, dict) else None,
        "temperature": parameters.get("temperature") if isinstance(parameters, dict) else None,
    }


def _packages_needed(sections: Document) -> list[str]:
    groups = [section.get("arrays", {}) for section in sections.values()]
    for section in sections.values():
        groups += [block["columns"] for block in section.get("blocks", {}).values()]
    return sorted({name for group in groups for a in group.values() for name in a.get("needs", ())})


def validate(path: PathLike, **options: Unpack[OptionArguments]) -> Report:
    """Read all of a record, and list every problem found.

    Parameters
    ----------
    path : str or path-like
        A folder, a zip or a URL.
    **options
        The read options, such as `limits`.

    Returns
    -------
    Report
    """
    location, settings = Location.of(path), Options.of(options)
    of_journal: list[str] = []
    try:
        store = with_journal(committed_store(location, settings), settings, of_journal.append)
    except RecordNotFoundError:
        raise
    except MolRecError as error:
        return Report([str(error)])
    validation = Validation(store, settings)
    validation.errors |= dict.fromkeys(of_journal)
    with validation.trying():
        for name in validation.contents.sections:
            with validation.trying():
                stored_section(store, name).check(validation, name)
        validation.check_meta()
    with validation.trying():
        validation.check_arrays()
    return validation.report()


def salvaged(damaged: Store) -> Salvage:
    """Patch a damaged record, in memory, until every section that is left can be read."""
    salvage = Salvage(damaged)
    store = salvage.store
    if not set(store.listing("")[0]) & {"meta", *CONTENT_SECTIONS}:
        raise FormatError(f"{store.name} is not a MolRec record: it has none of its sections")
    salvage.walk("", salvage.mend_node)
    salvage.list_missing()
    # The system comes first, because the others are read with it.
    for name in sorted(store.listing("")[0], key=lambda name: name != "system"):
        listed = len(store.left_out)
        try:
            stored_section(store, name).salvage(salvage, name)
        except FormatError:
            del store.left_out[listed:]
            store.leave_out(name)
    salvage.list_other_losses()
    if not set(store.listing("")[0]) & set(CONTENT_SECTIONS):
        raise FormatError(f"{store.name}: none of its frames or structures is intact")
    return salvage
