"""Files of energies and other series, without coordinates."""
