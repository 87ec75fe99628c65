"""The section as users see it, and what conversions do with it."""

import json
import shutil

import numpy as np
import pytest
import zarr
from click.testing import CliRunner
from potentials import ethanol, ethanol_record, positions_in, record_energy

import molrec_bridge as mrec
from molrec_bridge.cli import main
from molrec_bridge.formats.mrec import RecordSource
from molrec_bridge.mdanalysis import universe


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    return ethanol_record(tmp_path_factory.mktemp("sample"))


@pytest.fixture
def path(sample, tmp_path):
    return shutil.copytree(sample, tmp_path / "a.mrec")


def test_plain_zarr_finds_lammps_forms_in_real_units(sample):
    root = zarr.open_group(sample, mode="r")
    document, table = root["forcefield"].attrs, root["forcefield/bond.harmonic"]
    assert document["units"] == {"preset": "real", "angle": "degree"}
    assert document["special_bonds"] == {"lj": [0, 0, 0.5], "coul": [0, 0, 0.8]}
    assert "_meta_types" not in document
    row = table["name"][:].tolist().index(root["frame/bonds/type"][3])
    assert (table["itom"][row], table["jtom"][row]) == ("CT", "CT")
    assert table["k"][row] == pytest.approx(250000 / 2 / 4.184 / 100)
    assert table["r0"][row] == pytest.approx(1.53)
    assert np.bincount(root["frame/pairs/n_bonds"][:].astype(int)).tolist() == [0, 12, 15, 12]
    assert "pair.lj%2Fcut" in root["forcefield"]


def test_a_change_is_saved(path):
    before = record_energy(path)
    raised = 4.184 * np.sum(1 + np.cos(3 * universe(path).dihedrals.values()))
    with mrec.open(path, "a") as record:
        forcefield = record.forcefield
        assert (forcefield.name, forcefield.units["energy"]) == ("GROMACS", "kcal/mol")
        forcefield.style("dihedral.periodic").table["k1"] += 1
    assert mrec.open(path).forcefield == forcefield
    with mrec.open(path, "a") as record:
        record.forcefield = mrec.open(path).forcefield.copy()
    assert record_energy(path) == pytest.approx(before + raised, abs=1e-4)


def test_one_made_by_hand_has_its_energy(tmp_path):
    bonds = mrec.Block({"name": ["b"], "itom": [""], "jtom": [""], "k": [100.0], "r0": [0.1]})
    atoms = {"type": ["A", "A"], "mass": [1, 1], "x": [0, 3], "y": [0, 0], "z": [0, 0]}
    with mrec.open(tmp_path / "a.mrec", "w", units="real") as record:
        record.frame = mrec.Frame(
            {"atoms": atoms, "bonds": {"atomi": [0], "atomj": [1], "type": ["b"]}}
        )
        record.forcefield = mrec.ForceField(
            "spring",
            [mrec.Style("bond", "harmonic", bonds)],
            units="openmm",
            special_bonds={"lj": [0, 0, 0], "coul": [0, 0, 0]},
        )
    assert mrec.validate(tmp_path / "a.mrec").ok
    assert record_energy(tmp_path / "a.mrec") == pytest.approx(100 * 0.2**2)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"units": "mine"}, "unknown preset"),
        ({"units": {"preset": "real", "length": "nm"}}, "length in nm, against its preset"),
        ({"units": {"length": "eV"}}, "'eV' as its unit of length"),
        ({"special_bonds": {"lj": [0, 0]}}, "three weights"),
    ],
)
def test_a_broken_one_is_refused(keywords, message):
    with pytest.raises(mrec.InputError, match=message):
        mrec.ForceField("mine", [], **keywords)


def test_validate_finds_missing_units_and_tables(path):
    assert mrec.validate(path) == mrec.Report([], [])
    del zarr.open_group(path / "forcefield").attrs["units"]
    shutil.rmtree(path / "forcefield/bond.harmonic")
    errors = " ".join(mrec.validate(path).errors)
    assert "states no units" in errors
    assert "no table bond.harmonic" in errors


def test_validate_reports_a_type_that_names_no_row(path):
    with mrec.open(path, "a") as record:
        frame = record.frame
        frame["angles"]["type"][0] = "nowhere"
        record.frame = frame
    [departure] = mrec.validate(path).departures
    assert "angles/type names no row of the force field: 'nowhere'" in departure
    with pytest.raises(mrec.InputError, match="no angle 'nowhere'"):
        record_energy(path)


def test_info_lists_the_styles(sample):
    summary = json.loads(CliRunner().invoke(main, ["info", "--json", str(sample)]).output)
    assert summary["sections"]["forcefield"]["pair.lj/cut"] == {"rows": 6, "mixing": "arithmetic"}


def test_an_unknown_style_is_kept_and_refused_by_name(path, tmp_path):
    with mrec.open(path, "a") as record:
        styles = [*record.forcefield.styles, mrec.Style("pair", "buck", expression="a*exp(-r)")]
        record.forcefield = mrec.ForceField("more", styles)
    assert mrec.open(path).forcefield.style("pair.buck").expression == "a*exp(-r)"
    for output in ("out.top", "out.prmtop", "out.data"):
        with pytest.raises(mrec.InputError, match=r"has the style pair\.buck, which no"):
            mrec.convert(path, tmp_path / output)
    assert [child.name for child in tmp_path.iterdir()] == ["a.mrec"]


