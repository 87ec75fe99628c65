"""`mrec info` and `mrec validate`."""

from __future__ import annotations

import json
import sys
from typing import Any

import click

from molrec_bridge.cli.arguments import counted, reads_records
from molrec_bridge.errors import printable
from molrec_bridge.options import Options
from molrec_bridge.record.display import as_text


@click.command()
@click.argument("record")
@click.option("--json", "as_json", is_flag=True, help="Print JSON, for scripts.")
@reads_records
def info(record: str, as_json: bool, **options: Any) -> None:
    """Show what RECORD holds, from its metadata."""
    from molrec_bridge.record.reader import read_contents
    from molrec_bridge.record.summary import summarize
    from molrec_bridge.storage.stores.locations import Location

    summary = summarize(read_contents(Location.of(record), Options.of(options)))
    click.echo(json.dumps(summary, indent=2) if as_json else as_text(summary))


@click.command()
@click.argument("record")
@reads_records
def validate(record: str, **options: Any) -> None:
    """Check the structure, conventions, references and checksums of RECORD.

    Errors give exit status 1. Departures from the conventions do not.
    """
    from molrec_bridge.record import validation

    report = validation.validate(record, **options)
    for label, problems in (("error", report.errors), ("departure", report.departures)):
        for problem in problems:
            click.echo(f"{label}: {printable(problem)}")
    verdict = "valid" if report.ok else counted(len(report.errors), "error")
    click.echo(f"{verdict}, {counted(len(report.departures), 'departure')} from the conventions")
    sys.exit(not report.ok)
