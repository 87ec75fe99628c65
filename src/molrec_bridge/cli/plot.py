"""`mrec plot`."""

from __future__ import annotations

from typing import Any

import click

from molrec_bridge.cli.arguments import reads_records


@click.command()
@click.argument("record")
@click.argument("keys", nargs=-1, required=True, metavar="KEY...")
@click.option(
    "-o", "--output", required=True, metavar="FILE", help="The picture: .png, .pdf or .svg."
)
@click.option("--histogram", is_flag=True, help="Show how the values are spread.")
@click.option("--by", metavar="KEY", help="Histograms, coloured by an info key or by formula.")
@reads_records
def plot(record: str, keys: tuple[str, ...], output: str, **options: Any) -> None:
    """Plot per-step values, the cell's volume, or observables of RECORD.

    These are derived where RECORD lacks them: temp, ke, etotal, fmax, force_rms, natoms,
    energy_per_atom, and energy_residual, which is what fitted reference energies leave of that.

    \b
    Examples:
      mrec plot run.mrec pe temp volume -o run.png
      mrec plot set.mrec energy_per_atom fmax --by config_type -o set.png
    """
    from molrec_bridge.views import plotting

    plotting.plot(record, keys, output, **options)
