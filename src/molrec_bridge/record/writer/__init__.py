"""The one writer of a record. Nothing outside this package touches a workspace."""

from molrec_bridge.record.writer.recovery import recover, report_journal
from molrec_bridge.record.writer.reuse import writing
from molrec_bridge.record.writer.writer import Writer

__all__ = ["Writer", "recover", "report_journal", "writing"]
