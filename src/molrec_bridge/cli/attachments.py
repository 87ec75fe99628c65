"""`mrec attach` and `mrec extract`."""

from __future__ import annotations

from typing import Any

import click

from molrec_bridge.cli.arguments import counted, reads_records
from molrec_bridge.errors import InputError, printable
from molrec_bridge.options import Options


@click.command()
@click.argument("record")
@click.argument("files", nargs=-1, required=True, metavar="FILE...")
@click.option("-f", "--force", is_flag=True, help="Replace attachments of the same names.")
@reads_records
def attach(record: str, files: tuple[str, ...], force: bool, **options: Any) -> None:
    """Keep each FILE in RECORD, byte for byte.

    \b
    Example:
      mrec attach run.mrec md.tpr md.mdp
    """
    from molrec_bridge.conversion.attaching import attach_to_record

    attach_to_record(record, files, Options.of(options), force)
    click.echo(printable(f"{record}: {counted(len(set(files)), 'file')} attached"))


@click.command()
@click.argument("record")
@click.argument("names", nargs=-1, metavar="[NAME...]")
@click.option("-o", "--output", default=".", metavar="DIR", help="The folder to write them in.")
@click.option("-f", "--force", is_flag=True, help="Replace existing files.")
@reads_records
def extract(record: str, names: tuple[str, ...], output: str, force: bool, **options: Any) -> None:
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
