"""MolRec's sections on top of Zarr nodes."""
