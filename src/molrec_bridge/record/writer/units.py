"""The units that an open record states, and frames that state others."""

from __future__ import annotations

from collections.abc import Mapping

from molrec_bridge.codec import documents
from molrec_bridge.errors import Notices
from molrec_bridge.model import Frame, Parts
from molrec_bridge.model.transforms import Rescaler, units_of
from molrec_bridge.model.units import Units
from molrec_bridge.record.writer.transaction import Transaction


class StatedUnits:
    """`meta.units` of an open record."""

    def __init__(self, transaction: Transaction) -> None:
        self._transaction = transaction
        # Frames from one record share one `Units`, which is then compared once.
        self._compared: Units | None = None
        self._rescaler: Rescaler | None = None

    def _labels(self) -> dict[str, str]:
        return documents.stated_labels(self._transaction.documents["meta"])

    def add(self, labels: Mapping[str, str]) -> None:
        """State the units of the quantities that have none yet."""
        stated = self._labels() if labels else {}
        if missing := {name: label for name, label in labels.items() if name not in stated}:
            documents.state_units(self._transaction.documents["meta"], missing)

    def converted(self, frame: Frame, notices: Notices) -> Frame:
        """The frame in the record's units, if it states others."""
        if frame.units and frame.units is not self._compared:
            self._rescaler = self._rescaler_for(frame, frame.units, notices)
            self._compared = frame.units
        if not frame.units or self._rescaler is None:
            return frame
        return self._rescaler(Parts(None, frame)).state

    def _rescaler_for(self, frame: Frame, units: Units, notices: Notices) -> Rescaler | None:
        stated, name = self._labels(), self._transaction.workspace.name
        if not units.contradicts(Units(stated)):
            return None
        notices.assumed(
            f"frames in other units are converted to those of {name}; "
            "if their values were converted already, set frame.units = None"
        )
        target = Units(units.labels | stated, self._transaction.contents().units().own)
        return Rescaler(units_of(frame, target), target, name, notices)
