"""The mapping that `record.observables` is."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, MutableMapping
from typing import TYPE_CHECKING

from molrec_bridge.codec.observables import ObservableSection
from molrec_bridge.errors import suggestion
from molrec_bridge.model.series import Observable

if TYPE_CHECKING:
    from molrec_bridge.record.access import Access


class Observables(MutableMapping[str, Observable]):
    """The observables of a section by name, each read when asked for."""

    def __init__(self, access: Access, section: str) -> None:
        self._access, self._section = access, section

    def _stored(self) -> contextlib.AbstractContextManager[ObservableSection]:
        return self._access.observables(self._section)

    def __iter__(self) -> Iterator[str]:
        with self._stored() as stored:
            return iter(stored)

    def __len__(self) -> int:
        with self._stored() as stored:
            return len(stored)

    def __contains__(self, name: object) -> bool:
        with self._stored() as stored:
            return name in stored

    def __getitem__(self, name: str) -> Observable:
        self._check_present(name)
        with self._stored() as stored:
            observable = stored[name]
        if self._access.writes:
            self._access.writer().loans.watch(f"{self._section}/{name}", observable)
        return observable

    def __setitem__(self, name: str, observable: Observable) -> None:
        writer = self._access.writer()
        writer.put_observables({name: observable}, self._section)
        writer.loans.replaced(f"{self._section}/{name}")
        writer.loans.given_back(observable)

    def __delitem__(self, name: str) -> None:
        self._check_present(name)
        writer = self._access.writer()
        writer.sections.remove_observable(name, self._section)
        writer.loans.replaced(f"{self._section}/{name}")

    def _check_present(self, name: str) -> None:
        if name not in self:
            path = self._access.location.name
            raise KeyError(f"{path} has no observable {name!r}; {suggestion(name, self)}")

    def __repr__(self) -> str:
        return f"<Observables {list(self)}>"
