"""The DCD and H5MD files that LAMMPS writes, against its text dump of the same run."""

import subprocess
from pathlib import Path

import pytest
from engine_outputs import close, converted, rows

pytestmark = pytest.mark.engines

TILTED = "prism 0 2 0 2 0 2 0.5 0.2 -0.1"
SCRIPT = """
units {style}
lattice fcc 4
region cell {region}
create_box 1 cell
create_atoms 1 box
mass 1 27
pair_style zero 1
pair_coeff * *
velocity all create 3 1
fix 1 all nve
reset_timestep 130
dump text all custom 50 a.dump id type x y z vx vy vz
dump_modify text sort id time yes format float %.12g
{dump}
run 200
"""


def both(command, style, region, dump, name):
    Path("in.lmp").write_text(SCRIPT.format(style=style, region=region, dump=dump))
    subprocess.run(["lmp", "-in", "in.lmp", "-screen", "none", "-log", "none"], check=True)
    results = [converted(command, path, "--lammps-units", style) for path in (name, "a.dump")]
    assert results[0].method["engine"]["name"].upper() == "LAMMPS"
    assert [frame.step for frame in results[0].frames] == [150, 200, 250, 300]
    return zip(*(result.frames for result in results), strict=True)


@pytest.mark.parametrize("style", ["real", "metal", "nano", "electron", "lj"])
def test_a_dcd_agrees_with_the_dump(command, style):
    for got, given in both(command, style, TILTED, "dump 2 all dcd 50 a.dcd", "a.dcd"):
        assert close(rows(got), rows(given), 1e-4) and close(got.box.vectors, given.box.vectors)
        assert got.time == pytest.approx(given.time, rel=1e-9)


@pytest.mark.parametrize("style", ["real", "metal"])
def test_an_h5md_file_agrees_with_the_dump(command, style):
    dump = "dump 2 all h5md 50 a.h5 position image velocity species"
    for got, given in both(command, style, "block -1 1 0 2 0 2", dump, "a.h5"):
        assert close(rows(got), rows(given)) and close(rows(got, "v"), rows(given, "v"))
        assert close(got.box.vectors, given.box.vectors) and set(got["atoms"]["type"]) == {"1"}
        assert got.time == pytest.approx(given.time)
