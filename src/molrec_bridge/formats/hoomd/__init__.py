"""HOOMD-blue's files."""
