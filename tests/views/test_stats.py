"""`mrec stats`, against NumPy on the `Atoms`."""

import json
from collections import Counter

import ase.io
import numpy as np
import pytest
from ase import Atoms
from ase.calculators.singlepoint import SinglePointCalculator
from training_sets import plain_set, varied_set

import molrec_bridge as mrec
from molrec_bridge.ase import Trajectory, decoder
from molrec_bridge.ase.sets import chain
from molrec_bridge.views import measures as compositions


@pytest.fixture
def stats(command):
    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    def run(images, *flags):
        if not isinstance(images, str):
            ase.io.write("set.mrec", images)
        path = images if isinstance(images, str) else "set.mrec"
        assert command("stats", path, *flags).startswith(path)
        return json.loads(command("stats", path, "--json", *flags), parse_constant=refuse)

    return run


def labelled(formula, energy):
    atoms = Atoms(formula)
    atoms.calc = SinglePointCalculator(atoms, energy=energy)
    return atoms


def results_of(atoms):
    return atoms.calc.results if atoms.calc else {}


def spread(values):
    return pytest.approx(
        {"min": min(values), "mean": np.mean(values), "max": max(values), "std": np.std(values)}
    )


def assert_describes(found, images, numbers):
    chosen = [images[number] for number in numbers]
    assert (found["frames"], found["atoms"]) == (len(chosen), sum(map(len, chosen)))
    assert found["natoms"] == spread([len(atoms) for atoms in chosen])
    assert found["formulas"] == Counter(atoms.get_chemical_formula() for atoms in chosen)
    symbols = sorted({symbol for atoms in chosen for symbol in atoms.symbols})
    counts = np.array([[atoms.symbols.count(symbol) for symbol in symbols] for atoms in chosen])
    assert found["elements"] == {
        symbol: {"frames": np.count_nonzero(column), "atoms": column.sum()}
        for symbol, column in zip(symbols, counts.T, strict=True)
    }
    names = Counter(name for a in chosen for name in (*a.info, *a.arrays, *results_of(a)))
    others = {"numbers", "positions", "masses", "initial_charges"}
    assert found["labels"] == {name: n for name, n in names.items() if name not in others}

    energies = np.array([results_of(atoms).get("energy", np.nan) for atoms in chosen])
    counts, energies = counts[np.isfinite(energies)], energies[np.isfinite(energies)]
    assert found["energy_per_atom"] == spread(energies / counts.sum(axis=1))
    references = np.linalg.lstsq(counts, energies, rcond=None)[0]
    residuals = (energies - counts @ references) / counts.sum(axis=1)
    fit = found["reference_energies"]
    assert fit["energies"] == pytest.approx(dict(zip(symbols, references, strict=True)))
    assert fit["residual_rms"] == pytest.approx(np.sqrt(np.mean(residuals**2)))

    forces = {n: results_of(images[n]).get("forces", np.nan) for n in numbers}
    forces = {n: values for n, values in forces.items() if np.isfinite(values).all()}
    largest = {n: np.linalg.norm(values, axis=1).max() for n, values in forces.items()}
    rms = np.sqrt(np.mean(np.concatenate(list(forces.values())) ** 2))
    assert found["forces"] == pytest.approx(
        {"rms": rms, "max": max(largest.values()), "max_frame": max(largest, key=largest.get)}
    )


def test_the_figures_are_those_of_the_atoms(stats, monkeypatch):
    monkeypatch.setattr(chain, "_ATOMS_PER_SCAN", 100)
    monkeypatch.setattr(compositions, "_FRAMES_PER_STEP", 7)
    images = varied_set(70) + plain_set(20, seed=1)
    images[71].calc.results["energy"] = np.inf
    images[72].calc.results["forces"][0, 1] = images[73].calc.results["forces"][-1, 2] = np.nan
    images[3].info["weight"] = np.nan
    found = stats(images, "--by", "config_type")
    assert_describes(found, images, range(90))
    assert found["not_finite"] == {"energy": 1, "forces": 2, "weight": 1}
    assert [group["value"] for group in found["groups"]] == ["bulk", "dimer", "slab", None]
    for group in found["groups"]:
        kinds = [atoms.info.get("config_type") for atoms in images]
        assert_describes(group, images, [n for n in range(90) if kinds[n] == group["value"]])


