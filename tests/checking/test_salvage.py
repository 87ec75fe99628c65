"""`convert --salvage` keeps what is intact, invents nothing, and lists the rest."""

import re
import shutil
import struct
import warnings
from pathlib import Path

import ase.io
import MDAnalysis as mda
import numpy as np
import pytest
from damaging import editing, flipped, no_warnings, remove_checksums, replace_text, state, write_run
from plain_zarr import files_in

import molrec_bridge as mrec
import molrec_bridge.ase
from molrec_bridge.checking.sequences import SalvagedSequence

pytestmark = pytest.mark.usefixtures("here")


def salvage(source="a.mrec", output="b.mrec", **options):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        done = mrec.convert(source, output, salvage=True, force=True, sync=False, **options)
    losses = [str(w.message) for w in caught if w.category is mrec.LossWarning]
    assert losses == [f"{source}: left out {what}" for what in done.left_out]
    return done.left_out


def flip(file, byte=None):
    data = Path(file).read_bytes()
    Path(file).write_bytes(flipped(data, 8 * (len(data) - 6 if byte is None else byte)))


def write_everything(layout):
    """Each frame differs, so that a value from the wrong frame shows."""
    frames = []
    for number in range(4):
        frame = state(number, 3 + (layout == "ragged" and number % 2))
        count = frame["atoms"].count
        frame["atoms"]["res_id"] = np.arange(count) - number
        frame["forces"] = mrec.Block({"k": np.ma.masked_less(np.arange(3.0) + number, 2)})
        frame.box = mrec.Box(np.diag([5.0 + number, 6, 7 * (number != 2)]), [0, 0, 1], [1, 1, 0])
        frame.meta |= {"tuple": (1, number)} | ({"late": True} if number > 1 else {})
        frame.step = [5, 9, 7, 30][number]
        frames.append(frame)
    with mrec.open("a.mrec", "w", units="metal", layout=layout) as record:
        record.system = mrec.Frame({"sites": {"name": ["a", "b"]}}, meta={"title": "t"})
        record.trajectory.extend(frames)
        record.frame = frames[2]
        record["replica"] = [state(7), state(8)]
        record.status = {"state": "running"}
        record.observables["gap"] = mrec.Observable(np.arange(4.0), "gap", "eV", True)
        record.observables["log"] = mrec.Observable([1.0, 2], "log", "K", times=[0.5, 1.5])
        record.attachments["run.in"] = b"steps 4"
    return Path("a.mrec")


def frame_values(frame, key, number):
    values = {f"{key}/meta/{name}": value for name, value in frame.meta.items()}
    values |= {f"{key}/step": frame.step, f"{key}/time": frame.time}
    for name, block in frame.blocks.items():
        values |= {f"{key}/{name}/{column}": block[column] for column in block}
    for part in ("vectors", "origin", "boundary"):
        kept = values.pop(f"{key}/meta/box_{part}", None)
        values[f"{key}/box/{part}"] = getattr(frame.box, part).ravel() if frame.box else kept
    return {(path, number): value for path, value in values.items()}


def spelled(value):
    """A mask that hides nothing is no part of a value."""
    return repr((value.dtype, value.tolist()) if isinstance(value, np.ndarray) else value)


def values_in(path):
    """Every value of a record, by its path and its frame."""
    with no_warnings(), mrec.open(path) as record:
        values = {("meta", None): record.meta.get("units"), ("status", None): record.status}
        for name in {"system", "frame"} & set(record.sections):
            values |= frame_values(record[name], name, None)
        for name in ("trajectory", "replica"):
            for number, frame in enumerate(record[name]):
                frame = frame.with_blocks({n: b for n, b in frame.items() if n != "sites"})
                frame.meta = {key: value for key, value in frame.meta.items() if key != "title"}
                values |= frame_values(frame, name, number)
        for name, observable in record.observables.items():
            for part in ("values", "unit", "times"):
                values[f"observables/{name}/{part}", None] = getattr(observable, part)
        values |= {(f"attachments/{n}", None): data for n, data in record.attachments.items()}
    return {key: spelled(value) for key, value in values.items() if value is not None}


#: The values that depend on a file besides those under its own path, by patterns.
DEPENDENTS = {
    r"frame": r"frame/(meta|step|time|box)",
    r"system": r"system/meta",
    r"(trajectory|replica)": r"\1/(step|time|meta/(late|tuple)|box)",
    r"(\w+/\w+)/_validity/(\w+)": r"\1/\2",
    r"(\w+/\w+)/(offset|step_index)": r"\1/",
    r"trajectory/meta/mrec_fields": r"trajectory/(atoms/res_id|box)",
    r"trajectory/meta/mrec_spill": r"trajectory/meta/tuple",
    r"trajectory/meta/mrec_step": r"trajectory/step",
    r"trajectory/meta/mrec_cell": r"trajectory/box/vectors",
    r"trajectory/meta/mrec_boundary": r"trajectory/box/boundary",
    r"observables/meta/(\w+)": r"observables/\1/unit",
    r"observables/_clocks/\w+": r"observables/log/times",
}


