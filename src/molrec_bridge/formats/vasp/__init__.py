"""VASP's files."""
