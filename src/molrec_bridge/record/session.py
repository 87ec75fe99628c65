"""Names whose importers are moving to `record.reader` and `record.record`."""

from molrec_bridge.record.reader import read_contents
from molrec_bridge.record.record import check_mode

__all__ = ["check_mode", "read_contents"]
