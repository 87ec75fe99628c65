"""From a folder of calculations to one training set."""

from molrec_bridge.conversion.collecting.collector import Collection, collect

__all__ = ["Collection", "collect"]
