"""Force fields in and out, judged by GROMACS, sander and LAMMPS."""

import engine_energies as engines
import numpy as np
import openmm
import pytest
from engine_energies import run, write_rst7
from openmm import app, unit
from potentials import (
    charmm_ethanol,
    context_of,
    energy,
    ethanol_record,
    positions_in,
    simulation_of,
)

import molrec_bridge as mrec
from molrec_bridge.openmm import Reporter, create_system

pytestmark = [
    pytest.mark.engines,
    pytest.mark.filterwarnings("ignore:.*does not hold", "ignore:a prmtop holds constraints"),
]
GMX = ("gmx", "-quiet", "-nobackup")
PEPTIDE = "{NALA PHE GLY ASN PHE CALA}"
FORMATE = """@<TRIPOS>MOLECULE
MOL
4 3
SMALL
USER_CHARGES

@<TRIPOS>ATOM
1 C   0.0  0.0 0.2 c  1 MOL  0.8
2 O1 -0.6  1.1 0.0 o  1 MOL -0.8
3 O2 -0.6 -1.1 0.0 o  1 MOL -0.8
4 H   1.1  0.0 0.0 h5 1 MOL -0.2
@<TRIPOS>BOND
1 1 2 2
2 1 3 1
3 1 4 1
"""
_TERMS = {"Bond": "bond", "Angle": "angle", "CMAP": "cmap", "Torsion": "torsion"}


def leap(folder, *commands):
    saving = ("saveamberparm unit in.prmtop in.rst7", "savepdb unit in.pdb", "quit")
    (folder / "leap.in").write_text("\n".join([*commands, *saving]))
    run("tleap", "-f", "leap.in", folder=folder)


def relaxed(path, **keywords):
    """Positions without clashes, with rigid water and virtual sites exactly in shape."""
    context = context_of(create_system(path, **keywords), positions_in(path))
    openmm.LocalEnergyMinimizer.minimize(context, maxIterations=60)
    context.applyConstraints(1e-10)
    positions = context.getState(getPositions=True).getPositions(asNumpy=True)
    return positions.value_in_unit(unit.angstrom).round(7)


def ours(path, positions):
    """By term, with the record's own Coulomb constant."""
    system, terms = create_system(path), dict.fromkeys(_TERMS.values(), 0.0)
    for group, force in enumerate(system.getForces()):
        force.setForceGroup(group)
    context = context_of(system, positions)
    for group, force in enumerate(system.getForces()):
        term = next((term for word, term in _TERMS.items() if word in force.getName()), "nonbonded")
        state = context.getState(getEnergy=True, groups={group})
        value = state.getPotentialEnergy().value_in_unit(unit.kilojoule_per_mole)
        terms[term] = terms.get(term, 0) + value
    return terms


def assert_agree(found, expected, tolerance=0.005, nonbonded=0.05):
    """OpenMM counts Urey-Bradley terms as bonds. Coulomb constants differ by 3.5e-5."""
    first, second = (
        [terms["bond"] + terms["angle"], terms["torsion"], terms["cmap"]]
        for terms in (found, expected)
    )
    assert first == pytest.approx(second, abs=tolerance)
    assert found["nonbonded"] == pytest.approx(expected["nonbonded"], abs=nonbonded)


def assert_exports_agree(path, positions, expected, suffixes=("top", "prmtop", "data")):
    folder = path.parent
    write_rst7(folder / "at.rst7", positions)
    for suffix in suffixes:
        output = folder / f"out.{suffix}"
        mrec.convert(folder / "at.rst7", output, topology=path)
        if suffix == "data":
            found = engines.lammps(folder / "out.in")
        else:
            found = (engines.gromacs if suffix == "top" else engines.sander)(output, positions)
        assert_agree(found, expected, tolerance=0.02)


def assert_reported_run_agrees(simulation, system, path):
    with Reporter(path, 5) as reporter:
        simulation.reporters.append(reporter)
        simulation.step(5)
    expected = ours(path, positions_in(path))
    assert sum(expected.values()) == pytest.approx(energy(system, positions_in(path)), abs=1e-5)
    assert_exports_agree(path, positions_in(path), expected)


