from molrec_bridge.ase.keys import wanted_for as wanted_for
