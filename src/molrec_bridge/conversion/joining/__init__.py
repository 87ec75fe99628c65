"""Putting the parts and the streams of a run on one clock."""