@pytest.mark.parametrize(
    ("protein", "water", "box"),
    [
        ("ff14SB", "tip3p", "TIP3PBOX"),
        ("ff19SB", "opc", "OPCBOX"),
        ("ff14SB", "tip4pew", "TIP4PEWBOX"),
    ],
)
def test_a_prmtop_has_the_energies_that_sander_gives(tmp_path, protein, water, box):
    sources = f"source leaprc.protein.{protein}", f"source leaprc.water.{water}"
    leap(tmp_path, *sources, "unit = sequence {ACE ALA NME}", f"solvateshell unit {box} 4.0")
    path = tmp_path / "a.mrec"
    mrec.convert(tmp_path / "in.rst7", path, topology=tmp_path / "in.prmtop")
    assert mrec.open(path).frame["constraints"].count > 3
    positions = relaxed(path)
    expected = engines.sander(tmp_path / "in.prmtop", positions)
    assert_agree(ours(path, positions), expected)
    assert_exports_agree(
        path, positions, expected, ("top", "prmtop", "data")[: 2 + (water == "tip3p")]
    )


def test_gaff(tmp_path):
    (tmp_path / "m.mol2").write_text(FORMATE)
    leap(tmp_path, "source leaprc.gaff", "unit = loadmol2 m.mol2")
    path = tmp_path / "a.mrec"
    mrec.convert(tmp_path / "in.rst7", path, topology=tmp_path / "in.prmtop")
    expected = engines.sander(tmp_path / "in.prmtop", positions_in(path))
    assert expected["torsion"] > 0.01
    assert_agree(ours(path, positions_in(path)), expected)
    assert_exports_agree(path, positions_in(path), expected)


@pytest.mark.parametrize(
    ("forcefield", "water", "suffixes"),
    [
        ("amber14sb", "tip3p", ("top", "prmtop", "data")),
        ("amber19sb", "opc", ("top", "prmtop")),
        ("charmm27", "tip3p", ("top", "prmtop", "data")),
        ("oplsaa", "tip4p", ("top", "prmtop")),
        ("oplsaa", "tip5p", ("top",)),
    ],
)
def test_a_top_has_the_energies_that_gromacs_gives(tmp_path, forcefield, water, suffixes):
    """The force field's files are found through the `gmx` on the PATH."""
    leap(tmp_path, "source leaprc.protein.ff14SB", f"unit = sequence {PEPTIDE}")
    solvent = {"tip3p": "spc216", "opc": "tip4p"}.get(water, water)
    for command in (
        f"pdb2gmx -f in.pdb -ff {forcefield} -water {water} -ignh -p in.top -o dry.gro",
        "editconf -f dry.gro -o boxed.gro -box 4",
        f"solvate -cp boxed.gro -cs {solvent} -shell 0.35 -maxsol 3 -p in.top -o in.gro",
    ):
        run(*GMX, *command.split(), folder=tmp_path)
    path = tmp_path / "a.mrec"
    mrec.convert(tmp_path / "in.gro", path, topology=tmp_path / "in.top")
    assert mrec.open(path).forcefield.name == forcefield
    positions = relaxed(path)
    # Out of their planes, so that the order of an improper's atoms matters.
    positions[:70] += np.random.default_rng(0).normal(0, 0.03, (70, 3))
    expected = engines.gromacs(tmp_path / "in.top", positions)
    assert_agree(ours(path, positions), expected, nonbonded=0.005)
    assert_exports_agree(path, positions, expected, suffixes)


@pytest.mark.parametrize("files", [("charmm36.xml", "charmm36/water.xml"), ("amber19-all.xml",)])
def test_openmms_force_fields_run_in_the_other_engines(tmp_path, files):
    leap(tmp_path, "source leaprc.protein.ff14SB", "unit = sequence {NALA ASN CALA}")
    pdb, path = app.PDBFile(str(tmp_path / "in.pdb")), tmp_path / "a.mrec"
    system = app.ForceField(*files).createSystem(pdb.topology)
    start = np.array(pdb.positions.value_in_unit(unit.angstrom)) + 20
    simulation = simulation_of(pdb.topology, system, start)
    simulation.minimizeEnergy(maxIterations=30)
    assert_reported_run_agrees(simulation, system, path)


