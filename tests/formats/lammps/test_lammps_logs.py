"""LAMMPS logs, and what they tell the dumps beside them."""

from pathlib import Path

import pytest
from energy_files import LOG, log, opened, series_of, thermo

import molrec_bridge as mrec

pytestmark = [pytest.mark.usefixtures("here"), pytest.mark.filterwarnings("error::UserWarning")]

RUN = thermo("Step PotEng", "0 -1", "10 -2", "20 -3")
RESTART = log(thermo("Step PotEng", "10 -2", "30 -4"), setup="read_restart a.restart\n")


def test_runs_of_every_style_with_changing_columns_make_one_series():
    found = series_of("run.log", LOG)
    temperature = found["Temp"]
    assert temperature.values.tolist() == [300, 310, 321, 330, 340] and temperature.unit == "K"
    assert temperature.steps.tolist() == [0, 10, 20, 30, 40]
    assert temperature.times == pytest.approx([0, 0.02, 0.04, 0.05, 0.06])
    assert found["PotEng"].values.tolist() == [-5, -4, -3] and found["PotEng"].unit == "kcal/mol"
    assert found["Press"].steps.tolist() == [20, 30] and found["Press"].unit == "atm"
    assert found["c_m[4]"].values.tolist() == [0, 0.25] and found["c_m[4]"].unit is None
    minimization = found["PotEng (minimization)"]
    assert minimization.steps.tolist() == [0, 7] and minimization.times is None
    assert "Step" not in found


def test_the_method_is_that_of_the_last_run():
    Path("run.log").write_text(LOG)
    method = opened("run.log")[0].method
    assert method["engine"] == {"name": "LAMMPS", "version": "2 Aug 2023 - Update 1"}
    stated = method["parameters"]
    assert (stated["timestep"], stated["temperature"]) == ("1 fs", "300 to 400 K")


def test_runs_before_the_step_was_set_back_are_kept_apart():
    found = series_of("a.log", log(RUN, "reset_timestep 0\n", RUN.replace(" -", " -1")))
    assert found["PotEng (stage 1)"].values.tolist() == [-1, -2, -3]
    assert found["PotEng"].values.tolist() == [-11, -12, -13] and found["PotEng"].times[0] == 0


def test_a_scan_on_one_step_keeps_every_point():
    scan = [thermo("Step PotEng", f"0 {energy}", command="run 0") for energy in (3, 1, 2)]
    assert series_of("a.log", log(*scan))["PotEng"].values.tolist() == [3, 1, 2]


def test_other_numbers_inside_a_table_are_not_rows():
    table = thermo("Step PotEng", "0 -1", "10 -2", "1 0.97", "12.5 3", "15 1 2", "20 -3")
    assert series_of("a.log", log(table))["PotEng"].values.tolist() == [-1, -2, -3]


@pytest.mark.parametrize(
    ("end", "name", "steps"),
    [("20 320 -", "Temp", [0, 10]), ("Temp = 330 Pr", "Press", [20]), ("[40, 34", "c_m[4]", [30])],
)
def test_a_cut_end_keeps_the_whole_rows(end, name, steps):
    with pytest.warns(mrec.LossWarning, match=f"cut short; its series end at step {steps[-1]}"):
        found = series_of("a.log", LOG[: LOG.index(end) + len(end)])
    assert found[name].steps.tolist() == steps


def test_a_whole_log_needs_no_final_line_end():
    assert len(series_of("a.log", LOG.rstrip())["Temp"].values) == 5


def test_a_failed_run_is_named():
    text = log(RUN[: RUN.index("Loop")], "ERROR: Lost atoms: original 4 current 3\n")
    with pytest.warns(mrec.LossWarning, match="failed after step 20 .ERROR: Lost atoms"):
        series_of("a.log", text)


def test_values_per_atom_say_so_and_never_mix_with_totals():
    later = thermo("Step Energy", "20 -0.75", "30 -1")
    setup = "thermo_style custom step pe\nthermo_modify norm yes colname pe Energy\n"
    assert series_of("a.log", log(setup, later))["Energy"].unit == "kcal/mol/atom"
    found = series_of(
        "a.log", log(RUN, "thermo_modify norm yes\n", later.replace("Energy", "PotEng"))
    )
    assert found["PotEng"].values.tolist() == [-1, -2, -3]
    assert found["PotEng (per atom)"].values.tolist() == [-0.75, -1]


def test_lammps_defaults_to_reduced_units_per_atom():
    energy = series_of("a.log", log(RUN, setup="create_box 1 box\n"))["PotEng"]
    assert energy.unit == "lj/atom" and energy.times == pytest.approx([0, 0.05, 0.1])


def test_a_restart_takes_its_units_and_clock_from_the_log_before_it():
    Path("a.log").write_text(log(RUN))
    with pytest.warns(mrec.LossWarning, match="--lammps-units"):
        alone = series_of("b.log", RESTART)["PotEng"]
    assert alone.unit is None and alone.times is None and alone.steps.tolist() == [10, 30]
    energy = opened("b.log", "a.log")[0].observables()["PotEng"]
    assert energy.unit == "kcal/mol" and energy.times == pytest.approx([0.02, 0.06])


