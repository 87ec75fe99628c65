"""Keeping the settings of calculations with their frames, where a record has those of several."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from molrec_bridge.conversion.inputs import Inputs
from molrec_bridge.conversion.steps import Step
from molrec_bridge.errors import MolRecError, Notices
from molrec_bridge.formats.contract import ASE, Source
from molrec_bridge.model import Parts
from molrec_bridge.model.settings import Keys, incomparable, settings_keys

#: For a frame whose file states no settings, so that the record's do not pass for its own.
NO_SETTINGS: Keys = {"program": "unknown"}
_MOST_VALUES = 4

Method = Mapping[str, Any] | None


def shared_method(methods: Sequence[Method]) -> dict[str, Any] | None:
    """A `method` document with only what holds for all these calculations of one program."""
    programs = {settings_keys(method).get("program") for method in methods}
    if len(programs) > 1 or None in programs:
        return None
    first, *others = (method or {} for method in methods)
    shared = dict(first)
    for part in shared.keys() & {"engine", "settings", "parameters"}:
        shared[part] = {
            name: value
            for name, value in first[part].items()
            if all(other.get(part, {}).get(name) == value for other in others)
        }
    return shared


def say_if_mixed(calculations: Iterable[Mapping[str, Any]], name: str, notices: Notices) -> None:
    """`calculations` are the settings of each, as keys of a frame."""
    stated = [keys for keys in calculations if keys != NO_SETTINGS]
    if mixed := incomparable(stated):
        listed = "; ".join(f"{setting}: {_some(values)}" for setting, values in mixed.items())
        key = next(iter(mixed)).partition(" ")[0]
        notices.assumed(
            f"{name} mixes settings whose energies cannot be compared ({listed}); "
            f"`mrec stats --by {key}` counts their frames, and `mrec convert --where` parts them"
        )


def _some(values: list[str]) -> str:
    more = f" and {len(values) - _MOST_VALUES} more" if len(values) > _MOST_VALUES else ""
    return ", ".join(values[:_MOST_VALUES]) + more


class OwnSettings(Step):
    """Gives each frame the settings of its input as keys, unless it has its own."""

    @classmethod
    def if_mixed(cls, inputs: Inputs) -> OwnSettings | None:
        """The step, if one `method` document would not hold for all the frames."""
        sources = [*filter(None, [inputs.continued]), *inputs.with_frames]
        calculations = [_settings_of(source) for source in sources] if len(sources) > 1 else []
        if all(keys == calculations[0] for keys in calculations):
            return None
        say_if_mixed(calculations, inputs.request.output.name, inputs.job.notices)
        return cls(inputs.request, inputs.job)

    def applied(self, source: Source, parts: Parts) -> Parts:
        return with_settings(parts, settings_keys(source.method) or NO_SETTINGS)


def with_settings(parts: Parts, settings: Keys) -> Parts:
    """The frame with these keys, unless it has settings of its own."""
    from molrec_bridge.ase.labelled import Label, LabelledFrame

    frame = LabelledFrame(parts)
    if frame.has("program"):
        return parts
    for key, value in settings.items():
        if not frame.has(key):
            frame.put(key, Label(value, False, key))
    return Parts(parts.system, frame.parts().state)


def _settings_of(source: Source) -> Keys:
    """The output of a calculation may state them only as its first frame is read."""
    if source.method is None and source.host == ASE:
        with contextlib.suppress(MolRecError):  # which reading it in its turn reports
            next(source.read(slice(1)), None)
    return settings_keys(source.method)