@pytest.mark.parametrize("units", ["real", "metal"])
def test_a_script_has_the_energies_that_lammps_gives(tmp_path, units):
    """The script changes styles and coefficients after it has read the data file."""
    mrec.convert(ethanol_record(tmp_path), tmp_path / "in.data", lammps_units=units)
    changes = """
        pair_modify mix sixthpower
        pair_coeff 1 3 0.02 2.9
        special_bonds lj 0 0 0.3 coul 0 0 0.6
        dihedral_style hybrid opls harmonic multi/harmonic
        dihedral_coeff * opls 0.1 0.2 0.3 0.4
        dihedral_coeff 2 harmonic 0.3 -1 2
        dihedral_coeff 3 multi/harmonic 0.1 0.2 0.3 0.4 0.5
    """
    (tmp_path / "in.in").write_text((tmp_path / "in.in").read_text() + changes)
    expected = engines.lammps(tmp_path / "in.in", {"real": 4.184, "metal": 96.485332}[units])
    for commands in ("in.in", "point.log"):
        path = tmp_path / f"{commands}.mrec"
        mrec.convert([tmp_path / "in.data", tmp_path / commands], path)
        assert_agree(ours(path, positions_in(path)), expected)
    assert_exports_agree(tmp_path / "in.in.mrec", positions_in(path), expected, ("prmtop", "data"))


def test_a_solvated_peptide_with_pme(tmp_path):
    """From a prmtop, in OpenMM and GROMACS, and out to a prmtop again."""
    sources = "source leaprc.protein.ff14SB", "source leaprc.water.tip3p"
    leap(tmp_path, *sources, "unit = sequence {ACE ALA NME}", "solvatebox unit TIP3PBOX 8 iso")
    path = tmp_path / "a.mrec"
    mrec.convert(tmp_path / "in.rst7", path, topology=tmp_path / "in.prmtop")
    keywords = {"nonbondedMethod": app.PME, "nonbondedCutoff": 0.9, "ewaldErrorTolerance": 1e-6}
    system = create_system(path, useDispersionCorrection=False, **keywords)
    context = context_of(system, positions_in(path))
    context.applyConstraints(1e-10)
    positions = 10 * np.array(context.getState(getPositions=True).getPositions(asNumpy=True))
    lengths, total = np.diag(mrec.open(path).frame.box.vectors), energy(system, positions)
    theirs = app.AmberPrmtopFile(str(tmp_path / "in.prmtop")).createSystem(**keywords)
    theirs.setDefaultPeriodicBoxVectors(*np.diag(lengths) / 10)
    assert energy(create_system(path, **keywords), positions) == pytest.approx(
        energy(theirs, positions), abs=0.005
    )
    by_sander = engines.sander(tmp_path / "in.prmtop", positions, lengths)
    assert total == pytest.approx(by_sander["total"], rel=1e-4)
    for suffix in ("prmtop", "top"):
        mrec.convert(path, tmp_path / f"out.{suffix}")
    assert engines.sander(tmp_path / "out.prmtop", positions, lengths) == pytest.approx(by_sander)
    by_gromacs = engines.gromacs(tmp_path / "out.top", positions, lengths, engines.PME_MDP)
    assert by_gromacs["total"] == pytest.approx(total, rel=1e-4)


def test_a_system_from_charmms_files_runs_in_the_other_engines(tmp_path):
    topology, system, start = charmm_ethanol(tmp_path)
    simulation, path = simulation_of(topology, system, start), tmp_path / "a.mrec"
    simulation.integrator.setConstraintTolerance(1e-10)
    assert_reported_run_agrees(simulation, system, path)


@pytest.mark.parametrize("has_tail", [False, True])
def test_lammps_has_the_pme_energy_at_the_same_cutoff_and_tail(tmp_path, has_tail):
    field, water = app.ForceField("tip3p.xml"), app.Modeller(app.Topology(), [])
    water.addSolvent(field, boxSize=openmm.Vec3(1.6, 1.6, 1.6))
    keywords = {"ewaldErrorTolerance": 1e-6, "useDispersionCorrection": has_tail}
    system = field.createSystem(water.topology, app.PME, 0.75, **keywords)
    start = np.array(water.positions.value_in_unit(unit.angstrom))
    simulation, path = simulation_of(water.topology, system, start), tmp_path / "a.mrec"
    with Reporter(path, 1) as reporter:
        simulation.reporters.append(reporter)
        simulation.step(1)
    mrec.convert(path, tmp_path / "out.data")
    expected = energy(system, positions_in(path))
    assert engines.lammps(tmp_path / "out.in")["total"] == pytest.approx(expected, abs=0.3)
