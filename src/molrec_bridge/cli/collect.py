"""`mrec collect`."""

from __future__ import annotations

from typing import Any

import click

from molrec_bridge.cli.arguments import choice, counted, reads_records
from molrec_bridge.errors import printable


@click.command()
@click.argument("paths", nargs=-1, required=True, metavar="PATH...")
@click.argument("output")
@click.option(
    "--glob",
    multiple=True,
    metavar="PATTERN",
    help="Take the files that match, not every file of a known format.",
)
@click.option(
    "--require",
    multiple=True,
    metavar="LABEL,...",
    help="Skip frames that lack one of these, or have one that is not finite.",
)
@click.option(
    "-j", "--jobs", type=click.IntRange(1), default=1, metavar="N", help="Read in N processes."
)
@click.option("--lammps-units", metavar="STYLE", help="The unit style of LAMMPS files.")
@choice("compression", "Compress floats, without loss.")
@click.option("--strict", is_flag=True, help="Fail rather than skip anything.")
@click.option("--append", is_flag=True, help="Add the files that are not in OUTPUT yet.")
@click.option("-f", "--force", is_flag=True, help="Replace an existing output.")
@click.option("-q", "--quiet", is_flag=True, help="Print only what is skipped, and errors.")
@reads_records
def collect(paths: tuple[str, ...], output: str, quiet: bool, **given: Any) -> None:
    """Gather the calculations in each PATH, a folder or a file, into the record OUTPUT.

    \b
    Examples:
      mrec collect calculations/ set.mrec --require energy,forces --jobs 8
      mrec collect calculations/ set.mrec --glob '*.out' --append
    """
    from molrec_bridge.conversion import collecting

    done = collecting.collect(paths, output, progress=not quiet, **given)
    if not quiet:
        frames = counted(done.frames, "frame") + (" added" if given["append"] else "")
        facts = [f"{frames} from {counted(done.files, 'file')}"]
        if files := sum(each.frames is None for each in done.skipped):
            facts.append(f"{counted(files, 'file')} skipped")
        if others := sum(len(each.frames or ()) for each in done.skipped):
            facts.append(f"{counted(others, 'frame')} skipped")
        click.echo(printable(f"{done.output}: {', '.join(facts)}"))
