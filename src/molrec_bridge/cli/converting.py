"""`mrec convert` and `mrec collect`."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import click

from molrec_bridge.cli.arguments import (
    GroupedCommand,
    choice,
    counted,
    option,
    pairs,
    reads_records,
)
from molrec_bridge.errors import printable
from molrec_bridge.record.display import human_size

if TYPE_CHECKING:
    from molrec_bridge.conversion import Conversion

# A smaller record is mostly metadata, which no codec shrinks.
_WORTH_SHRINKING = 200_000


@click.command(
    cls=GroupedCommand,
    headings={
        "topology": "Reading the inputs",
        "join": "Choosing frames",
        "unwrap": "Moving and choosing atoms, in this order",
        "rename": "Names",
        "output_format": "Writing the output",
        "attach": "Storing a record",
        "strict": "Checks and messages",
        "limit": "Limits, storage and debugging",
    },
)
@click.argument("inputs", nargs=-1, required=True, metavar="INPUT...")
@click.argument("output")
@option("-t --topology FILE", "Take names, residues and bonds from this file.")
@option("--index FILE", "Store the groups of this .ndx file. Selections can say 'group NAME'.")
@option("--input-format F", "The format of the inputs, as a name or a suffix.")
@choice("engine", "The library to use for a format that both know.", ("ase", "mdanalysis"))
@option("--lammps-units STYLE", "The unit style of LAMMPS files: real, metal, lj, ...")
@option(
    "--units QUANTITY=UNIT",
    "The units of an input record, or of a GSD, HOOMD DCD or H5MD file, such as length=nm.",
    multiple=True,
)
@choice("section", "The section to take from an input record that has several.")
@option("--salvage", "Take what is intact from a damaged record, and list the rest.")
@choice(
    "join",
    "Order the inputs by time. Where parts overlap the later wins; XTC and TRR files merge.",
    ("time",),
)
@option("-n --frames A:B:C", "Take this frame or range, counted over all inputs from 0.")
@option("--timestep T", "Make times from steps of this length, such as 2fs.")
@option("--time A:B", "Keep this span with its ends, such as 2ns:10ns.")
@option(
    "--having WHAT",
    "Keep the frames that have positions, velocities or forces; or several, with commas. "
    "With -n -1, the last of them.",
)
@option(
    "--where QUERY", "Keep the frames that this ase.db selection matches, such as 'Cu>0,fmax<10'."
)
@option("--unique", "Drop exact repeats of species, positions and cell.")
@option("--unwrap", "Make paths continuous across the walls of the box.")
@option("--whole", "Mend molecules that are broken across the box.")
@option("--center SELECTION", "Shift these atoms to the middle of the box.")
@option("--wrap", "Put whole molecules back around the middle of the box.")
@option("--fit SELECTION", "Lay these atoms on their places in the first frame.")
@option("--reference FILE", "Fit to this structure instead.")
@option("--select SELECTION", "Keep these atoms. A trajectory may hold just these already.")
@option(
    "--rename OLD=NEW,...",
    "Rename keys, arrays and results, such as force=forces or energy=REF_energy.",
)
@option("--observables NAME,...", "The columns of a .csv or .xvg file. dhdl names a λ window's.")
@option("--output-format F", "The format of the output.")
@option("--append", "Add the frames to an existing record.")
@option("-f --force", "Replace an existing output.")
@option(
    "--attach FILE",
    "Keep this file or folder in the record as it is. Repeat the flag for more.",
    multiple=True,
)
@option("--title TEXT", "The record's title.")
@option("--author NAME", "Its author, or 'Name <address>'.")
@option("--license NAME", "Its licence, such as CC-BY-4.0.")
@choice("layout", "How to store a trajectory. molrs reads only ragged.")
@choice("coordinates", "Store positions as x, y and z, or as one column.")
@choice("compression", "Compress floats, without loss.")
@option(
    "--precision P",
    "Round positions to P, or as in positions=0.01,forces=0.1. The units are the record's: "
    "usually Å, but nm from OpenMM.",
    multiple=True,
)
@choice(
    "access",
    "With series, a few atoms read quickly over all frames.",
    ("frames", "series"),
    default="frames",
)
@option("--strict", "Fail rather than leave anything out.")
@option("--verify", "Read the result back and compare it with the input.")
@option("-q --quiet", "Print only warnings and errors.")
@reads_records
def convert(
    inputs: tuple[str, ...],
    output: str,
    quiet: bool,
    precision: tuple[str, ...],
    units: tuple[str, ...],
    **given: Any,
) -> None:
    """Convert the INPUT files into OUTPUT.

    \b
    Examples:
      mrec convert run.xtc run.mrec -t run.tpr
      mrec convert md*.xtc md*.edr run.mrec -t md.tpr --join time
      mrec convert run.mrec fit.xtc --time 2ns:10ns --whole --fit backbone
      mrec convert run.mrec view.xtc --center protein --wrap
      mrec convert run.dcd run.mrec -t run.psf --select protein -n ::10
      mrec convert vasprun.xml relax.mrec --verify
      mrec convert dump.lammpstrj run.mrec -t system.data --lammps-units real
      mrec convert run.mrec last.gro --having velocities -n -1
      mrec convert run.mrec e.csv --observables Potential,Pressure --time 2ns:
      mrec convert run.mrec for-molrs.mrec --layout ragged
    """
    from molrec_bridge import conversion

    per_quantity = tuple(text if "=" in text else f"positions={text}" for text in precision)
    labels = pairs(tuple(text if "=" in text else f"preset={text}" for text in units), "--units")
    done = conversion.convert(
        inputs,
        output,
        precision=pairs(per_quantity, "--precision", float) or None,
        units=labels or None,
        progress=not quiet,
        **given,
    )
    if not quiet:
        click.echo(printable(_summary(done, given["append"])))
        for remark in _remarks(done, inputs, given):
            click.echo(remark)


def _summary(done: Conversion, appended: bool) -> str:
    added = " added" if appended else ""
    facts = []
    is_table = done.layout in ("csv", "xvg")
    if not is_table and (done.frames or done.atoms[1] or not done.observables):
        atoms = "-".join(map(str, dict.fromkeys(done.atoms)))
        facts += [counted(done.frames, "frame") + added, counted(atoms, "atom")]
    if done.observables:
        facts.append(counted(done.observables, "observable") + added)
    facts += [done.layout, human_size(done.size_bytes)]
    return f"{done.output}: {', '.join(facts)}"


def _remarks(done: Conversion, inputs: tuple[str, ...], given: dict[str, Any]) -> Iterator[str]:
    from molrec_bridge.conversion import RECORD_LAYOUTS, readback, size_on_disk

    dropped = {"frame": done.dropped, "sample": done.dropped_samples}
    if any(dropped.values()):
        amounts = " and ".join(counted(count, noun) for noun, count in dropped.items() if count)
        yield f"dropped {amounts} where a later part overlaps"
    if given["salvage"] and not done.left_out:
        yield "nothing was left out"
    is_record = done.layout in RECORD_LAYOUTS
    if given["verify"]:
        compared = readback.COMPARED_IN_RECORD if is_record else readback.COMPARED_IN_EXPORT
        yield f"verified: {compared}"
    if is_record and given["compression"] != "pcodec" and not given["append"]:
        paths = filter(os.path.exists, {*inputs, *given["attach"], given["topology"] or ""})
        read = sum(map(size_on_disk, paths))
        if done.size_bytes > max(2 * read, _WORTH_SHRINKING) and read:
            yield (
                f"that is {done.size_bytes / read:.1f} times the size of the input; "
                "--compression pcodec makes it smaller, and loses nothing"
            )


@click.command()
@click.argument("paths", nargs=-1, required=True, metavar="PATH...")
@click.argument("output")
@option(
    "--glob PATTERN", "Take the files that match, not every file of a known format.", multiple=True
)
@option(
    "--require LABEL,...",
    "Skip frames that lack one of these, or have one that is not finite.",
    multiple=True,
)
@option("--unconverged", "Take the frames that did not converge too.")
@option("-j --jobs N", "Read in N processes.", type=click.IntRange(1), default=1)
@option("--lammps-units STYLE", "The unit style of LAMMPS files.")
@choice("compression", "Compress floats, without loss.")
@option("--strict", "Fail rather than skip anything.")
@option("--append", "Add the files and frames that are not in OUTPUT yet.")
@option("-f --force", "Replace an existing output.")
@option("-q --quiet", "Print only what is skipped, and errors.")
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
