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
@reads_records
def plot(record: str, keys: tuple[str, ...], output: str, **options: Any) -> None:
    """Plot per-step values, the cell's volume, or observables of RECORD.

    \b
    Example:
      mrec plot run.mrec pe temp volume -o run.png
    """
    from molrec_bridge.views import plotting

    plotting.plot(record, keys, output, **options)
