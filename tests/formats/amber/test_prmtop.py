"""Amber topologies, against OpenMM's reader of them."""

import bz2
from pathlib import Path

import numpy as np
import pytest
from MDAnalysisTests import datafiles
from openmm import app
from potentials import context_of, energy, ethanol, record_energy

import molrec_bridge as mrec
from molrec_bridge.openmm import create_system

AMBER = Path(datafiles.PRM).parent


def plain_copy(name, folder):
    """FAD's one improper out of the plane is flattened."""
    content = (AMBER / name).read_bytes()
    content = bz2.decompress(content) if name.endswith(".bz2") else content
    (folder / "in.prmtop").write_bytes(content.replace(b"1.68500000E+02", b"0.00000000E+00"))
    return folder / "in.prmtop"


def scattered(count):
    """Atoms on a jittered lattice, so that none overlap."""
    points = np.array(list(np.ndindex(8, 8, 8)))[:count] * 2.5
    return points + np.random.default_rng(0).normal(0, 0.2, points.shape)


@pytest.mark.parametrize(
    ("name", "styles"),
    [
        pytest.param("ace_mbondi3.parm7", {"dihedral.periodic"}, marks=pytest.mark.slow),
        pytest.param("ache.prmtop", {"improper.periodic"}, marks=pytest.mark.slow),
        pytest.param(
            "chitosan.prmtop", {"dihedral.periodic"}, marks=pytest.mark.slow
        ),  # its 1-4 weights differ by dihedral
        ("parmed_fad.prmtop", {"angle.charmm", "improper.harmonic"}),
        ("ala.ff19SB.OPC.parm7.bz2", {"cmap.charmm", "virtual_site.average3", "constraint.fixed"}),
    ],
)
def test_in_and_out_with_the_energy_that_openmm_finds(tmp_path, name, styles):
    mrec.convert(plain_copy(name, tmp_path), tmp_path / "a.mrec")
    mrec.convert(tmp_path / "a.mrec", tmp_path / "out.prmtop")
    assert styles <= {style.key for style in mrec.open(tmp_path / "a.mrec").forcefield.styles}
    given, written = (
        app.AmberPrmtopFile(str(tmp_path / file)).createSystem()
        for file in ("in.prmtop", "out.prmtop")
    )
    context = context_of(given, scattered(given.getNumParticles()))
    context.applyConstraints(1e-9)
    positions = 10 * np.array(context.getState(getPositions=True).getPositions(asNumpy=True))
    expected = pytest.approx(energy(given, positions), rel=1e-7)
    assert record_energy(tmp_path / "a.mrec", positions, rigidWater=True) == expected
    assert energy(written, positions) == expected
    ours = create_system(tmp_path / "a.mrec")
    assert ours.getNumConstraints() == given.getNumConstraints()
    for site in filter(given.isVirtualSite, range(given.getNumParticles())):
        weight = given.getVirtualSite(site).getWeight(1)
        assert ours.getVirtualSite(site).getWeight(1) == pytest.approx(weight)


def test_chamber_has_charmms_unit_of_charge(tmp_path):
    mrec.convert(plain_copy("parmed_fad.prmtop", tmp_path), tmp_path / "a.mrec")
    record = mrec.open(tmp_path / "a.mrec")
    charges = record.system["atoms"]["charge"]
    assert charges == pytest.approx(charges.round(3), abs=1e-9)
    assert record.forcefield.style("pair.coul/cut").params["coulomb"] == 332.0716


@pytest.mark.parametrize(
    ("flag", "term"), [("LENNARD_JONES_CCOEF", "12-6-4"), ("HBOND_ACOEF", "10-12")]
)
def test_a_term_that_does_not_fit_leaves_the_atoms(tmp_path, flag, term):
    text = (AMBER / "ace_mbondi3.parm7").read_text()
    (tmp_path / "a.top").write_text(f"{text}%FLAG {flag}\n%FORMAT(5E16.8)\n  1.00000000E+00\n")
    with pytest.warns(mrec.LossWarning, match=term):
        mrec.convert(tmp_path / "a.top", tmp_path / "a.mrec")
    record = mrec.open(tmp_path / "a.mrec")
    assert (record.forcefield, record.system["bonds"].count) == (None, 5)


@pytest.mark.parametrize(("angle", "is_rigid"), [(106.26, True), (113.0, False)])
def test_water_is_flexible_if_its_idle_third_bond_does_not_fit_its_angle(tmp_path, angle, is_rigid):
    """The first is as chamber has CHARMM's water, and the second as LEaP has SPC/Fw."""
    _, top = ethanol(tmp_path)
    atoms = (tmp_path / "water.itp").read_text().partition("[ settles ]")[0]
    bonds = "[ bonds ]\n1 2 1 0.1 4e5\n1 3 1 0.1 4e5\n2 3 1 0.16 0\n"
    (tmp_path / "water.itp").write_text(f"{atoms}{bonds}[ angles ]\n2 1 3 1 {angle} 300\n")
    mrec.convert(top, tmp_path / "in.prmtop")
    mrec.convert(tmp_path / "in.prmtop", tmp_path / "a.mrec")
    assert ("constraints" in mrec.open(tmp_path / "a.mrec").system) == is_rigid
