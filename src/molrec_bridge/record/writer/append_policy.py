"""What a writer's options and frames mean for the record that is there.

The options are checked once, on opening, before anything changes.
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

from molrec_bridge.codec.contents import Contents
from molrec_bridge.codec.keys import PACKED, RAGGED
from molrec_bridge.codec.read.layouts import Layout, section_precisions
from molrec_bridge.codec.write.schema import coordinates_of
from molrec_bridge.codec.write.trajectory import NEW_FORM, SequenceForm
from molrec_bridge.errors import InputError, Notices
from molrec_bridge.model import Frame
from molrec_bridge.model.frame import columns_of
from molrec_bridge.model.units import Units, factor, is_same_unit
from molrec_bridge.options import Options
from molrec_bridge.record.host import Host, host_module


class AppendPolicy:
    """How frames will be stored, in which units, and whose fields are kept exactly."""

    def __init__(
        self, stored: Contents | None, options: Options, host: Host | None, notices: Notices
    ) -> None:
        self._options, self._notices = options, notices
        layout = None if stored is None else stored.layout()
        #: The frames of the stored trajectory.
        self.length = 0 if layout is None else layout.length
        #: The one structure of a record without such frames. It becomes the first of them.
        self.structure: Frame | None = None
        if stored is not None and not self.length:
            self.structure = stored.frame("frame")
        self.form = self._form(stored, layout)

        #: The module of the host that made the record. Only that host keeps its fields.
        self.module = None if host is None else host.module
        self.units = Units(options.unit_labels()) if host is None else host.units
        #: Whether nothing stored has units yet, so that the writer's are the record's.
        self.is_blank = stored is None or not (self._has_frames(stored) or "units" in stored.meta)
        if stored is not None and not self.is_blank:
            if options.units:
                self._check_units(stored, host)
            if host is not None:
                self._join(stored, host)
        elif host is not None and Units(options.unit_labels()).contradicts(host.units):
            notices.lost(
                f"units= has no effect on a new record: {host.name}'s values are stored as they "
                "are, and the record states their units"
            )

    def _has_frames(self, stored: Contents) -> bool:
        return bool(self.length) or "frame" in stored.sections or "system" in stored.sections

    def _join(self, stored: Contents, host: Host) -> None:
        self.module = host_module(stored.modules)
        self.units = stored.units("trajectory" if self.length else "frame")
        if not self._has_frames(stored):
            # Such as a record of energies alone. The first frames settle what it leaves open.
            self.module = self.module or host.module
            self.units = Units(host.units.labels | self.units.labels, host.units.own)

    def _form(self, stored: Contents | None, layout: Layout | None) -> SequenceForm:
        """The record's own form, changed as the options ask where that changes no value."""
        form, columns = NEW_FORM, set[str]()
        if layout is not None:
            form = SequenceForm.of(layout)
            atoms = layout.tracks.get("atoms")
            columns = {column.name for column in atoms.columns.values()} if atoms else set()
        if stored is not None and self.structure is not None:
            columns = set(columns_of(self.structure))
            precisions = section_precisions(stored.store, "frame")
            form = replace(form, coordinates=coordinates_of(columns), precisions=precisions)
        if stored is not None and (self.length or self.structure is not None):
            self._check_form(stored.store.name, form, columns)
            return self.with_options(form, form.coordinates or self._options.coordinates)
        return self.with_options(form, self._options.coordinates)

    def with_options(self, form: SequenceForm, coordinates: str | None) -> SequenceForm:
        """`form` with the layout, compression and precision that were asked for."""
        options = self._options
        is_asked = options.layout or options.compression or options.precision
        if not is_asked and coordinates == form.coordinates:
            return form
        kind = form.kind
        if options.layout is not None and not (self.length and form.kind == RAGGED):
            kind = RAGGED if options.layout == RAGGED else PACKED
        asked = {("atoms", name): value for name, value in options.column_precisions().items()}
        compression = options.compression or form.compression
        precisions = form.precisions | asked
        if options.compression == "pcodec":
            form = replace(form, looks_for_xtc=True)
        elif options.compression is not None:
            form = replace(form, xtc=None, looks_for_xtc=False)
        return replace(
            form, kind=kind, coordinates=coordinates, compression=compression, precisions=precisions
        )

    def _check_form(self, name: str, form: SequenceForm, columns: Collection[str]) -> None:
        options = self._options
        if options.layout == PACKED and self.length and form.kind == RAGGED:
            raise InputError(
                f"{name} is ragged, and appending cannot pack it; "
                "use mrec convert with --layout packed first"
            )
        for column, asked in options.column_precisions().items():
            precision = form.precisions.get(("atoms", column))
            if column in columns and asked != precision:
                raise InputError(
                    f"{name} holds atoms/{column} with precision {precision}, "
                    f"which appending cannot change to {asked}"
                )
        if form.coordinates is not None and options.coordinates not in (None, form.coordinates):
            self._notices.lost(
                f"coordinates={options.coordinates!r} has no effect: {name} holds them as "
                f"{form.coordinates!r}, which only mrec convert can change"
            )

    def _check_units(self, stored: Contents, host: Host | None) -> None:
        """The option may add to what the record states, but frames cannot be labelled anew."""
        stated = stored.stated_labels()
        for quantity, label in self._options.unit_labels().items():
            if is_same_unit(label, stated.get(quantity, label)):
                continue
            # A host has to convert its values, so it may be told what a label such as `lj` means.
            if host is not None and not _is_convertible(stated[quantity], quantity, host.units):
                continue
            raise InputError(
                f"{stored.store.name} has {quantity} in {stated[quantity]}, not {label}; give "
                "values in the record's units, or correct record.meta['units']"
            )


def _is_convertible(label: str, quantity: str, units: Units) -> bool:
    try:
        factor(label, units.label(quantity)[0])
    except InputError:
        return False
    return True
