"""Trajectories and restarts of other simulation programs."""
