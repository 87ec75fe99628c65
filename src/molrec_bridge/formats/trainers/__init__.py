"""The training sets of programs that fit potentials."""
