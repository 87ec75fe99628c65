"""The `mrec` command."""

from molrec_bridge.cli.commands import main

__all__ = ["main"]
