"""What the commands share: their flags, and how they show warnings and failures."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import json
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import click

from molrec_bridge.errors import InputError, MolRecError, printable, suggestion
from molrec_bridge.limits import Limits
from molrec_bridge.options import CHOICES

Command = Callable[..., None]


class GroupedCommand(click.Command):
    """A command whose help lists its options under headings.

    `headings` maps the first option of each group to the group's heading.
    """

    def __init__(self, *args: Any, headings: Mapping[str, str], **keywords: Any) -> None:
        super().__init__(*args, **keywords)
        self._headings = headings

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        groups: dict[str, list[tuple[str, str]]] = {}
        heading = "Options"
        for given in self.get_params(ctx):
            heading = self._headings.get(given.name or "", heading)
            if isinstance(given, click.Option) and (row := given.get_help_record(ctx)):
                groups.setdefault(heading, []).append(row)
        for heading, rows in groups.items():
            with formatter.section(heading):
                formatter.write_dl(rows)


def option(usage: str, text: str, **more: Any) -> Callable[[Command], Command]:
    """An option from its `usage`, such as `-t --topology FILE`. Without a value it is a switch."""
    *names, last = usage.split()
    if last.startswith("-"):
        return click.option(*names, last, is_flag=True, help=text)
    return click.option(*names, metavar=last, help=text, **more)


def choice(
    name: str, text: str, values: tuple[str, ...] = (), **more: Any
) -> Callable[[Command], Command]:
    """An option that takes one of `values`, or of those of the record option of this name."""
    kind = click.Choice(values or CHOICES[name], case_sensitive=False)
    return click.option(f"--{name}", type=kind, help=text, **more)


def pairs(given: tuple[str, ...], flag: str, parse: Callable[[str], Any] = str) -> dict[str, Any]:
    # The value of a storage option may have commas in it, and may be a secret.
    is_verbatim = flag == "--storage-option"
    items = given if is_verbatim else [part for text in given for part in text.split(",")]
    found = {}
    for item in items:
        name, has_value, value = item.partition("=")
        try:
            if not has_value:
                raise ValueError
            found[name.strip()] = parse(value.strip())
        except ValueError:
            shown = "" if is_verbatim else f", not {item!r}"
            raise InputError(f"{flag} takes NAME=VALUE{shown}") from None
    return found


def _json_or_text(text: str) -> Any:
    return json.loads(text) if text in ("true", "false") or text.startswith("{") else text


def counted(count: int | str, noun: str) -> str:
    return f"{count} {noun}" if str(count) == "1" else f"{count} {noun}s"


def aligned(rows: list[list[str]]) -> Iterator[str]:
    """The lines of a table, with names to the left and figures to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for name, *cells in rows:
        yield "  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]).rstrip()


def reads_records(command: Command) -> Command:
    """Add the flags that every command has, and run it under `reporting`."""

    @option("--limit NAME=N", "Change a reading limit.", multiple=True)
    @option("--storage-option NAME=VALUE", "Pass an option to fsspec for a URL.", multiple=True)
    @option("--follow-links", "Read files that are links into a cache.")
    @option("--no-lock", "Write where the file system has no locks.")
    @option("--debug", "Show a traceback on failure.")
    @functools.wraps(command)
    def run(
        limit: tuple[str, ...],
        storage_option: tuple[str, ...],
        no_lock: bool,
        debug: bool,
        **given: Any,
    ) -> None:
        with reporting(debug):
            limits = pairs(limit, "--limit", lambda text: int(float(text)))
            known = [field.name for field in dataclasses.fields(Limits)]
            if unknown := limits.keys() - known:
                name = min(unknown)
                raise InputError(f"there is no limit {name!r}; {suggestion(name, known)}")
            storage = pairs(storage_option, "--storage-option", _json_or_text)
            command(
                limits=Limits(**limits), storage_options=storage or None, lock=not no_lock, **given
            )

    return run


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
