"""What a validation has found so far."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from molrec_bridge.errors import MolRecError, RecordNotFoundError

#: For one array or one sequence.
MOST_PROBLEMS = 100


class Findings:
    def __init__(self, record: str) -> None:
        self._record = record
        # Dicts keep order, and drop what is found twice.
        self.errors: dict[str, None] = {}
        self.departures: dict[str, None] = {}

    @contextlib.contextmanager
    def noting(self, where: str = "") -> Iterator[None]:
        """Go on after an error. `where` is for one whose message does not name the record."""
        try:
            yield
        except RecordNotFoundError:
            raise
        except MolRecError as error:
            self.errors[f"{self._record}: {where}: {error}" if where else str(error)] = None

    def fails(self, text: str) -> None:
        self.errors[f"{self._record}: {text}"] = None

    def departs(self, text: str) -> None:
        self.departures[f"{self._record}: {text}"] = None
