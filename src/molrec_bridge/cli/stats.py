"""`mrec stats`."""

from __future__ import annotations

import json
import textwrap
from collections.abc import Iterable, Iterator
from typing import Any

import click

from molrec_bridge.cli.arguments import counted, reads_records
from molrec_bridge.errors import printable
from molrec_bridge.storage.seals import Document

_MOST_FORMULAS = 6
_WIDTH = 100
# Holds the words of one item together while a line is wrapped.
_GLUE = "\0"


@click.command()
@click.argument("record")
@click.option("--by", metavar="KEY", help="Add a row for each value of an info key, or of formula.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON, for scripts.")
@reads_records
def stats(record: str, by: str | None, as_json: bool, **options: Any) -> None:
    """Show what the frames of RECORD are made of, and how their labels are spread.

    \b
    Example:
      mrec stats set.mrec --by config_type
    """
    from molrec_bridge.views.statistics import statistics

    found = statistics(record, by, **options)
    if as_json:
        click.echo(json.dumps(found, indent=2))
        return
    click.echo(printable(found["path"]))
    for label, items in _facts(found):
        text = ", ".join(printable(item).replace(" ", _GLUE) for item in items)
        lines = textwrap.fill(
            text,
            _WIDTH,
            initial_indent=f"{label:<13}",
            subsequent_indent=" " * 13,
            break_long_words=False,
            break_on_hyphens=False,
        )
        click.echo(lines.replace(_GLUE, " "))
    if found.get("groups"):
        click.echo("\n" + "\n".join(_table(found)))


def _units(found: Document) -> tuple[str, str]:
    return found["units"]["energy"], found["units"]["force"].replace("angstrom", "Å")


def _facts(found: Document) -> Iterator[tuple[str, Iterable[str]]]:
    energy_unit, force_unit = _units(found)
    yield "frames", [str(found["frames"])]
    if not found["frames"]:
        return
    yield "atoms", [f"{found['atoms']} in all", f"{_range(found['natoms'], 'd')} in a frame"]
    elements = found["elements"].items()
    yield "elements", [f"{x} in {counted(n['frames'], 'frame')}" for x, n in elements] or ["none"]
    formulas = [f"{name or 'no atoms'} ({count})" for name, count in found["formulas"].items()]
    if len(formulas) > _MOST_FORMULAS:
        formulas[_MOST_FORMULAS:] = [f"and {len(formulas) - _MOST_FORMULAS} more"]
    yield "formulas", formulas
    yield "labels", [f"{name} ({count})" for name, count in found["labels"].items()]
    if energy := found["energy_per_atom"]:
        spread = [f"mean {energy['mean']:.4f}", f"standard deviation {energy['std']:.4f}"]
        yield "energy", [f"{_range(energy, '.4f')} {energy_unit}/atom", *spread]
    if forces := found["forces"]:
        largest = f"largest {forces['max']:.4f} (frame {forces['max_frame']})"
        yield "forces", [f"RMS {forces['rms']:.4f} {force_unit}", largest]
    if fit := found["reference_energies"]:
        yield "references", _references(fit, energy_unit)
    yield "repeats", [counted(found["repeats"], "frame") if found["repeats"] else "none"]
    bad = [f"{name} in {counted(n, 'frame')}" for name, n in found["not_finite"].items()]
    yield "not finite", bad or ["none"]


def _range(spread: Document, form: str) -> str:
    return " to ".join(dict.fromkeys(format(spread[end], form) for end in ("min", "max")))


def _references(fit: Document, unit: str) -> Iterator[str]:
    energies = fit["energies"].items()
    yield from (f"{symbol} {value:.4f} {unit}" for symbol, value in energies if value is not None)
    if left_open := [symbol for symbol, value in energies if value is None]:
        yield f"the compositions do not determine {' '.join(left_open)}"
    yield f"RMS residual {fit['residual_rms']:.4f} {unit}/atom"


def _table(found: Document) -> Iterator[str]:
    from molrec_bridge.views.measures import name_of

    def number(figures: Document | None, name: str) -> str:
        return "-" if figures is None else f"{figures[name]:.4f}"

    energy_unit, force_unit = _units(found)
    heads = ["frames", "atoms", "energy/atom", "std", "force RMS", "largest", "repeats"]
    rows = [
        [printable(found["by"]), *heads, "not finite"],
        ["", "", "", energy_unit, energy_unit, force_unit, force_unit, "", ""],
    ]
    for group in found["groups"]:
        rows.append(
            [
                printable(name_of(group["value"])),
                str(group["frames"]),
                _range(group["natoms"], "d"),
                *(number(group["energy_per_atom"], name) for name in ("mean", "std")),
                *(number(group["forces"], name) for name in ("rms", "max")),
                str(group["repeats"]),
                str(sum(group["not_finite"].values())),
            ]
        )
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for name, *cells in rows:
        yield "  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]).rstrip()
