"""Zarr v3 nodes in directories, zips and URLs. Nothing here knows any chemistry."""
