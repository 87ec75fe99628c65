"""Zarr arrays: chunks, shards and codecs."""
