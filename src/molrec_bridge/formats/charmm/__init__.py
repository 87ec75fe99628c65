"""CHARMM's files, which NAMD, OpenMM and others write too."""
