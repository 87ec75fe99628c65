"""The commands that take one record: info, validate, attach, extract, plot and stats."""

from __future__ import annotations

import json
import sys
import textwrap
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any, Unpack

import click

from molrec_bridge.cli.arguments import aligned, counted, option, reads_records
from molrec_bridge.errors import InputError, MolRecError, printable
from molrec_bridge.options import OptionArguments, Options
from molrec_bridge.record.display import as_table, as_text

if TYPE_CHECKING:
    from molrec_bridge.storage.seals import Document

_MOST_FORMULAS = 6
_WIDTH = 100
# Holds the words of one item together while a line is wrapped.
_GLUE = "\0"
_JSON = click.option("--json", "as_json", is_flag=True, help="Print JSON, for scripts.")


@click.command()
@click.argument("records", nargs=-1, required=True, metavar="RECORD...")
@_JSON
@reads_records
def info(records: tuple[str, ...], as_json: bool, **options: Unpack[OptionArguments]) -> None:
    """Show what RECORD holds, from its metadata. Several records get a line each."""
    from molrec_bridge.record.inspection import summary_of

    if len(records) == 1:
        summary = summary_of(records[0], Options.of(options))
        click.echo(json.dumps(summary, indent=2) if as_json else as_text(summary))
        return
    summaries = []
    for record in records:
        try:
            summaries.append(summary_of(record, Options.of(options)))
        except MolRecError as error:  # one bad record must not hide the others
            click.echo(f"error: {printable(str(error))}", err=True)
    click.echo(json.dumps(summaries, indent=2) if as_json else as_table(summaries))
    sys.exit(len(summaries) < len(records))


@click.command()
@click.argument("record")
@reads_records
def validate(record: str, **options: Unpack[OptionArguments]) -> None:
    """Check the structure, conventions, references and checksums of RECORD.

    Errors give exit status 1. Departures from the conventions do not.
    """
    from molrec_bridge.record import inspection

    report = inspection.validate(record, **options)
    for label, problems in (("error", report.errors), ("departure", report.departures)):
        for problem in problems:
            click.echo(f"{label}: {printable(problem)}")
    verdict = "valid" if report.ok else counted(len(report.errors), "error")
    click.echo(f"{verdict}, {counted(len(report.departures), 'departure')} from the conventions")
    sys.exit(not report.ok)


@click.command()
@click.argument("record")
@click.argument("files", nargs=-1, required=True, metavar="FILE...")
@option("-f --force", "Replace attachments of the same names.")
@reads_records
def attach(
    record: str, files: tuple[str, ...], force: bool, **options: Unpack[OptionArguments]
) -> None:
    """Keep each FILE in RECORD, byte for byte. A folder is kept with all that is in it.

    \b
    Example:
      mrec attach run.mrec md.tpr md.mdp
    """
    from molrec_bridge.conversion.record_sink import attach_to_record

    count = attach_to_record(record, files, Options.of(options), force)
    click.echo(printable(f"{record}: {counted(count, 'file')} attached"))


@click.command()
@click.argument("record")
@click.argument("names", nargs=-1, metavar="[NAME...]")
@option("-o --output DIR", "The folder to write them in.", default=".")
@option("-f --force", "Replace existing files.")
@reads_records
def extract(
    record: str,
    names: tuple[str, ...],
    output: str,
    force: bool,
    **options: Unpack[OptionArguments],
) -> None:
    """Write out the files attached to RECORD: those named, or all.

    \b
    Example:
      mrec extract run.mrec md.tpr -o rerun
    """
    import molrec_bridge

    with molrec_bridge.open(record, **options) as opened:
        if not opened.attachments:
            raise InputError(f"{opened.path} has no attachments")
        for path in opened.attachments.extract(output, names or None, force=force):
            click.echo(printable(str(path)))


@click.command()
@click.argument("record")
@click.argument("keys", nargs=-1, required=True, metavar="KEY...")
@option("-o --output FILE", "The picture: .png, .pdf or .svg.", required=True)
@option("--histogram", "Show how the values are spread.")
@option("--by KEY", "Histograms, coloured by an info key or by formula.")
@reads_records
def plot(record: str, keys: tuple[str, ...], output: str, **given: Any) -> None:
    """Plot per-step values, the cell's volume, observables or metrics of RECORD.

    These are derived where RECORD lacks them: temp, ke, etotal, fmax, force_rms, natoms,
    energy_per_atom, and energy_residual, which is what fitted reference energies leave of that.

    \b
    Examples:
      mrec plot run.mrec pe temp volume -o run.png
      mrec plot set.mrec energy_per_atom fmax --by config_type -o set.png
    """
    from molrec_bridge.views import plotting

    plotting.plot(record, keys, output, **given)


