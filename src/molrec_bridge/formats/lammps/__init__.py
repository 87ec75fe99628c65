"""LAMMPS's files, which both hosts misread."""
