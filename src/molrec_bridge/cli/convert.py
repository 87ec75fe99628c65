"""`mrec convert`."""

from __future__ import annotations

from typing import Any

import click

from molrec_bridge.cli.arguments import GroupedCommand, choice, counted, pairs, reads_records
from molrec_bridge.errors import printable
from molrec_bridge.record.display import human_size


@click.command(
    cls=GroupedCommand,
    headings={
        "topology": "Reading the inputs",
        "frames": "Choosing frames",
        "select": "Changing atoms",
        "output_format": "Writing the output",
        "layout": "Storing a record",
        "strict": "Checks and messages",
    },
)
@click.argument("inputs", nargs=-1, required=True, metavar="INPUT...")
@click.argument("output")
@click.option(
    "-t", "--topology", metavar="FILE", help="Take names, residues and bonds from this file."
)
@click.option(
    "--input-format", metavar="F", help="The format of the inputs, by either host's name."
)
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
@choice("section", "The section to take from an input record that has several.")
@click.option(
    "-n",
    "--frames",
    metavar="A:B:C",
    help="Take this frame or range, counted over all inputs from 0.",
)
@click.option("--select", metavar="SELECTION", help="Keep the atoms of this MDAnalysis selection.")
@click.option("--output-format", metavar="F", help="The format of the output.")
@click.option("--append", is_flag=True, help="Add the frames to an existing record.")
@click.option("-f", "--force", is_flag=True, help="Replace an existing output.")
@choice("layout", "How to store a trajectory. molrs reads only ragged.")
@choice("coordinates", "Store positions as x, y and z, or as one column.")
@choice("compression", "Compress floats, without loss.")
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
        atoms = "-".join(map(str, dict.fromkeys(done.atoms)))
        frames = counted(done.frames, "frame") + " added" * given["append"]
        facts = [
            frames,
            counted(atoms, "atom"),
            done.layout,
            human_size(done.size_bytes),
            *["verified"] * given["verify"],
        ]
        click.echo(printable(f"{done.output}: {', '.join(facts)}"))
