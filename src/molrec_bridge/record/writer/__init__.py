"""The one writer of a record. Nothing outside this package touches a workspace."""

from molrec_bridge.record.writer.live import LiveWriter
from molrec_bridge.record.writer.loop import appending
from molrec_bridge.record.writer.recovery import with_journal
from molrec_bridge.record.writer.sections import ticks_of
from molrec_bridge.record.writer.writer import Writer

__all__ = ["LiveWriter", "Writer", "appending", "ticks_of", "with_journal"]
