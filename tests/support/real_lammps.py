"""Running the real LAMMPS."""

import subprocess
from pathlib import Path


def lammps(script, log="log.lammps"):
    """Run a script in the working directory, and return what LAMMPS printed."""
    Path("in.lammps").write_text(script)
    done = subprocess.run(["lmp", "-in", "in.lammps", "-log", log], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr
    return done.stdout
