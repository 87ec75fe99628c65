"""Blocks, boxes and frames in memory."""

from molrec_bridge.model.block import Array, Block, same_array
from molrec_bridge.model.box import Box
from molrec_bridge.model.frame import Frame, Parts

__all__ = ["Array", "Block", "Box", "Frame", "Parts", "same_array"]