@click.command()
@click.argument("record")
@option("--by KEY", "Add a row for each value of an info key, or of formula.")
@_JSON
@reads_records
def stats(record: str, by: str | None, as_json: bool, **options: Unpack[OptionArguments]) -> None:
    """Show what the frames of RECORD are made of, and how their labels are spread.

    Each observable gets its mean, block error, spread and total drift, as in gmx energy.

    \b
    Example:
      mrec stats set.mrec --by config_type
    """
    from molrec_bridge.views.statistics import statistics

    found = statistics(record, by, **options)
    if as_json:
        click.echo(json.dumps(found, indent=2))
        return
    click.echo(printable(found["path"]))
    for label, items in _facts(found):
        text = ", ".join(printable(item).replace(" ", _GLUE) for item in items)
        lines = textwrap.fill(
            text,
            _WIDTH,
            initial_indent=f"{label:<13}",
            subsequent_indent=" " * 13,
            break_long_words=False,
            break_on_hyphens=False,
        )
        click.echo(lines.replace(_GLUE, " "))
    if found.get("groups"):
        click.echo("\n" + "\n".join(_table(found)))
    if found["observables"]:
        click.echo("\n" + "\n".join(_series_table(found["observables"])))


def _units(found: Document) -> tuple[str, str]:
    return found["units"]["energy"], found["units"]["force"].replace("angstrom", "Å")


def _facts(found: Document) -> Iterator[tuple[str, Iterable[str]]]:
    yield "frames", [str(found["frames"])]
    if not found["frames"]:
        return
    energy_unit, force_unit = _units(found)
    yield "atoms", [f"{found['atoms']} in all", f"{_range(found['natoms'], 'd')} in a frame"]
    elements = found["elements"].items()
    yield "elements", [f"{x} in {counted(n['frames'], 'frame')}" for x, n in elements] or ["none"]
    formulas = [f"{name or 'no atoms'} ({count})" for name, count in found["formulas"].items()]
    if len(formulas) > _MOST_FORMULAS:
        formulas[_MOST_FORMULAS:] = [f"and {len(formulas) - _MOST_FORMULAS} more"]
    yield "formulas", formulas
    yield "labels", [f"{name} ({count})" for name, count in found["labels"].items()]
    if energy := found["energy_per_atom"]:
        spread = [f"mean {energy['mean']:.4f}", f"standard deviation {energy['std']:.4f}"]
        yield "energy", [f"{_range(energy, '.4f')} {energy_unit}/atom", *spread]
    if forces := found["forces"]:
        largest = f"largest {forces['max']:.4f} (frame {forces['max_frame']})"
        yield "forces", [f"RMS {forces['rms']:.4f} {force_unit}", largest]
    if fit := found["reference_energies"]:
        yield "references", _references(fit, energy_unit)
    yield "repeats", [counted(found["repeats"], "frame") if found["repeats"] else "none"]
    bad = [f"{name} in {counted(n, 'frame')}" for name, n in found["not_finite"].items()]
    yield "not finite", bad or ["none"]


def _range(spread: Document, form: str) -> str:
    return " to ".join(dict.fromkeys(format(spread[end], form) for end in ("min", "max")))


def _references(fit: Document, unit: str) -> Iterator[str]:
    energies = fit["energies"].items()
    yield from (f"{symbol} {value:.4f} {unit}" for symbol, value in energies if value is not None)
    if left_open := [symbol for symbol, value in energies if value is None]:
        yield f"the compositions do not determine {' '.join(left_open)}"
    yield f"RMS residual {fit['residual_rms']:.4f} {unit}/atom"


def _table(found: Document) -> Iterator[str]:
    from molrec_bridge.views.measures import name_of

    def number(figures: Document | None, name: str) -> str:
        return "-" if figures is None else f"{figures[name]:.4f}"

    energy_unit, force_unit = _units(found)
    heads = ["frames", "atoms", "energy/atom", "std", "force RMS", "largest", "repeats"]
    rows = [
        [printable(found["by"]), *heads, "not finite"],
        ["", "", "", energy_unit, energy_unit, force_unit, force_unit, "", ""],
    ]
    for group in found["groups"]:
        rows.append(
            [
                printable(name_of(group["value"])),
                str(group["frames"]),
                _range(group["natoms"], "d"),
                *(number(group["energy_per_atom"], name) for name in ("mean", "std")),
                *(number(group["forces"], name) for name in ("rms", "max")),
                str(group["repeats"]),
                str(sum(group["not_finite"].values())),
            ]
        )
    return aligned(rows)


def _series_table(observables: Document) -> Iterator[str]:
    heads = ("mean", "error", "std", "drift")
    rows = [["observable", *heads, "unit"]]
    for name, figures in observables.items():
        cells = ("-" if figures[head] is None else f"{figures[head]:.6g}" for head in heads)
        rows.append([printable(name), *cells, printable(str(figures["unit"] or ""))])
    return aligned(rows)
