"""LAMMPS dumps and data files, which both hosts misread."""