@pytest.mark.slow
def test_whole_molecules_keep_it(sample, tmp_path):
    mrec.convert(sample, tmp_path / "dry.mrec", select="resname EOH")
    alone = ethanol_record(tmp_path, select="resname EOH")
    _, top = ethanol(tmp_path, "SOL 2", "SOL 0")
    mrec.convert(top, tmp_path / "top.mrec")
    expected = record_energy(tmp_path / "top.mrec", positions_in(alone))
    assert record_energy(tmp_path / "dry.mrec") == record_energy(alone) == expected


def test_one_of_several_systems_keeps_it_unless_atoms_are_selected(sample, tmp_path):
    water, alcohol, both = (tmp_path / f"{name}.mrec" for name in ("water", "alcohol", "both"))
    mrec.convert(sample, water, select="resname SOL")
    mrec.convert(sample, alcohol, select="resname EOH")
    mrec.convert([water, alcohol], both)
    mrec.convert(both, tmp_path / "whole.mrec", frames=1)
    assert mrec.open(tmp_path / "whole.mrec").forcefield == mrec.open(sample).forcefield
    with pytest.warns(mrec.LossWarning, match="force field .* is not kept"):
        mrec.convert(both, tmp_path / "cut.mrec", frames=1, select="not name HO")
    assert "forcefield" not in mrec.open(tmp_path / "cut.mrec")


def test_frames_that_are_not_taken_are_not_read_for_it(sample, tmp_path, monkeypatch):
    """Each frame of a record of several systems has its own atoms and bonds."""
    mrec.convert(sample, tmp_path / "water.mrec", select="resname SOL")
    mrec.convert([sample] * 5 + [tmp_path / "water.mrec"], tmp_path / "long.mrec")
    assert mrec.open(tmp_path / "long.mrec").system is None
    numbers, read = set(), RecordSource.read

    def counting(source, frames):
        numbers.update(range(6)[frames])
        return read(source, frames)

    monkeypatch.setattr(RecordSource, "read", counting)
    mrec.convert(tmp_path / "long.mrec", tmp_path / "one.mrec", frames=0)
    assert numbers == {0}
    assert mrec.open(tmp_path / "one.mrec").forcefield == mrec.open(sample).forcefield


@pytest.mark.parametrize("is_record", [True, False])
def test_a_part_of_a_molecule_has_none(sample, tmp_path, is_record):
    gro, top = ethanol(tmp_path)
    given, keywords = (sample, {}) if is_record else (gro, {"topology": top})
    with pytest.warns(mrec.LossWarning, match="only a part of some molecule"):
        mrec.convert(given, tmp_path / "b.mrec", select="not name HO", **keywords)
    assert "forcefield" not in mrec.open(tmp_path / "b.mrec")


@pytest.mark.slow
def test_appending_keeps_the_records_own(path, tmp_path):
    stored = mrec.open(path).forcefield
    gro, top = ethanol(tmp_path)
    mrec.convert(gro, path, topology=top, append=True)
    ethanol(tmp_path, "0.153 250000", "0.153 100000")
    with pytest.warns(mrec.LossWarning, match="force field of the input is not kept"):
        mrec.convert(gro, path, topology=top, append=True)
    assert (mrec.open(path).forcefield, len(mrec.open(path).trajectory)) == (stored, 3)


@pytest.mark.slow
def test_a_topology_can_be_added_to_a_record_that_has_other_bonds(sample, tmp_path):
    with mrec.open(tmp_path / "plain.mrec", "w", units="real") as record:
        atoms = dict(zip("xyz", positions_in(sample).T, strict=True)) | {"type": ["X"] * 15}
        record.frame = mrec.Frame({"atoms": atoms, "bonds": {"atomi": [0], "atomj": [9]}})
    mrec.convert(tmp_path / "plain.mrec", tmp_path / "b.mrec", topology=ethanol(tmp_path)[1])
    assert record_energy(tmp_path / "b.mrec") == record_energy(sample)


@pytest.mark.slow
def test_inputs_with_different_ones_give_none(sample, tmp_path):
    other = ethanol_record(tmp_path, "0.153 250000", "0.153 100000")
    with pytest.warns(mrec.LossWarning, match="another input has a different one"):
        mrec.convert([sample, other], tmp_path / "both.mrec")
    assert "forcefield" not in mrec.open(tmp_path / "both.mrec")


@pytest.mark.parametrize("key", ["forcefield/bond.harmonic/k", "frame/pairs/n_bonds"])
@pytest.mark.slow
def test_salvage_keeps_no_part_of_one(path, tmp_path, key):
    chunk = next(file for file in (path / key).iterdir() if file.name != "zarr.json")
    chunk.write_bytes(bytes(chunk.stat().st_size))
    with pytest.warns(mrec.LossWarning):
        result = mrec.convert(path, tmp_path / "b.mrec", salvage=True)
    assert "forcefield" in result.left_out
    assert mrec.open(tmp_path / "b.mrec").sections == ["frame", "meta"]


def test_a_topology_cannot_be_written_without_one(tmp_path):
    with pytest.raises(mrec.InputError, match="gives no force field"):
        mrec.convert(ethanol(tmp_path)[0], tmp_path / "out.top")
