"""The `method` document, from the files that say how a run was made."""

from pathlib import Path

import pytest
from MDAnalysisTests import datafiles as md
from run_files import GROMACS

from molrec_bridge.formats.detection import stated_method
from molrec_bridge.formats.methods import merged_methods

pytestmark = [pytest.mark.usefixtures("here"), pytest.mark.filterwarnings("error::UserWarning")]


def method_of(name, text):
    Path(name).write_text(text)
    return stated_method(name)


def test_method_from_an_mdp_and_a_tpr():
    text = "integrator = md ; leap-frog\nDT=0.002\nnsteps = 500\ntcoupl = V-rescale\n"
    text += "ref_t = 300  310\npcoupl = no\nref-p = 1\n;rvdw = 9\n"
    method = merged_methods([None, method_of("md.MDP", text), stated_method(md.TPR2021)])
    assert method["engine"]["name"] == "GROMACS" and method["engine"]["version"].startswith("2021")
    assert method["parameters"] == {
        "integrator": "md",
        "timestep": "0.002 ps",
        "steps": 500,
        "thermostat": "V-rescale",
        "temperature": "300 310 K",
        "barostat": "no",
        "precision": "mixed",
    }
    minimization = method_of("em.mdp", "integrator = steep\ndt = 0.002\n")
    assert minimization["parameters"] == {"integrator": "steep"}


def test_groups_at_one_temperature_have_one():
    method = method_of("md.mdp", "tcoupl = v-rescale\nref-t = 300 300\n")
    assert method["parameters"]["temperature"] == "300 K"


def test_a_run_input_names_the_engine_of_its_trajectory(command):
    command("convert", GROMACS / "md.part0001.xtc", "run.mrec", "-t", GROMACS / "md.tpr")
    assert "GROMACS" in command("info", "run.mrec", "run.mrec")


def test_method_from_a_lammps_script():
    text = """units metal
variable dt equal 0.002
variable T index 300
pair_style pace # learned
timestep ${dt}
fix 1 all langevin 10 10 1 5
run 100
unfix 1
fix 2 all npt temp $T $T 0.1 &
    iso 0 10 1
run 100
unfix 2
"""
    method = method_of("in.melt", text)
    assert method["type"] == "ml" and method["engine"] == {"name": "LAMMPS"}
    assert method["parameters"] == {
        "units": "metal",
        "pair_style": "pace",
        "timestep": "0.002 ps",
        "integrator": "npt",
        "thermostat": "Nose-Hoover",
        "barostat": "Nose-Hoover",
        "pressure": "0 to 10 bar",
    }


def test_other_files_state_no_method():
    assert method_of("notes.txt", "units are a nuisance\n") is None
    assert stated_method(md.XTC) is None and stated_method(md.GRO) is None


def test_a_script_gives_its_cutoffs_and_other_baths():
    text = """units real
pair_style lj/cut/coul/long 10 12
fix 1 all temp/rescale 100 280 300 5 1
fix 2 all nph x 1 1 1000 z 5 5 1000
"""
    stated = method_of("in.run", text)["parameters"]
    found = [stated[key] for key in ("cutoff", "temperature", "pressure")]
    assert found == ["10 12 angstrom", "280 to 300 K", "1 atm, 5 atm"]


def test_the_stages_in_a_folder_give_only_what_they_agree_on():
    common = "integrator = md\ndt = 0.002\ntcoupl = V-rescale\nref-t = 300\n"
    stages = [
        method_of("em.mdp", "integrator = steep\nnsteps = 80\nrvdw = 0.9\n"),
        method_of("md.mdp", common + "nsteps = 900\npcoupl = C-rescale\nref-p = 1\n"),
        method_of("nvt.mdp", common.lower() + "nsteps = 100\npcoupl = no\n"),
    ]
    assert merged_methods([None, *stages])["parameters"] == {
        "integrator": "md",
        "timestep": "0.002 ps",
        "thermostat": "v-rescale",
        "temperature": "300 K",
    }
    assert merged_methods([stages[1], *stages]) == stages[1]


def test_method_from_an_amber_mdin():
    text = """Don't take dt=9 from the title
 &CNTRL
  restraintmask='@/C', ! cut=99, 1/2
  NSTLIM = 500, dt=2.D-3, cut=8.
  ntt=3, temp0=310.5, ntp=1, barostat=2, pres0=.5,
 &end
 &wt dt=7 /
"""
    method = method_of("prod.in", text)
    assert method["engine"] == {"name": "Amber"}
    assert method["parameters"] == {
        "cutoff": "8 angstrom",
        "timestep": "0.002 ps",
        "steps": 500,
        "thermostat": "Langevin dynamics",
        "temperature": "310.5 K",
        "barostat": "Monte-Carlo",
        "pressure": "0.5 bar",
    }
