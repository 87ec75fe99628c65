"""Small energy files, and a way to read one without making a record."""

from pathlib import Path

from molrec_bridge.errors import Notices
from molrec_bridge.formats.contract import Job
from molrec_bridge.formats.detection import input_format
from molrec_bridge.formats.table import open_source
from molrec_bridge.options import Options


def opened(*paths, lammps_units=None):
    """The sources of one conversion."""
    job = Job(Options(), Notices(), lammps_units)
    with job.cleanup:
        return [open_source(p, p, input_format(p, None, None), job) for p in map(str, paths)]


def series_of(name, text, **keywords):
    Path(name).write_text(text, encoding="utf-8")
    return opened(name, **keywords)[0].observables()


XVG = """# made by gmx energy
@    title "GROMACS Energies"
@    xaxis  label "Time (ns)"
@    yaxis  label "(kJ/mol), (K), (bar)"
@TYPE xy
@ s0 legend "LJ (SR)"
@ s1 legend "Kinetic En."
@ s2 legend "Temperature"
@ s3 legend "Pres-XX"
    0.000000  -10.500000  3.250000  300.125000  -1.500000
    0.002000  -11.500000  3.500000  301.125000  12.250000
"""


def amber_block(step, time, energy, extra=""):
    return f"""
 NSTEP = {step:8d}   TIME(PS) = {time:11.3f}  TEMP(K) =   300.25  PRESS =-12345.6
 Etot   = {energy:14.4f}  EKtot   =        10.0000  EPtot      = {energy - 10:14.4f}
 1-4 NB =         1.5000  1-4 EEL =        -2.5000  VDWAALS    =         3.0000
{extra} EKCMT  =         0.5000  VIRIAL  =         0.2500  VOLUME     =      1000.0000
                                                    Density    =         0.9970
 Ewald error estimate:   0.2500E-03
 ------------------------------------------------------------------------------
"""


def amber_statistics(step, time):
    return (
        f"\n      A V E R A G E S   O V E R       2 S T E P S\n\n{amber_block(step, time, 777)}"
        f"\n      R M S  F L U C T U A T I O N S\n\n{amber_block(step, time, 888)}"
    )


def mdout(results, controls="imin    =       0", end="\n   5.  TIMINGS\n"):
    return f"""
          -------------------------------------------------------
          Amber 22 PMEMD                              2022
          -------------------------------------------------------

 Here is the input file:

NSTEP = a title that the user chose
 &cntrl dt=0.001, ntt=1 /

   1.  RESOURCE   USE:

   2.  CONTROL  DATA  FOR  THE  RUN

General flags:
     {controls}, nmropt  =       0
     dielc   =   1.00000, cut     =   9.00000, intdiel =   1.00000
     nstlim  =      1500, nscm    =      1000, nrespa  =         1
     t       =   0.00000, dt      =   0.00200, vlimit  =  -1.00000
Langevin dynamics temperature regulation:
     temp0   = 300.00000, tempi   =   0.00000, gamma_ln=   2.00000
Pressure regulation:
     ntp     =       1
     pres0   =   1.00000, comp    =  44.60000, taup    =   1.00000
     Monte-Carlo Barostat:

   3.  ATOMIC COORDINATES AND VELOCITIES

   4.  RESULTS
{results}{end}"""


MDOUT = mdout(
    amber_block(500, 21, -100)
    + amber_block(1000, 22, -101, " EAMBER (non-restraint)  =      -111.2500\n")
    + amber_statistics(1000, 22)
    + amber_block(1500, 23, -102)
    + amber_statistics(1500, 23)
)


def thermo(titles, *rows, command="run 20"):
    lines = [command, "Per MPI rank memory allocation (min/avg/max) = 3 | 3 | 3 Mbytes", titles]
    return "\n".join([*lines, *rows, "Loop time of 0.1 on 1 procs for 20 steps with 4 atoms\n\n"])


def log(*parts, setup="units real\nread_data a.data\ntimestep 2\n"):
    return "LAMMPS (2 Aug 2023 - Update 1)\n" + setup + "".join(parts)


LOG = log(
    thermo("Step PotEng Fmax", "0 -1 9", "7 -5 0.5", command="minimize 0 0 7 70"),
    "reset_timestep 0\nfix 1 all npt temp 300 400 100 iso 1 1 1000\n",
    thermo("Step Temp PotEng", "0 300 -5", "WARNING: FENE bond too long", "10 310 -4", "20 320 -3"),
    "timestep 1\nthermo_style multi\nrun 10\n",
    "------------ Step 20 ----- CPU = 0 (sec) -------------\nTemp = 321 Press = 1.5\n",
    "------------ Step 30 ----- CPU = 0.1 (sec) -------------\nTemp = 330 Press = 2.5\n",
    "Loop time of 0.1 on 1 procs for 10 steps with 4 atoms\nthermo_style yaml\nrun 10\n",
    "---\nkeywords: ['Step', 'Temp', 'c_m[4]', ]\ndata:\n  - [30, 330, 0, ]\n",
    "  - [40, 340, 0.25, ]\n...\nLoop time of 0.1 on 1 procs for 10 steps with 4 atoms\n",
)
