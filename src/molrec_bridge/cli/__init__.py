"""The `mrec` command. Each subcommand only parses and prints: the library does the work."""

from __future__ import annotations

import click

from molrec_bridge._version import __version__
from molrec_bridge.cli import comparing, converting, records

COMMANDS = [
    converting.convert,
    converting.collect,
    records.info,
    records.validate,
    records.stats,
    comparing.compare,
    records.plot,
    records.attach,
    records.extract,
]


@click.group(
    commands=COMMANDS,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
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
