"""Earlier names, until their last callers have moved."""

from molrec_bridge.record import sequence

Batch = sequence.Batch
