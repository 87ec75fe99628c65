"""Arguments and printing. The work is done by the library."""

from __future__ import annotations

import dataclasses
import functools
import json
import sys
from collections.abc import Callable
from typing import Any

import click

from molrec_bridge._version import __version__
from molrec_bridge.cli.reporting import reporting
from molrec_bridge.display import as_text, human_size
from molrec_bridge.errors import InputError, printable, suggestion
from molrec_bridge.limits import Limits
from molrec_bridge.options import CHOICES, Options

Command = Callable[..., None]


def _pairs(given: tuple[str, ...], flag: str, parse: Callable[[str], Any] = str) -> dict[str, Any]:
    pairs = {}
    for item in (
        part
        for text in given
        for part in ([text] if flag == "--storage-option" else text.split(","))
    ):
        name, has_value, value = item.partition("=")
        try:
            if not has_value:
                raise ValueError
            pairs[name.strip()] = parse(value.strip())
        except ValueError:
            shown = "" if flag == "--storage-option" else f", not {item!r}"
            raise InputError(f"{flag} takes NAME=VALUE{shown}") from None
    return pairs


def _json_or_text(text: str) -> Any:
    return json.loads(text) if text in ("true", "false") or text.startswith("{") else text


def _counted(count: int | str, noun: str) -> str:
    return f"{count} {noun}" if str(count) == "1" else f"{count} {noun}s"


def _reads_records(command: Command) -> Command:
    """Add the flags that every command has, and run it under `reporting`."""

    @click.option("--limit", multiple=True, metavar="NAME=N", help="Change a reading limit.")
    @click.option(
        "--storage-option",
        multiple=True,
        metavar="NAME=VALUE",
        help="Pass an option to fsspec for a URL.",
    )
    @click.option("--debug", is_flag=True, help="Show a traceback on failure.")
    @functools.wraps(command)
    def run(
        limit: tuple[str, ...], storage_option: tuple[str, ...], debug: bool, **given: Any
    ) -> None:
        with reporting(debug):
            limits = _pairs(limit, "--limit", lambda text: int(float(text)))
            known = [field.name for field in dataclasses.fields(Limits)]
            for name in limits.keys() - known:
                raise InputError(f"there is no limit {name!r}; {suggestion(name, known)}")
            storage = _pairs(storage_option, "--storage-option", _json_or_text)
            command(limits=Limits(**limits), storage_options=storage or None, **given)

    return run


def _choice(name: str, text: str) -> Callable[[Command], Command]:
    return click.option(
        f"--{name}", type=click.Choice(CHOICES[name], case_sensitive=False), help=text
    )


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(__version__, prog_name="mrec")
def main() -> None:
    """Convert simulation output to and from MolRec records, and look into them.

    \b
    Examples:
      mrec convert run.xtc run.mrec -t run.tpr
      mrec info run.mrec
      mrec validate run.mrec
      mrec plot run.mrec pe volume -o run.png
    """


