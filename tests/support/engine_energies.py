"""Single-point energies from GROMACS, sander and LAMMPS, by term and in kJ/mol."""

import re
import subprocess
from pathlib import Path

import numpy as np
import pyedr

KJ = 4.184
# No cutoff reaches into a small molecule in a box of 10 nm.
VACUUM_MDP = """
nsteps = 0
continuation = yes
verlet-buffer-tolerance = -1
rlist = 4.5
rcoulomb = 4.5
rvdw = 4.5
coulomb-modifier = None
vdw-modifier = None
"""
PME_MDP = """
nsteps = 0
continuation = yes
verlet-buffer-tolerance = -1
coulombtype = PME
rlist = 0.9
rcoulomb = 0.9
rvdw = 0.9
vdw-modifier = None
ewald-rtol = 1e-6
fourierspacing = 0.06
pme-order = 6
"""
_GROMACS_TERMS = {
    "bond": ("Bond", "Morse", "Harmonic Pot."),
    "angle": ("Angle", "U-B"),
    "torsion": ("Proper Dih.", "Ryckaert-Bell.", "Fourier Dih.", "Improper Dih.", "Per. Imp. Dih."),
    "cmap": ("CMAP Dih.",),
    "total": ("Potential",),
}


def run(*command, folder, text=""):
    done = subprocess.run(command, cwd=folder, input=text, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-2000:]
    return done.stdout


def _with_nonbonded(terms):
    return terms | {"nonbonded": 2 * terms["total"] - sum(terms.values())}


def write_g96(path, positions, lengths):
    """From Å, with more digits than a GRO file has."""
    rows = ["".join(f"{value / 10:15.9f}" for value in row) for row in [*positions, lengths]]
    atoms = [f"    1 X     X     {number:6}{row}" for number, row in enumerate(rows[:-1], 1)]
    lines = ["TITLE", "point", "END", "POSITION", *atoms, "END", "BOX", rows[-1], "END", ""]
    Path(path).write_text("\n".join(lines))


def write_rst7(path, positions, lengths=None):
    values = [f"{value:12.7f}" for value in np.ravel(positions)]
    rows = ["".join(values[start : start + 6]) for start in range(0, len(values), 6)]
    if lengths is not None:
        rows.append("".join(f"{value:12.7f}" for value in (*lengths, 90, 90, 90)))
    Path(path).write_text("\n".join(["", f"{len(positions):6}", *rows, ""]))


def gromacs(top, positions, lengths=(100, 100, 100), mdp=VACUUM_MDP):
    folder = Path(top).parent
    write_g96(folder / "point.g96", positions, lengths)
    (folder / "point.mdp").write_text(mdp)
    gmx = ("gmx", "-quiet", "-nobackup")
    # The one warning allowed is that the G96 file has other names.
    prepare = ("-f", "point.mdp", "-c", "point.g96", "-p", Path(top).name, "-maxwarn", "1")
    run(*gmx, "grompp", *prepare, "-o", "point.tpr", folder=folder)
    run(*gmx, "mdrun", "-deffnm", "point", "-rerun", "point.g96", "-nt", "1", folder=folder)
    found = pyedr.edr_to_dict(str(folder / "point.edr"))
    return _with_nonbonded(
        {
            term: sum(float(found[name][0]) for name in names if name in found)
            for term, names in _GROMACS_TERMS.items()
        }
    )


def sander(prmtop, positions, lengths=None):
    folder = Path(prmtop).parent
    write_rst7(folder / "point.rst7", positions, lengths)
    sums = "ntb=0, cut=999 /\n &ewald eedmeth=4"
    if lengths is not None:
        sums = "ntb=1, cut=9 /\n &ewald vdwmeth=0, eedmeth=3, dsum_tol=1e-7, order=6, skinnb=0, "
        sums += "nfft1=48, nfft2=48, nfft3=48"
    (folder / "point.mdin").write_text(f"\n &cntrl imin=0, nstlim=0, ntpr=1, {sums} /\n")
    files = ("-i", "point.mdin", "-o", "point.out", "-p", Path(prmtop).name, "-c", "point.rst7")
    run("sander", "-O", *files, folder=folder)
    table = (folder / "point.out").read_text().partition("NSTEP =")[2].partition("-----")[0]
    found = {
        name: float(value) * KJ for name, value in re.findall(r"(\w+) *= *(-?\d+\.\d+)", table)
    }
    return _with_nonbonded(
        {
            "bond": found["BOND"],
            "angle": found["ANGLE"] + found.get("UB", 0),
            "torsion": found["DIHED"] + found.get("IMP", 0),
            "cmap": found.get("CMAP", 0),
            "total": found["EPtot"],
        }
    )


def lammps(script, energy_unit=KJ):
    """The script must set up the system, and run nothing."""
    folder, has_cmap = Path(script).parent, "fix cmap" in Path(script).read_text()
    terms = f"$(ebond) $(eangle) $(edihed+eimp) $({'f_cmap' if has_cmap else 0}) $(pe)"
    commands = f"""
        include {Path(script).name}
        thermo_style custom step pe ebond eangle edihed eimp
        run 0
        print "TERMS {terms}"
    """
    printed = run("lmp", "-log", "point.log", folder=folder, text=commands)
    values = re.search(r"(?m)^TERMS (.*)", printed)[1].split()
    names = ("bond", "angle", "torsion", "cmap", "total")
    return _with_nonbonded({n: float(v) * energy_unit for n, v in zip(names, values, strict=True)})
