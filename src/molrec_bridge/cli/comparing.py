"""`mrec compare`."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import TYPE_CHECKING, Unpack

import click

from molrec_bridge.cli.arguments import aligned, counted, option, reads_records
from molrec_bridge.errors import printable
from molrec_bridge.options import OptionArguments

if TYPE_CHECKING:
    from molrec_bridge.storage.seals import Document


@click.command()
@click.argument("record")
@option("--against PREFIX|RECORD", "Where the predictions are.", required=True)
@option("--by KEY", "Add rows for each value of an info key, or of formula.")
@option("-o --output FILE", "Draw parity plots: .png, .pdf or .svg.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON, for scripts.")
@reads_records
def compare(
    record: str,
    against: str,
    by: str | None,
    output: str | None,
    as_json: bool,
    **options: Unpack[OptionArguments],
) -> None:
    """Show the errors of predicted energies, forces and stresses for the set RECORD.

    The predictions are its keys with a prefix, such as MACE_energy, or the labels of a second
    record with the same structures. Energies count per atom, and the others by component.

    \b
    Examples:
      mrec compare set.mrec --against MACE_ --by config_type -o parity.png
      mrec compare set.mrec --against predicted.mrec --json
    """
    from molrec_bridge.views import comparison

    done = comparison.compare(record, against, by, **options)
    if output is not None:
        from molrec_bridge.views import plotting

        plotting.save(plotting.draw_parity(done), output)
    if as_json:
        click.echo(json.dumps(done.summary, indent=2))
        return
    click.echo(printable(f"{done.summary['path']} against {done.summary['against']}"))
    for name in done.errors:
        click.echo("\n" + "\n".join(map(printable, _lines(done.summary, name))))


def _lines(summary: Document, name: str) -> Iterator[str]:
    from molrec_bridge.views.comparison import shown_unit
    from molrec_bridge.views.measures import name_of

    whole = summary[name]
    unit, scale = shown_unit(whole["unit"])

    def row(label: str, figures: Document) -> list[str]:
        errors = figures["mae"], figures["rmse"]
        cells = ("-" if error is None else f"{scale * error:.3f}" for error in errors)
        return [label, str(figures["frames"]), *cells]

    rows = [[f"{name} ({unit})", "frames", "MAE", "RMSE"], row("  all", whole)]
    rows += [
        row(f"  {name_of(group['value'])}", group[name]) for group in summary.get("groups", ())
    ]
    yield from aligned(rows)
    for key, reason in ("missing", "without both values"), ("not_finite", "not finite"):
        if whole[key]:
            yield f"  left out: {counted(whole[key], 'frame')} {reason}"
    for place, worst in enumerate(whole["worst"]):
        facts = [worst["formula"], *filter(None, [worst.get("source")])]
        heading = "  worst:" if place == 0 else ""
        error = f"{scale * worst['error']:.3f}"
        yield f"{heading:<9}{error} in frame {worst['frame']} ({', '.join(facts)})"
