"""The one exception family, and the warnings that go with it."""

from __future__ import annotations

import difflib
import inspect
import sys
import warnings
from collections.abc import Iterable

#: What code trips with when the record that it reads is not of the form that it expects.
MALFORMED = (KeyError, TypeError, ValueError, IndexError, AttributeError, ArithmeticError)

# The packages through which a user's call reaches us. A warning points past them all.
_GO_BETWEENS = {"molrec_bridge", "ase", "MDAnalysis", "openmm", "xarray", *sys.stdlib_module_names}

# Everyday words for the per-step keys that MolRec abbreviates.
_SHORT_NAMES = {
    "energy": "pe",
    "potential_energy": "pe",
    "kinetic_energy": "ke",
    "total_energy": "etotal",
    "temperature": "temp",
    "pressure": "press",
}


class MolRecError(Exception):
    """Base of every error that this package raises."""


class InputError(MolRecError, ValueError):
    """The data or the options given cannot be used."""


# The errors that reading can raise are neither OSError nor ValueError: MDAnalysis takes the
# first for the end of a trajectory and replaces the second with one of its own.
class FormatError(MolRecError):
    """A record breaks the format, or is no record."""


class DamageError(FormatError):
    """Stored bytes are missing or fail their checksum."""

    def __str__(self) -> str:
        text, advice = super().__str__(), "; mrec convert --salvage keeps all that is intact"
        # The message of a cause may be part of this one.
        return text.replace(advice, "") + advice


class BeyondSalvageError(DamageError):
    """Damage that leaves nothing to tell what the record held."""

    def __str__(self) -> str:
        return Exception.__str__(self)


class LimitError(MolRecError):
    """A record asks for more than a limit allows."""


class StorageError(MolRecError):
    """The disk or the server failed, or the record changed under its reader."""


class LockedError(StorageError):
    """Another process is writing the record."""


class RecordNotFoundError(MolRecError, FileNotFoundError):
    """Nothing exists at the path."""


class RecordExistsError(MolRecError, FileExistsError):
    """Something exists at the path, and may not be replaced."""


class LossWarning(UserWarning):
    """Something could not be kept."""


class AssumptionWarning(UserWarning):
    """A unit, an element or a box was assumed because the source does not give it."""


class ChangeWarning(UserWarning):
    """A record's metadata is not as this package wrote it: it was edited, or is damaged."""


class Notices:
    """Warns once for each kind of loss or assumption, however many frames share it."""

    def __init__(self, strict: bool = False, silent: bool = False) -> None:
        self._strict, self._silent = strict, silent
        self._seen: set[str] = set()

    def lost(self, message: str, kind: str | None = None) -> None:
        if self._strict:
            raise InputError(f"{message} (an error because strict is set)")
        self._warn_once(message, kind, LossWarning)

    def assumed(self, message: str, kind: str | None = None) -> None:
        self._warn_once(message, kind, AssumptionWarning)

    def forget(self) -> None:
        """Warn anew, as for another call."""
        self._seen.clear()

    def _warn_once(self, message: str, kind: str | None, category: type[Warning]) -> None:
        if not self._silent and (kind or message) not in self._seen:
            self._seen.add(kind or message)
            warn(message, category)


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Issue a warning that points at the user's line, however deep the call has gone."""
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_back is not None:
        package = frame.f_globals.get("__name__", "").partition(".")[0]
        if package not in _GO_BETWEENS:
            break
        frame, level = frame.f_back, level + 1
    warnings.warn(printable(message), category, stacklevel=level)


def printable(text: str) -> str:
    """`text` with control characters spelled out, so that a record cannot drive a terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def suggestion(name: object, known: Iterable[str]) -> str:
    """The tail of a message about a mistyped name: what was surely meant, or else the choices."""
    choices = sorted(known)
    if not choices:
        return "there are none"
    meant = likely_meant(str(name), choices)
    if meant is not None:
        return f"did you mean {meant!r}?"
    return "choose from " + ", ".join(map(repr, choices[:40]))


def likely_meant(name: str, known: Iterable[str]) -> str | None:
    """The known name of which `name` is a slip of the fingers, if there is one.

    A name that only resembles it may mean something else: `free_energy` is not `energy`,
    and mode `w` destroys what mode `rw` was meant to read.
    """
    name = name.lower()
    by_lower_case = {choice.lower(): choice for choice in known}
    if name not in by_lower_case and _SHORT_NAMES.get(name) in by_lower_case:
        return _SHORT_NAMES[name]
    about_as_long = [choice for choice in by_lower_case if abs(len(choice) - len(name)) <= 2]
    close = difflib.get_close_matches(name, about_as_long, n=1, cutoff=0.75)
    return by_lower_case[close[0]] if close else None


def cut_short(name: str, frame: int, announced: int | None, cause: str = "") -> InputError:
    among = "" if announced is None else f" of the {announced} that it announces"
    advice = f"; keep the whole frames before it with -n :{frame}" if frame else ""
    return InputError(f"{name}: frame {frame}{among} is cut short or unreadable{cause}{advice}")


def damaged(record: str, key: str, reason: str) -> DamageError:
    return DamageError(f"{record}: {key} is damaged ({reason})")


def how_to_install(extra: str) -> str:
    """The tail of a message about an optional package, which one of this project's extras has."""
    return f"install it from the project's folder with: pip install '.[{extra}]'"
