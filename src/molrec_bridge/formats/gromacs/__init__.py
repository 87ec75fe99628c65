"""The trajectory files of GROMACS."""
