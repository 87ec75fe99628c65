"""Both ways with molrs, the reference implementation."""

import os

import ase.io
import MDAnalysis as mda
import numpy as np
import pytest
from ase.build import bulk, fcc111, molecule
from ase.calculators.emt import EMT
from ase.constraints import FixAtoms
from generators import water
from MDAnalysisTests.datafiles import TPR, TRR, PDB_full
from plain_zarr import CELL

import molrec_bridge as mrec
import molrec_bridge.mdanalysis as bridge
from molrec_bridge.record.inspection import summarize

if os.environ.get("MREC_REQUIRE_MOLRS"):
    import molrs
else:
    molrs = pytest.importorskip("molrs", reason="molrs needs Python 3.12")

Reader, Writer = molrs.io.mrec.MrecReader, molrs.io.mrec.MrecWriter


def positions(frame):
    return np.column_stack([frame["atoms"][axis] for axis in "xyz"])


def their_frame(number, count):
    atoms = {name: np.asarray(values) for name, values in water(number, count)["atoms"].items()}
    atoms["element"] = atoms["element"].tolist()
    box = molrs.core.Box(molrs.core.Cell.matrix(CELL.T * (1 + number // 2)))
    return molrs.core.Frame({"atoms": atoms}, meta={"pe": -1.0 * number}, box=box)


def mixed_dataset():
    images = [molecule("H2O"), fcc111("Cu", (2, 1, 2)), bulk("Al"), molecule("CH4"), bulk("Ni") * 2]
    images[1].set_constraint(FixAtoms([0]))
    for number, atoms in enumerate(images):
        atoms.info = {
            "label": f"n{number}",
            f"only{number}": {"a": (1, 2)},
            "rank": number or "first",
        }
        if number % 2:
            atoms.set_momenta(np.ones((len(atoms), 3)))
            atoms.calc = EMT()
            atoms.get_forces()
    return images


@pytest.mark.parametrize("suffix", [".mrec", ".mrec.zip"])
def test_it_reads_our_mixed_dataset(tmp_path, suffix):
    images, path = mixed_dataset(), tmp_path / f"a{suffix}"
    ase.io.write(path, images)
    frames = list(Reader(path))
    assert len(frames) == 5
    for frame, atoms in zip(frames, images, strict=True):
        assert list(frame["atoms"]["element"]) == atoms.get_chemical_symbols()
        assert np.array_equal(positions(frame), atoms.positions)
        assert frame.meta["label"] == atoms.info["label"]
        if atoms.calc:
            assert frame.meta["pe"] == atoms.get_potential_energy()
            assert np.array_equal(frame["atoms"]["fz"], atoms.calc.results["forces"][:, 2])
        if atoms.cell.rank:
            given = atoms.cell.lengths() > 0
            assert np.array_equal(np.transpose(frame.box.matrix)[given], atoms.cell[given])
            assert list(frame.box.pbc) == atoms.pbc.tolist()
    assert summarize(mrec.open(path)._access.contents())["molrs_readable"]


def test_it_reads_our_frame(tmp_path):
    universe = mda.Universe(PDB_full)
    universe.residues.resids -= 50
    bridge.save(universe, tmp_path / "a.mrec")
    frame = molrs.io.mrec.MrecFile(tmp_path / "a.mrec").frame()
    assert np.array_equal(positions(frame), universe.atoms.positions)
    assert list(frame["atoms"]["res_name"]) == universe.atoms.resnames.tolist()
    assert np.array_equal(
        frame["atoms"]["res_id"], universe.atoms.resids - universe.atoms.resids.min()
    )


def test_it_reads_our_system_and_ragged_run_and_refuses_packed(tmp_path):
    group = mda.Universe(TPR, TRR).select_atoms("resid 1:5")
    bridge.save(group, tmp_path / "ragged.mrec", layout="ragged")
    bridge.save(group, tmp_path / "packed.mrec")
    reader = Reader(tmp_path / "ragged.mrec")
    for frame, ts, time in zip(reader, group.universe.trajectory, reader.time, strict=True):
        assert np.array_equal(positions(frame), group.positions)
        assert np.array_equal(frame["atoms"]["vy"], group.velocities[:, 1])
        assert time == ts.time
    system = molrs.io.mrec.MrecFile(tmp_path / "packed.mrec").system()
    assert list(system["atoms"]["name"]) == group.names.tolist()
    assert len(system["bonds"]["atomi"]) == len(group.intra_bonds)
    with pytest.raises(ValueError, match="packed"):
        Reader(tmp_path / "packed.mrec")
    assert not summarize(mrec.open(tmp_path / "packed.mrec")._access.contents())["molrs_readable"]


def test_we_read_and_append_to_its_record_and_it_continues(tmp_path):
    path, counts = tmp_path / "a.mrec", [3, 3, 5, 4, 6, 2]
    frames = [their_frame(number, count) for number, count in enumerate(counts)]
    with Writer(path, molrs.io.mrec.SequenceSchema.from_frames(frames)) as writer:
        for number in range(4):
            writer.append(frames[number], step=10 * number, time=number / 4)
    ours = [water(number, count) for number, count in enumerate(counts)]
    for number, frame in enumerate(ours):
        frame.box = mrec.Box(CELL.T * (1 + number // 2))
    with mrec.open(path, "a") as record:
        assert list(record.trajectory) == ours[:4]
        record.trajectory.append(ours[4])
    with Writer.open(path) as writer:
        writer.append(frames[5], step=50, time=1.25)
    assert list(mrec.open(path).trajectory) == ours
    assert [positions(f).tolist() for f in Reader(path)] == [positions(f).tolist() for f in ours]
    assert mrec.validate(path).errors == []


def test_it_appends_to_our_dataset_and_we_continue(tmp_path):
    images, path = mixed_dataset(), tmp_path / "a.mrec"
    ase.io.write(path, images)
    frame = their_frame(7, 3)
    for name in ("vx", "vy", "vz", "fx", "fy", "fz", "energies"):
        frame["atoms"][name] = np.zeros(3)
    frame["atoms"]["free"], frame["atoms"]["tags"] = np.ones(3, bool), np.zeros(3, "i8")
    frame["atoms"]["ase_momenta_ulp"] = np.ones((3, 3), "i1")
    frame["atoms"]["initial_magmoms"] = np.zeros(3)
    with Writer.open(path) as writer:
        writer.append(frame)
    assert mrec.validate(path).errors == []
    ase.io.write(path, images[1], append=True)
    back = ase.io.read(path, ":")
    assert [atoms.info for atoms in back] == [
        *(a.info for a in images),
        {"step": 5},
        images[1].info,
    ]
    assert (back[5].get_potential_energy(), back[5].get_momenta().tolist()) == (-7, [[0] * 3] * 3)
    assert np.array_equal(positions(Reader(path)[6]), images[1].positions)
    assert mrec.validate(path).errors == []


@pytest.mark.parametrize("ours", [1, 4200])
def test_it_appends_to_arrays_that_were_constant(tmp_path, ours):
    path = tmp_path / "a.mrec"
    frame = mrec.Frame({"atoms": {"x": [0.0]}}, meta={"dt": 0.002, "label": "ours"})
    with mrec.open(path, "w", layout="ragged") as record:
        record.trajectory.extend([frame] * ours)
    assert Reader(path)[ours - 1].meta["dt"] == 0.002
    with Writer.open(path) as writer:
        writer.append(molrs.core.Frame({"atoms": {"x": np.ones(1)}}, meta={}))
    *_, last_of_ours, theirs = mrec.open(path).trajectory
    assert (last_of_ours.meta, theirs.meta, theirs["atoms"]["x"][0]) == (frame.meta, {}, 1)
    assert mrec.validate(path).errors == []


@pytest.mark.filterwarnings("error::molrec_bridge.errors.ChangeWarning")
@pytest.mark.parametrize("is_killed", [False, True])
def test_its_appending_is_no_change_to_our_metadata(tmp_path, is_killed):
    path, marker = tmp_path / "a.mrec", tmp_path / "a.mrec/trajectory/zarr.json"
    frames = [water(0), water(1)]
    frames[1].box = frames[0].box
    frames[1]["atoms"]["element"] = ["S", "H", "H"]
    with mrec.open(path, "w", layout="ragged", units="metal") as record:
        record.trajectory.extend(frames)
        record.frame = water(1)
    if is_killed:
        committed = marker.read_bytes()
        with mrec.open(path, "a") as record:
            record.trajectory.extend(water(number, 5) for number in range(2, 9))
        marker.write_bytes(committed)
    Writer.open(path).close()
    assert mrec.validate(path) == mrec.Report()
    for number, count in ((2, 3), (7, 4)):
        with Writer.open(path) as writer:
            writer.append(their_frame(number, count), step=10 * number, time=number / 4)
        assert mrec.open(path).trajectory[-1].meta == {"pe": -number}
        report = mrec.validate(path)
        assert report.ok and not [text for text in report.departures if "has changed" in text]
    assert set(molrs.io.mrec.MrecFile(path).frame().meta) == {"step", "time", "pe"}


def test_its_appending_without_a_mark_is_no_change(tmp_path):
    """It leaves no mark on arrays once it has made one, as it does here for an uneven step."""
    for path in (tmp_path / "a.mrec", tmp_path / "b.mrec"):
        with mrec.open(path, "w", layout="ragged", units="metal") as record:
            record.trajectory.extend([water(0), water(1, 4)])
        with Writer.open(path) as writer:
            writer.append(their_frame(7, 3), step=70, time=1.75)
        assert not [text for text in mrec.validate(path).departures if "has changed" in text]


BOND = {"name": ["a", "b"], "itom": ["C", "C"], "jtom": ["H", "O"], "k": [1.0, 2.0]}
STYLE = {"category": "bond", "style": "harmonic"}
DOCUMENT = {"name": "mine", "units": {"preset": "real"}, "styles": [STYLE]}


@pytest.mark.parametrize(
    ("table", "document"),
    [
        (BOND, DOCUMENT),
        (BOND, {"name": "mine", "units": {"length": "nm"}}),
        (BOND, {}),
        (BOND, {"name": "mine"}),
        (BOND, DOCUMENT | {"units": "real"}),
        (BOND, DOCUMENT | {"units": {}}),
        (BOND, DOCUMENT | {"units": {"preset": "mine"}}),
        (BOND, DOCUMENT | {"styles": "harmonic"}),
        (BOND, DOCUMENT | {"styles": ["harmonic"]}),
        (BOND, DOCUMENT | {"styles": [STYLE, STYLE]}),
        (BOND, DOCUMENT | {"styles": [STYLE | {"style": "morse"}]}),
        ({"k": [1.0]}, DOCUMENT),
        ({"name": ["a"], "k": [1.0]}, DOCUMENT),
        (BOND | {"name": ["a", "a"]}, DOCUMENT),
        (BOND | {"k": [1, 2]}, DOCUMENT),
        (BOND | {"k": np.ones((2, 2))}, DOCUMENT),
        (BOND | {"ktom": ["H", "H"]}, DOCUMENT),
    ],
)
def test_info_knows_which_force_fields_it_reads(tmp_path, table, document):
    path = tmp_path / "a.mrec"
    with mrec.open(path, "w") as record:
        record.forcefield = mrec.Frame({"bond.harmonic": table}, meta=document)
    summary = summarize(mrec.open(path)._access.contents())
    try:
        molrs.io.mrec.MrecFile(path).forcefield()
    except ValueError as error:
        assert not summary["molrs_readable"], error
    else:
        assert summary["molrs_obstacles"] == []


def test_it_refuses_pcodec(tmp_path):
    ase.io.write(tmp_path / "a.mrec", mixed_dataset(), compression="pcodec")
    with pytest.raises(ValueError, match="pcodec"):
        Reader(tmp_path / "a.mrec")[0]


def test_we_read_its_snapshot(tmp_path):
    frame = their_frame(1, 3)
    molrs.io.write_mrec(tmp_path / "a.mrec", frame=frame, meta={"units": {"preset": "real"}})
    atoms = ase.io.read(tmp_path / "a.mrec")
    assert np.array_equal(atoms.cell, CELL)
    assert atoms.get_potential_energy() == pytest.approx(-4.184 / 96.48533288249877)
