"""What a conversion refuses, or warns of, before it reads any frame."""

from __future__ import annotations

from molrec_bridge.errors import InputError, RecordExistsError
from molrec_bridge.formats.mrec import RecordSource
from molrec_bridge.formats.row import ASE, Format
from molrec_bridge.formats.source import Job, Source
from molrec_bridge.formats.table import RECORD
from molrec_bridge.options import Options
from molrec_bridge.storage.stores.locations import Location, is_occupied


def check_output(
    location: Location,
    target: Format,
    options: Options,
    access: str,
    append: bool,
    force: bool,
) -> None:
    if location.remote:
        raise InputError(
            f"{location.name}: remote records are read-only; write locally, then upload"
        )
    if is_occupied(location.address) and not (force or append):
        raise RecordExistsError(
            f"{location.name} exists; replace it with --force, or add to a record with --append"
        )
    asked = {
        name: getattr(options, name)
        for name in ("layout", "coordinates", "compression", "precision")
    }
    asked |= {"append": append, "access": access != "frames"}
    if target != RECORD and (names := [f"--{name}" for name, value in asked.items() if value]):
        raise InputError(f"{' and '.join(names)} can only be used when the output is a record")
    if access == "series" and (append or options.layout == "ragged"):
        raise InputError(
            "--access series writes a new, packed record, "
            "so it excludes --append and --layout ragged"
        )


def check_without_frames(sources: list[Source], asked: list[str], target: Format) -> None:
    problem = f"{sources[0].name} has observables and no frames"
    if target != RECORD:
        raise InputError(f"{problem}, and only a record can hold those")
    if idle := [f"--{name}" for name in asked if name not in ("time", "timestep")]:
        raise InputError(f"{problem}, so there is no use for {' or '.join(idle)}")


def announce_left_behind(sources: list[Source], output: Location, job: Job) -> None:
    for source in sources:
        if isinstance(source, RecordSource):
            names = [name for name in source.other_content() if not _is_ledger(source, name)]
        else:
            names = ["observables"] if source.observables() else []
        if names:
            job.notices.lost(
                f"{output.name} holds only frames, and not the {', '.join(names)} of {source.name}"
            )


def explain_missing_topology(sources: list[Source], target: Format, job: Job) -> None:
    for source in sources:
        problem = f"{source.name} has coordinates but no topology"
        if target.engine == ASE:
            raise InputError(
                f"{problem}, and {target.name} needs elements; give one with -t/--topology"
            )
        job.notices.assumed(
            f"{problem}, so the atoms have no names or bonds; give one with -t/--topology",
            kind="topology",
        )


def _is_ledger(source: RecordSource, section: str) -> bool:
    """The list of files that `collect` keeps for itself says nothing of the frames."""
    if section != "sources" or source.contents.kind(section) != "frame":
        return False
    return source.contents.store.listing("sources/files")[0] == ["sha256", "source"]
