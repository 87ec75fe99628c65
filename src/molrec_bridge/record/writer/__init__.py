"""The one writer of a record. Nothing outside this package touches a workspace."""

from molrec_bridge.record.writer.live import LiveWriter
from molrec_bridge.record.writer.recovery import recover, report_journal
from molrec_bridge.record.writer.writer import Writer, writing

__all__ = ["LiveWriter", "Writer", "recover", "report_journal", "writing"]
