"""How the command shows warnings and failures."""

from __future__ import annotations

import contextlib
import signal
import sys
import threading
import warnings
from collections.abc import Iterator
from typing import Any

import click

from molrec_bridge.errors import MolRecError, printable


def _one_line(text: object) -> str:
    return printable(" ".join(str(text).split()))


@contextlib.contextmanager
def reporting(debug: bool) -> Iterator[None]:
    """Each warning is one line, shown once. A failure is one line and exit status 1."""
    shown: set[str] = set()

    def show(message: Warning | str, category: type[Warning], *_: Any, **__: Any) -> None:
        # Some libraries derive their deprecations from UserWarning too.
        is_for_users = issubclass(category, UserWarning) and not issubclass(
            category, DeprecationWarning
        )
        if (debug or is_for_users) and str(message) not in shown:
            shown.add(str(message))
            click.echo(f"warning: {_one_line(message)}", err=True)

    with warnings.catch_warnings(), _stopping_cleanly():
        warnings.simplefilter("always", UserWarning)
        warnings.showwarning = show
        try:
            yield
        except BrokenPipeError:
            raise
        except Exception as error:
            if debug:
                raise
            is_ours = isinstance(error, MolRecError)
            text = error if is_ours else f"{type(error).__name__}: {error} (--debug shows where)"
            click.echo(f"error: {_one_line(text)}", err=True)
            sys.exit(1)


@contextlib.contextmanager
def _stopping_cleanly() -> Iterator[None]:
    """A scheduler's SIGTERM unwinds the stack, so that a partial output is removed."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)