def test_repeats_are_what_unique_drops_and_no_atoms_are_built(stats, command, monkeypatch):
    images = plain_set(5)
    other_cell = images[0].copy()
    other_cell.cell *= 2
    ase.io.write("set.mrec", [*images, images[0].copy(), images[3], images[0], other_cell])
    command("convert", "set.mrec", "unique.mrec", "--unique")
    assert len(Trajectory("unique.mrec")) == 6
    monkeypatch.setattr(decoder, "new_atoms", None)
    assert stats("set.mrec")["repeats"] == 3


def test_references_that_the_compositions_leave_open_are_not_given(stats, command):
    images = [labelled("H2O", -14.0), labelled("H4O2", -28.0), labelled("H2OCu2", -21.0)]
    fit = stats([*images, Atoms("Au")])["reference_energies"]
    assert fit["energies"] == {"H": None, "O": None, "Cu": pytest.approx(-3.5)}
    assert fit["determined"] is False
    assert "the compositions do not determine H O" in command("stats", "set.mrec")


def test_references_of_large_and_nearly_alike_cells_keep_their_digits(stats):
    gold, copper = -518320.123456, -44630.654321
    images = [labelled(f"Au{n}Cu{n + 1}", n * gold + (n + 1) * copper) for n in (500, 501, 502)]
    fit = stats(images)["reference_energies"]
    assert fit["energies"] == pytest.approx({"Au": gold, "Cu": copper}, abs=1e-3)


def test_any_record_with_atoms(stats, command):
    one = stats(labelled("Cu2", -7.0))
    assert (one["frames"], one["energy_per_atom"]["mean"], one["forces"]) == (1, -3.5, None)
    assert stats([labelled("", 0.0), labelled("H", 1.0)])["natoms"]["min"] == 0
    with Trajectory("set.mrec", "r+") as frames:
        del frames[:]
    assert stats("set.mrec", "--by", "formula")["frames"] == 0

    command("convert", "solvated.xtc", "run.mrec", "-t", "solvated.pdb")
    with Trajectory("run.mrec", "r+") as frames:
        frames.set("energy", [79.0] * 10)
    run = stats("run.mrec", "--by", "formula")
    assert (run["frames"], run["groups"][0]["value"]) == (10, "H52NaO26")
    assert run["energy_per_atom"]["mean"] == pytest.approx(1)
    assert run["labels"] == {"energy": 10, "forces": 0, "dt": 10, "step": 10, "time": 10}


def test_groups_of_any_value(stats, command):
    images = plain_set(5)
    for atoms, value in zip(images, [10, "\x1b[2J", 9.5, np.nan, np.nan], strict=True):
        atoms.info["kind"] = value
    groups = stats(images, "--by", "kind")["groups"]
    assert [(g["value"], g["frames"]) for g in groups] == [
        (9.5, 1),
        (10, 1),
        ("\x1b[2J", 1),
        ("nan", 2),
    ]
    assert "\\x1b[2J" in command("stats", "set.mrec", "--by", "kind")
    assert "did you mean 'kind'" in command.fails("stats", "set.mrec", "--by", "kinds")
    assert "a value of each atom" in command.fails("stats", "set.mrec", "--by", "forces")


def test_a_record_of_metrics_alone(stats, here):
    with mrec.open("fit.mrec", "w") as record:
        for step, loss in enumerate([3.0, 2.0, 1.0]):
            record.metrics.log("train/loss", loss, step=step)
    loss = stats("fit.mrec")["observables"]["train/loss"]
    assert (loss["mean"], loss["drift"]) == pytest.approx((2, -2))


def test_the_keys_of_a_run_count_as_series(stats):
    units = {"length": "nm", "time": "ps", "energy": "kJ/mol", "temperature": "K"}
    with mrec.open("run.mrec", "w", units=units) as record:
        for number, meta in enumerate([{"pe": -1.0}, {"pe": -2.0, "temp": 300.0}, {"pe": -6.0}]):
            atoms = {"element": ["H"], "x": [0.0], "y": [0.0], "z": [0.0]}
            record.trajectory.append(mrec.Frame({"atoms": atoms}, meta=meta, time=number / 2))
    figures = stats("run.mrec")["observables"]
    assert (figures["pe"]["mean"], figures["pe"]["unit"]) == (-3, "kJ/mol")
    assert (figures["temp"]["mean"], figures["temp"]["samples"]) == (300, 1)