def check_salvage(original, node, is_mendable):
    left_out = salvage()
    saved = values_in("b.mrec")
    assert mrec.validate("b.mrec").errors == []
    for section in ("trajectory", "replica"):
        # Frames must have steps, so those that lost theirs are numbered. The list says so.
        if any(re.match(f"{section}/step .* numbered", what) for what in left_out):
            saved = {key: value for key, value in saved.items() if key[0] != f"{section}/step"}
    assert {key: value for key, value in saved.items() if original.get(key) != value} == {}
    lost = {path for path, _ in original.keys() - saved.keys()}
    if is_mendable:
        assert (lost, left_out) == (set(), ())
    allowed = re.escape(node) + "(/|$)"
    for pattern, dependents in DEPENDENTS.items():
        if match := re.fullmatch(pattern, node):
            allowed = re.sub(r"\\(\d)", lambda group: match[int(group[1])], dependents)
    assert [path for path in lost if not re.match(allowed, path)] == []
    # A loss is listed, by the name of the node or of something that it held.
    names = [node, node.replace("/meta/", "/"), *lost, *(path.rpartition("/")[0] for path in lost)]
    assert all(any(name in what for name in names) for what in left_out) or not lost, left_out
    assert left_out or not lost


@pytest.mark.slow
@pytest.mark.parametrize("layout", ["packed", "ragged"])
@pytest.mark.parametrize("damage", ["missing", "flipped"])
def test_each_file_in_turn(layout, damage):
    record = write_everything(layout)
    original, failures = values_in(record), []
    for number, (name, data) in enumerate(sorted(files_in(record).items())):
        file = record / name
        is_metadata = file.name == "zarr.json"
        if damage == "missing":
            file.unlink()
        else:
            flip(file, number * 37 % len(data) if is_metadata or number % 2 else None)
        try:
            node = file.parent.relative_to(record).as_posix()
            check_salvage(original, node, is_mendable=is_metadata and damage == "flipped")
        except (AssertionError, mrec.MolRecError) as error:
            failures.append(f"{name}: {error}"[:400])
        file.write_bytes(data)
    assert not failures, "\n".join(failures)


def test_an_intact_record_is_copied_whole(command):
    original = values_in(write_everything("ragged"))
    assert "nothing was left out" in command("convert", "a.mrec", "b.mrec", "--salvage")
    assert values_in("b.mrec") == original
    assert "no input is a record" in command.fails("convert", "copper.xyz", "c.mrec", "--salvage")


def test_one_key_is_left_out_and_the_record_is_untouched(command):
    record = write_run()
    flip(record / "trajectory/meta/pe/0")
    before = files_in(record)
    assert "mrec convert --salvage" in command.fails("convert", record, "b.mrec")
    assert salvage(verify=True) == ("trajectory/meta/pe in all frames",)
    expected = [state(number) for number in range(6)]
    for frame in expected:
        del frame.meta["pe"]
    with mrec.open("b.mrec") as saved:
        assert list(saved.trajectory) == expected
        assert [frame.step for frame in saved.trajectory] == list(range(100, 160, 10))
        assert saved.meta["processing"] == [{"salvage": ["trajectory/meta/pe in all frames"]}]
    assert files_in(record) == before


def test_frames_without_positions_go_and_observables_follow():
    # With 256 atoms, a chunk holds four frames.
    frames = [state(number, 256) for number in range(12)]
    record = write_run(frames=frames)
    with mrec.open(record, "a") as writer:
        writer.observables["n"] = mrec.Observable(np.arange(12), "", time_dependent=True)
    file = record / "trajectory/atoms/y/0.0"
    flip(file, struct.unpack_from("<Q", file.read_bytes(), 16)[0])
    assert salvage(verify=True) == (
        "trajectory/atoms/y in frames 4-7",
        "all of frames 4-7 of trajectory, for want of positions",
    )
    with mrec.open("b.mrec") as saved:
        assert list(saved.trajectory) == frames[:4] + frames[8:]
        assert saved.observables["n"].values.tolist() == [0, 1, 2, 3, 8, 9, 10, 11]
    for options in ({"join": "time"}, {"unwrap": True}):
        salvage(**options)
        assert [frame.time for frame in mrec.open("b.mrec").trajectory][3:5] == [0.75, 2]


@pytest.mark.parametrize("layout", ["packed", "ragged"])
def test_a_flipped_bit_in_json_is_put_right(layout):
    record = write_run(layout=layout)
    replace_text(record / "trajectory/zarr.json", '"nstep":6', '"nstep":7')
    replace_text(record / "trajectory/meta/dt/zarr.json", "0.002", "0.003")
    replace_text(record / "meta/zarr.json", '"eV"', '"aV"')
    assert salvage() == ()
    with no_warnings(), mrec.open("b.mrec") as saved:
        assert list(saved.trajectory) == [state(number) for number in range(6)]
        assert saved.meta["units"]["energy"] == "eV"


def test_json_that_cannot_be_put_right_is_left_out():
    record = write_run(layout="ragged")
    replace_text(record / "trajectory/box/zarr.json", "9.0", "123.5")
    assert salvage() == ("trajectory/box in all frames",)
    assert mrec.open("b.mrec").trajectory[0].box is None


