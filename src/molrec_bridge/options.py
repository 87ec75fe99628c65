"""The options that every entry point shares."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from numbers import Real
from typing import Any, TypedDict

from molrec_bridge.errors import InputError, suggestion
from molrec_bridge.limits import Limits

# `mrec --help` imports this module, so the model, and NumPy with it, is imported only when used.

CHOICES = {
    "layout": ("auto", "packed", "ragged"),
    "coordinates": ("split", "xyz"),
    "compression": ("none", "zstd", "pcodec"),
    "section": ("trajectory", "frame", "system"),
}


class OptionArguments(TypedDict, total=False):
    """The fields of `Options` as keywords: ``**options: Unpack[OptionArguments]``."""

    layout: str | None
    coordinates: str | None
    compression: str | None
    precision: float | Mapping[str, float] | None
    strict: bool
    units: Mapping[str, str] | str | None
    section: str | None
    limits: Limits
    storage_options: Mapping[str, Any] | None
    sync: bool
    mmap: bool
    lock: bool
    follow_links: bool


@dataclass(frozen=True)
class Options:
    """Read and write options. None means: as the record has it, or else the default."""

    layout: str | None = None
    coordinates: str | None = None
    compression: str | None = None
    precision: float | Mapping[str, float] | None = None
    strict: bool = False
    units: Mapping[str, str] | str | None = None
    section: str | None = None
    limits: Limits = field(default_factory=Limits)
    storage_options: Mapping[str, Any] | None = field(default=None, repr=False)
    #: Wait for the disk at each commit. Without it a kill loses nothing, but a power cut may.
    sync: bool = True
    #: Map files into memory when reading.
    mmap: bool = False
    #: Keep other writers out. Turn it off where the file system has no locks.
    lock: bool = True
    #: Read files that are links to elsewhere, as in the caches of Hugging Face and git-annex.
    follow_links: bool = False

    def __post_init__(self) -> None:
        for name, choices in CHOICES.items():
            check_choice(name, getattr(self, name), choices)
        if not isinstance(self.limits, Limits):
            raise InputError(f"limits must be a molrec_bridge.Limits, not {self.limits!r}")
        for name in ("sync", "mmap", "lock", "follow_links"):
            if getattr(self, name) not in (True, False):
                raise InputError(f"{name} must be True or False, not {getattr(self, name)!r}")
        self.column_precisions()

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> Options:
        """The options that a user gave, checked."""
        from molrec_bridge.model.units import check_units

        if unknown := given.keys() - OPTION_NAMES:
            name = min(unknown)
            raise InputError(f"there is no option {name!r}; {suggestion(name, OPTION_NAMES)}")
        check_units(given.get("units") or {})
        return cls(**given)

    def unit_labels(self) -> dict[str, str]:
        from molrec_bridge.model.units import expand

        return expand(self.units or {})

    def column_precisions(self) -> dict[str, float]:
        """The precision of each atom column that has one."""
        from molrec_bridge.model.quantities import PRECISION_GROUPS

        precisions = self.group_precisions().items()
        return {column: value for name, value in precisions for column in PRECISION_GROUPS[name]}

    def group_precisions(self) -> dict[str, float]:
        """The precision of each group of columns, such as `positions`, that has one."""
        if self.precision is None:
            return {}
        from molrec_bridge.model.quantities import PRECISION_GROUPS

        asked = self.precision
        groups = {}
        for name, value in (asked if isinstance(asked, Mapping) else {"positions": asked}).items():
            if name not in PRECISION_GROUPS:
                raise InputError(f"precision has no {name!r}; {suggestion(name, PRECISION_GROUPS)}")
            if not is_precision(value):
                raise InputError(f"precision must be a positive number, not {value!r}")
            groups[name] = float(value)
        return groups


def check_choice(name: str, value: str | None, choices: tuple[str, ...]) -> None:
    if value is not None and value not in choices:
        raise InputError(f"{name} cannot be {value!r}; {suggestion(value, choices)}")


def is_precision(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and 0 < float(value) < math.inf


OPTION_NAMES = frozenset(option.name for option in fields(Options))
