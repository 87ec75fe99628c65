"""Extended XYZ, plain XYZ, and the comment lines of i-PI, CP2K and LAMMPS."""