@main.command()
@click.argument("inputs", nargs=-1, required=True, metavar="INPUT...")
@click.argument("output")
@click.option(
    "-t", "--topology", metavar="FILE", help="Take names, residues and bonds from this file."
)
@click.option(
    "-n",
    "--frames",
    metavar="A:B:C",
    help="Take this frame or range, counted over all inputs from 0.",
)
@click.option("--select", metavar="SELECTION", help="Keep the atoms of this MDAnalysis selection.")
@click.option(
    "--input-format", metavar="F", help="The format of the inputs, by either host's name."
)
@click.option("--output-format", metavar="F", help="The format of the output.")
@click.option(
    "--engine",
    type=click.Choice(["ase", "mdanalysis"], case_sensitive=False),
    help="The host to use.",
)
@click.option(
    "--lammps-units", metavar="STYLE", help="The unit style of LAMMPS files: real, metal, lj, ..."
)
@click.option(
    "--units",
    multiple=True,
    metavar="QUANTITY=UNIT",
    help="The units of an input record, such as length=nm.",
)
@_choice("section", "The section to take from an input record that has several.")
@_choice("layout", "How to store a trajectory. molrs reads only ragged.")
@_choice("coordinates", "Store positions as x, y and z, or as one column.")
@_choice("compression", "Compress floats, without loss.")
@click.option(
    "--precision",
    multiple=True,
    metavar="P",
    help="Round positions to P Å, or as in positions=0.01,forces=0.1.",
)
@click.option(
    "--access",
    type=click.Choice(["frames", "series"]),
    default="frames",
    help="With series, a few atoms read quickly over all frames.",
)
@click.option("--strict", is_flag=True, help="Fail rather than leave anything out.")
@click.option("--append", is_flag=True, help="Add the frames to an existing record.")
@click.option("-f", "--force", is_flag=True, help="Replace an existing output.")
@click.option("--verify", is_flag=True, help="Read the result back and compare it with the input.")
@click.option("-q", "--quiet", is_flag=True, help="Print only warnings and errors.")
@_reads_records
def convert(
    inputs: tuple[str, ...],
    output: str,
    quiet: bool,
    precision: tuple[str, ...],
    units: tuple[str, ...],
    **given: Any,
) -> None:
    """Convert the INPUT files, in order, into OUTPUT.

    \b
    Examples:
      mrec convert run.xtc run.mrec -t run.tpr
      mrec convert part1.dcd part2.dcd run.mrec -t run.psf --select protein -n ::10
      mrec convert vasprun.xml relax.mrec --verify
      mrec convert dump.lammpstrj run.mrec -t system.data --lammps-units real
      mrec convert run.mrec last.pdb -n -1
      mrec convert run.mrec for-molrs.mrec --layout ragged
    """
    from molrec_bridge import conversion

    per_quantity = tuple(text if "=" in text else f"positions={text}" for text in precision)
    labels = _pairs(tuple(text if "=" in text else f"preset={text}" for text in units), "--units")
    done = conversion.convert(
        inputs,
        output,
        precision=_pairs(per_quantity, "--precision", float) or None,
        units=labels or None,
        progress=not quiet,
        **given,
    )
    if not quiet:
        atoms = "-".join(map(str, dict.fromkeys(done.atoms)))
        frames = _counted(done.frames, "frame") + " added" * given["append"]
        facts = [
            frames,
            _counted(atoms, "atom"),
            done.layout,
            human_size(done.size_bytes),
            *["verified"] * given["verify"],
        ]
        click.echo(printable(f"{done.output}: {', '.join(facts)}"))


@main.command()
@click.argument("record")
@click.option("--json", "as_json", is_flag=True, help="Print JSON, for scripts.")
@_reads_records
def info(record: str, as_json: bool, **options: Any) -> None:
    """Show what RECORD holds, from its metadata."""
    from molrec_bridge.codec.summary import summarize
    from molrec_bridge.session import read_contents
    from molrec_bridge.storage.locations import Location

    summary = summarize(read_contents(Location.of(record), Options.of(options)))
    click.echo(json.dumps(summary, indent=2) if as_json else as_text(summary))


@main.command()
@click.argument("record")
@_reads_records
def validate(record: str, **options: Any) -> None:
    """Check the structure, conventions, references and checksums of RECORD.

    Errors give exit status 1. Departures from the conventions do not.
    """
    from molrec_bridge import validation

    report = validation.validate(record, **options)
    for label, problems in (("error", report.errors), ("departure", report.departures)):
        for problem in problems:
            click.echo(f"{label}: {printable(problem)}")
    verdict = "valid" if report.ok else _counted(len(report.errors), "error")
    click.echo(f"{verdict}, {_counted(len(report.departures), 'departure')} from the conventions")
    sys.exit(not report.ok)


@main.command()
@click.argument("record")
@click.argument("keys", nargs=-1, required=True, metavar="KEY...")
@click.option(
    "-o", "--output", required=True, metavar="FILE", help="The picture: .png, .pdf or .svg."
)
@_reads_records
def plot(record: str, keys: tuple[str, ...], output: str, **options: Any) -> None:
    """Plot per-step values, the cell's volume, or observables of RECORD.

    \b
    Example:
      mrec plot run.mrec pe temp volume -o run.png
    """
    from molrec_bridge import plotting

    plotting.plot(record, keys, output, **options)