def test_lengths_are_taken_from_the_notes_where_there_is_no_checksum():
    frames = [state(number, 2 + number % 2) for number in range(6)]
    record = write_run(frames=frames, layout="ragged")
    remove_checksums(record)
    with editing(record / "trajectory") as document:
        document["attributes"]["nstep"] = 1
    with editing(record / "trajectory/atoms/step_index") as document:
        document["shape"] = [3]
    assert salvage() == ()
    assert list(mrec.open("b.mrec").trajectory) == frames


def test_an_index_from_an_earlier_commit_repeats_no_frame():
    frames = [state(number, 2 + number % 2) for number in range(6)]
    record = write_run(frames=frames[:4], layout="ragged")
    file = record / "trajectory/atoms/step_index/zarr.json"
    earlier = file.read_bytes()
    with mrec.open(record, "a") as writer:
        writer.trajectory.extend(frames[4:])
    file.write_bytes(earlier)
    assert salvage()[0] == "trajectory/atoms in frames 4-5"
    assert list(mrec.open("b.mrec").trajectory) == frames[:4]


def test_no_units_stand_in_for_lost_ones():
    (write_run() / "meta/zarr.json").unlink()
    assert salvage() == ("meta, with the units (--units states them)",)
    assert "units" not in mrec.open("b.mrec").meta
    salvage(units="real")
    assert mrec.open("b.mrec").meta["units"]["energy"] == "kcal/mol"


@pytest.mark.parametrize(
    "lost", ["meta/pe", "atoms/fx", "box/boundary", "step", "meta/mrec_fields"]
)
def test_ase_reads_what_was_saved(lost):
    images = [ase.io.read("copper.xyz", 0) for _ in range(3)]
    for number, atoms in enumerate(images):
        atoms.rattle(seed=number)
        atoms.calc = ase.calculators.singlepoint.SinglePointCalculator(
            atoms, energy=number - 0.5, forces=atoms.positions * 2
        )
    ase.io.write("a.mrec", images)
    shutil.rmtree(f"a.mrec/trajectory/{lost}")
    assert any(f"trajectory/{lost} in all frames" in what for what in salvage())
    for atoms, original in zip(ase.io.read("b.mrec", ":"), images, strict=True):
        assert atoms.positions.tolist() == original.positions.tolist()
        expected = {"energy", "forces"} - {{"meta/pe": "energy", "atoms/fx": "forces"}.get(lost)}
        assert set(atoms.calc.results) == expected
        assert atoms.cell.any() == (lost != "box/boundary")


@pytest.mark.filterwarnings("ignore::molrec_bridge.AssumptionWarning")
def test_a_host_is_given_no_positions_that_are_lost():
    mrec.convert("solvated.xtc", "a.mrec", topology="solvated.pdb", frames=":2")
    shutil.rmtree("a.mrec/trajectory/atoms/x")
    assert salvage() == ("trajectory/atoms/x in all frames",)
    with pytest.raises((mrec.MolRecError, mda.exceptions.NoDataError)):
        _ = mda.Universe("b.mrec").atoms.positions
    with pytest.raises(mrec.MolRecError):
        ase.io.read("b.mrec")


@pytest.mark.parametrize("group", ["atoms", "box"])
def test_a_journal_that_cannot_be_added_is_listed(group):
    with mrec.ase.Trajectory("live.mrec", "w") as trajectory:
        trajectory.write(ase.io.read("copper.xyz", 0))
        mrec.open("live.mrec").close()
        trajectory.write(ase.io.read("copper.xyz", 1))
        shutil.copytree("live.mrec", "a.mrec")
    assert Path("a.mrec/__journal").exists()
    Path(f"a.mrec/trajectory/{group}/zarr.json").unlink()
    with pytest.raises(mrec.DamageError, match=f"trajectory/{group}"):
        ase.io.read("a.mrec", 0)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        done = mrec.convert("a.mrec", "b.mrec", salvage=True)
    assert ase.io.read("b.mrec", ":") == ase.io.read("copper.xyz", ":1")
    assert done.left_out == ("any frames in __journal, which its last writer never committed",)


def test_a_zip_with_a_flipped_bit():
    record = write_run("a.mrec.zip")
    data = record.read_bytes()
    flip(record, data.index(b"0.002") + 4)
    assert salvage("a.mrec.zip") == ()
    assert list(mrec.open("b.mrec").trajectory) == [state(number) for number in range(6)]


def test_a_dropped_frame_is_found_without_going_through_every_gap():
    class Unsearchable(list):
        __iter__ = None

    sequence = object.__new__(SalvagedSequence)
    sequence.dropped = Unsearchable([range(2, 4), range(6, 7), range(9, 11)])
    assert [frame for frame in range(12) if sequence.is_dropped(frame)] == [2, 3, 6, 9, 10]


def test_a_cut_zip_is_not_promised_a_salvage():
    record = Path(write_run("a.mrec.zip"))
    record.write_bytes(record.read_bytes()[:-100])
    with pytest.raises(mrec.DamageError, match=r"not a whole zip file.*make it again$"):
        salvage("a.mrec.zip")
