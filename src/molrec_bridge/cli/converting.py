"""`mrec convert`."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import click

from molrec_bridge.cli.arguments import GroupedCommand, choice, counted, pairs, reads_records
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
        "unwrap": "Changing frames, in this order",
        "output_format": "Writing the output",
        "attach": "Storing a record",
        "strict": "Checks and messages",
    },
)
@click.argument("inputs", nargs=-1, required=True, metavar="INPUT...")
@click.argument("output")
@click.option(
    "-t", "--topology", metavar="FILE", help="Take names, residues and bonds from this file."
)
@click.option(
    "--input-format", metavar="F", help="The format of the inputs, as a name or a suffix."
)
@click.option(
    "--engine",
    type=click.Choice(["ase", "mdanalysis"], case_sensitive=False),
    help="The library to use for a format that both know.",
)
@click.option(
    "--lammps-units", metavar="STYLE", help="The unit style of LAMMPS files: real, metal, lj, ..."
)
@click.option(
    "--units",
    multiple=True,
    metavar="QUANTITY=UNIT",
    help="The units of an input record, or of a GSD, HOOMD DCD or H5MD file, such as length=nm.",
)
@choice("section", "The section to take from an input record that has several.")
@click.option(
    "--salvage", is_flag=True, help="Take what is intact from a damaged record, and list the rest."
)
@click.option(
    "--join",
    type=click.Choice(["time"], case_sensitive=False),
    help="Order the inputs by time. Where parts overlap the later wins; XTC and TRR files merge.",
)
@click.option(
    "-n",
    "--frames",
    metavar="A:B:C",
    help="Take this frame or range, counted over all inputs from 0.",
)
@click.option("--timestep", metavar="T", help="Make times from steps of this length, such as 2fs.")
@click.option("--time", metavar="A:B", help="Keep this span with its ends, such as 2ns:10ns.")
@click.option(
    "--having",
    metavar="WHAT",
    help="Keep the frames that have positions, velocities or forces; or several, with commas.",
)
@click.option(
    "--where",
    metavar="QUERY",
    help="Keep the frames that this ase.db selection matches, such as 'Cu>0,fmax<10'.",
)
@click.option("--unique", is_flag=True, help="Drop exact repeats of species, positions and cell.")
@click.option("--unwrap", is_flag=True, help="Make paths continuous across the walls of the box.")
@click.option(
    "--rename",
    metavar="OLD=NEW,...",
    help="Rename keys, arrays and results, such as force=forces or energy=REF_energy.",
)
@click.option("--whole", is_flag=True, help="Mend molecules that are broken across the box.")
@click.option("--center", metavar="SELECTION", help="Shift these atoms to the middle of the box.")
@click.option(
    "--fit", metavar="SELECTION", help="Lay these atoms on their places in the first frame."
)
@click.option("--select", metavar="SELECTION", help="Keep the atoms of this MDAnalysis selection.")
@click.option("--output-format", metavar="F", help="The format of the output.")
@click.option("--append", is_flag=True, help="Add the frames to an existing record.")
@click.option("-f", "--force", is_flag=True, help="Replace an existing output.")
@click.option(
    "--attach",
    multiple=True,
    metavar="FILE",
    help="Keep this one file in the record as it is. Repeat the flag for more.",
)
@choice("layout", "How to store a trajectory. molrs reads only ragged.")
@choice("coordinates", "Store positions as x, y and z, or as one column.")
@choice("compression", "Compress floats, without loss.")
@click.option(
    "--precision",
    multiple=True,
    metavar="P",
    help="Round positions to P, or as in positions=0.01,forces=0.1. The units are the record's: "
    "usually Å, but nm from OpenMM.",
)
@click.option(
    "--access",
    type=click.Choice(["frames", "series"]),
    default="frames",
    help="With series, a few atoms read quickly over all frames.",
)
@click.option("--strict", is_flag=True, help="Fail rather than leave anything out.")
@click.option("--verify", is_flag=True, help="Read the result back and compare it with the input.")
@click.option("-q", "--quiet", is_flag=True, help="Print only warnings and errors.")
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
      mrec convert run.dcd run.mrec -t run.psf --select protein -n ::10
      mrec convert vasprun.xml relax.mrec --verify
      mrec convert dump.lammpstrj run.mrec -t system.data --lammps-units real
      mrec convert run.mrec last.pdb -n -1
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
    if done.frames or done.atoms[1] or not done.observables:
        atoms = "-".join(map(str, dict.fromkeys(done.atoms)))
        facts += [counted(done.frames, "frame") + added, counted(atoms, "atom")]
    if done.observables:
        facts.append(counted(done.observables, "observable") + added)
    facts += [done.layout, human_size(done.size_bytes)]
    return f"{done.output}: {', '.join(facts)}"


def _remarks(done: Conversion, inputs: tuple[str, ...], given: dict[str, Any]) -> Iterator[str]:
    from molrec_bridge.conversion import pipeline
    from molrec_bridge.conversion import readback as comparing

    dropped = {"frame": done.dropped, "sample": done.dropped_samples}
    if any(dropped.values()):
        amounts = " and ".join(counted(count, noun) for noun, count in dropped.items() if count)
        yield f"dropped {amounts} where a later part overlaps"
    if given["salvage"] and not done.left_out:
        yield "nothing was left out"
    is_record = done.layout in pipeline.RECORD_LAYOUTS
    if given["verify"]:
        compared = comparing.COMPARED_IN_RECORD if is_record else comparing.COMPARED_IN_EXPORT
        yield f"verified: {compared}"
    if is_record and given["compression"] != "pcodec" and not given["append"]:
        paths = filter(os.path.exists, {*inputs, *given["attach"], given["topology"] or ""})
        read = sum(map(pipeline.size_on_disk, paths))
        if done.size_bytes > max(2 * read, _WORTH_SHRINKING) and read:
            yield (
                f"that is {done.size_bytes / read:.1f} times the size of the input; "
                "--compression pcodec makes it smaller, and loses nothing"
            )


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
