"""A record as a set of structures: selections, labels as flat arrays, and edits."""