def test_a_restart_alone_announces_the_time_that_it_assumes():
    text = RESTART.replace("run 20", "timestep 0.5\nrun 20")
    with pytest.warns(mrec.AssumptionWarning, match="step 10 of an earlier run"):
        times = series_of("b.log", text, lammps_units="metal")["PotEng"].times
    assert times.tolist() == [5, 15]


@pytest.mark.parametrize(
    ("text", "style", "message"),
    [
        (log(), None, "no thermo table"),
        (log(RUN), "metal", "its units are real, but --lammps-units says metal"),
        (log(RUN, "clear\nunits si\n", RUN), None, "real and si units"),
    ],
)
def test_refusals(text, style, message):
    with pytest.raises(mrec.InputError, match=message):
        series_of("log.lammps", text, lammps_units=style)


def dump_beside(text, name="a.dump", steps=(0, 20)):
    Path("a.log").write_text(text)
    snapshot = "ITEM: TIMESTEP\n{}\nITEM: NUMBER OF ATOMS\n1\nITEM: BOX BOUNDS pp pp pp\n"
    snapshot += "0 9\n0 9\n0 9\nITEM: ATOMS id type x y z vx vy vz\n1 1 1 1 1 0.002 0 0\n"
    Path(name).write_text("".join(map(snapshot.format, steps)))
    return [parts.state for parts in opened("a.log", name)[1].read(slice(None))]


def test_a_dump_gets_its_units_and_times_from_the_log():
    frames = dump_beside(
        LOG.replace("fix 1", "dump 1 all atom 10 a.dump\nfix 1"), steps=(0, 20, 40)
    )
    assert [frame.time for frame in frames] == pytest.approx([0, 0.04, 0.06])
    assert frames[0]["atoms"]["vx"] == pytest.approx(2)
    with pytest.warns(mrec.AssumptionWarning, match="steps outside its log"):
        assert dump_beside(log(RUN), steps=[50])[0].time == pytest.approx(0.1)


def test_a_dump_follows_the_runs_that_wrote_it():
    first, second = "dump 1 all atom 5 a.dump\n", "undump 1\ndump 2 all atom 5 out/b.*.dump\n"
    text = log(first, RUN, "reset_timestep 0\ntimestep 4\n", second, RUN)
    assert dump_beside(text)[1].time == pytest.approx(0.04)
    assert dump_beside(text, "b.0.dump")[1].time == pytest.approx(0.08)
    with pytest.warns(mrec.AssumptionWarning, match="same steps at different times"):
        assert dump_beside(text, "renamed.dump")[1].time is None


def test_a_timestep_is_neither_missed_nor_made_up():
    commented = log("timestep 4 # was ${dt}\n", RUN)
    assert series_of("a.log", commented)["PotEng"].times[-1] == pytest.approx(0.08)
    assert series_of("a.log", log("echo none\n", RUN))["PotEng"].times is None


def test_a_variable_timestep_gives_no_times():
    with pytest.warns(mrec.AssumptionWarning, match="one timestep"):
        assert dump_beside(log("fix 2 all dt/reset 1 NULL NULL 0.1\n", RUN))[1].time is None
    assert opened("a.log")[0].observables()["PotEng"].times is None


@pytest.mark.parametrize(
    "commands",
    [
        'timestep "4"\n',
        'timestep 4\nprint "timestep 7"\ntimestep 7\n',
        "timestep 4\nprint 'timestep $a # fs'\ntimestep 7 # fs\n",
        'timestep 4\nprint """\nunits metal\n"""\n\nunits metal\n\n',
        'print "timestep 4" screen no\ntimestep 4\n',
        'print "$a"\n\ntimestep 4\n',
    ],
)
def test_printed_text_is_no_command_and_a_quoted_value_is_a_value(commands):
    series = series_of("a.log", log(commands, RUN))["PotEng"]
    assert series.times[-1] == pytest.approx(0.08) and series.unit == "kcal/mol"


@pytest.mark.parametrize("echo", ['fix p all print 5 "$s $(v_a*(1+2))"\n', ""])
def test_the_lines_of_fix_print_are_not_rows(echo):
    table = thermo("Step PotEng", "     0 -1 ", "5 7", "10 8", "    10 -2 ")
    assert series_of("a.log", log(echo, table))["PotEng"].values.tolist() == [-1, -2]


def test_the_timestep_that_dt_reset_leaves_is_not_known():
    varied = thermo("Step Time Temp", "0 0 1", "10 3 1", "20 4 1")
    start = "fix 2 all dt/reset 1 NULL NULL 0.1\n", varied, "unfix 2\n"
    after = thermo("Step PotEng", "20 -1", "30 -2")
    assert series_of("a.log", log(*start, after))["PotEng"].times is None
    times = series_of("a.log", log(*start, "timestep 2\n", after))["PotEng"].times
    assert times == pytest.approx([0.004, 0.024])
