"""Earlier names, until their last callers have moved."""

from molrec_bridge.codec.read.reader import SequenceReader
from molrec_bridge.record import sequence

Batch, row_counts = sequence.Batch, SequenceReader.counts
