"""A record's summary for terminals and notebooks. Text from the record is always escaped."""

from __future__ import annotations

import html
from collections.abc import Container, Iterable, Iterator, Mapping
from typing import Any

from molrec_bridge.errors import printable

# Any other entry in the summary of a section is shown as it is.
_SHOWN_OTHERWISE = {
    *("kind", "state", "box", "blocks", "arrays", "files", "keys"),
    *("layout", "frames", "time_span", "values"),
}
# The keys of `meta` that have rows of their own, or that only programs read.
_NOT_THE_USERS = {
    *("molrec_version", "creator", "created_at", "source", "modules", "units", "processing"),
    *("unverified_metadata", "content_hash"),
}
_LONGEST_VALUE = 200


def human_size(size: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if size < 1000:
            return f"{size:.0f} {unit}" if unit == "B" else f"{size:.1f} {unit}"
        size /= 1000
    return f"{size:.1f} TB"


def _listed(value: object) -> str:
    if isinstance(value, Mapping):
        return ", ".join(f"{key} {item}" for key, item in value.items())
    return ", ".join(map(str, value)) if isinstance(value, list) else str(value)


def _names(names: list[str]) -> str:
    return (", " if any(" " in name for name in names) else " ").join(names)


def _arrays(columns: Mapping[str, Any]) -> str:
    """Names grouped by type, as in `x y z: float32`."""
    groups: dict[str, list[str]] = {}
    for name, facts in columns.items():
        form = facts["dtype"] + "".join(f"[{length}]" for length in facts["shape"])
        if facts.get("unit"):
            form += f" in {facts['unit']}"
        groups.setdefault(form, []).append(name)
    return "; ".join(f"{_names(names)}: {form}" for form, names in groups.items())


def _values(document: Mapping[str, Any], shown: Container[str]) -> Iterator[tuple[str, str]]:
    """A row for each key of a document, and for each of its `parameters`."""
    for key, value in document.items():
        if key == "parameters" and isinstance(value, Mapping):
            yield from _values(value, ())
        elif key not in shown:
            is_named = isinstance(value, Mapping) and "name" in value
            text = " ".join(map(str, value.values())) if is_named else _listed(value)
            yield key, text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}..."


def _rows(summary: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    yield from _values(summary["sections"].get("meta", {}).get("values", {}), _NOT_THE_USERS)
    layout = f" ({summary['layout']})" if summary["layout"] else ""
    yield "frames", f"{summary['frames']}{layout}"
    if summary["time_span"]:
        first, last = ("?" if time is None else f"{time:g}" for time in summary["time_span"])
        yield "time", f"{first} to {last} {_time_unit(summary)}".rstrip()
    yield "size", human_size(summary["size_bytes"])
    yield "units", _listed(summary["units"]) or "not stated"
    creator = summary["creator"]
    if creator:
        words = creator.values() if isinstance(creator, dict) else [creator]
        yield "creator", " ".join(map(str, words))
    for key in ("created_at", "source", "modules"):
        if summary[key]:
            yield key, _listed(summary[key])
    processing = summary["processing"] or []
    for steps in processing if isinstance(processing, list) else [processing]:
        yield "processing", _listed(steps)
    if summary["packages_needed"]:
        packages = " and ".join(summary["packages_needed"])
        yield "readers", f"molrec-bridge and zarr-python, with the package {packages} installed"
    reasons = "; ".join(summary["molrs_obstacles"][:3])
    yield "molrs", f"cannot read all of it: {reasons}" if reasons else "can read it"
    for name, section in summary["sections"].items():
        if name != "meta":
            yield from _section_rows(name, section)


def _section_rows(name: str, section: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    title = str(section.get("state") or section["kind"])
    yield name, f"{title}, with a box" if section.get("box") else title
    for block, facts in section.get("blocks", {}).items():
        size = "x".join(map(str, facts["shape"] or ())) or facts["count"]
        rows = "varying" if size is None else size
        yield f"  {block}", f"{rows} rows; {_arrays(facts['columns'])}"
    if section.get("arrays"):
        yield "  arrays", _arrays(section["arrays"])
    for file, size in section.get("files", {}).items():
        yield f"  {file}", human_size(size)
    if "values" in section:
        yield from ((f"  {key}", text) for key, text in _values(section["values"], {"state"}))
    elif section.get("keys"):
        yield "  keys", _names(section["keys"])
    for key, value in section.items():
        if key not in _SHOWN_OTHERWISE:
            yield f"  {key}", _listed(value)


def as_text(summary: Mapping[str, Any]) -> str:
    rows = [(printable(label), printable(text)) for label, text in _rows(summary)]
    width = min(24, max(len(label) for label, _ in rows))
    return "\n".join([printable(summary["path"]), *(f"{a:<{width}}  {b}" for a, b in rows)])


def as_table(summaries: Iterable[Mapping[str, Any]]) -> str:
    """A line for each record."""
    heads = ("path", "title", "atoms", "frames", "length", "engine", "temperature")
    rows = [["record", *heads[1:]]]
    for summary in summaries:
        cells = {head: "-" if summary[head] is None else str(summary[head]) for head in heads}
        cells["atoms"] = "varying" if summary["atoms"] is None else cells["atoms"]
        cells["length"] = _length(summary)
        rows.append([printable(cells[head]) for head in heads])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def _time_unit(summary: Mapping[str, Any]) -> str:
    units = summary["units"]
    return str(units.get("time", "")) if isinstance(units, Mapping) else ""


def _length(summary: Mapping[str, Any]) -> str:
    length, unit = summary["length"], _time_unit(summary)
    if length is None:
        return "-"
    if unit == "ps" and length >= 1000:
        length, unit = length / 1000, "ns"
    return f"{length:g} {unit}".rstrip()


def as_html(summary: Mapping[str, Any]) -> str:
    def cell(tag: str, text: str) -> str:
        style = "text-align:left;white-space:pre-wrap"
        return f'<{tag} style="{style}">{html.escape(printable(text))}</{tag}>'

    rows = "".join(f"<tr>{cell('th', a)}{cell('td', b)}</tr>" for a, b in _rows(summary))
    return f"<table>{cell('caption', summary['path'])}{rows}</table>"
