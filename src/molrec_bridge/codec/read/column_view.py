"""An earlier name, until its last caller has moved."""

from molrec_bridge.record import sequence

ColumnView = sequence.ColumnView
