"""Converting between records and whatever either host reads or writes."""

from molrec_bridge.conversion.pipeline import Conversion, convert

__all__ = ["Conversion", "convert"]
