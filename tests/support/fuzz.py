"""Seeded fuzzing of the readers, in a process with 4 GB and two seconds of CPU time for each case.

    python fuzz.py metadata|indexes|values|absurdities [CASES [SEED]]

Anything but one of the package's own errors is a failure. The records go in the working directory.
"""

import collections
import contextlib
import datetime
import json
import random
import resource
import signal
import struct
import sys
import traceback
import warnings
import zipfile
from pathlib import Path

import ase.io
import google_crc32c
import MDAnalysis as mda
import numpy as np
from ase.build import molecule
from ase.calculators.singlepoint import SinglePointCalculator
from ase.constraints import FixAtoms, Hookean
from ase.spacegroup import Spacegroup
from numcodecs import zstd
from places import FIXTURES

import molrec_bridge as mrec
import molrec_bridge.mdanalysis as bridge
from molrec_bridge.ase import to_atoms, to_frame
from molrec_bridge.ase.internals import TAGGED

ODD_VALUES = [
    *(None, True, 0, 1, -1, 7, 2**31, 10**12, 2**63, 10**30, 0.5, 1e308, "", "x", "..", "NaN"),
    *("string", "float32", "uint64", "json", "f64x3", "atoms", "|O", "<U999999999", [], {}),
    *([0], [-1], [10**9, 10**9], [[]], ["a"], {"a": 1}, {"name": "zstd"}, {"$": "array"}),
]
outcomes = collections.Counter()


class OutOfTime(BaseException):
    """Not an Exception, so that no handler in the package can take it for damage."""


def out_of_time(*_):
    raise OutOfTime


def attempt(call, case, expected=mrec.MolRecError):
    signal.setitimer(signal.ITIMER_VIRTUAL, 2, 1)
    try:
        call()
        outcomes["read" if expected is mrec.MolRecError else "failed"] += 1
    except expected:
        outcomes["refused"] += 1
    except BaseException:
        outcomes["failed"] += 1
        print(case, *traceback.format_exc().splitlines()[-5:], sep="\n", file=sys.stderr)
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)


def mutated(value, rng):
    """A copy with one part replaced or removed."""
    if not isinstance(value, dict | list) or not value or rng.random() < 0.08:
        return rng.choice(ODD_VALUES)
    copy = value.copy()
    key = rng.choice(list(copy) if isinstance(copy, dict) else range(len(copy)))
    if rng.random() < 0.12:
        del copy[key]
    else:
        copy[key] = mutated(copy[key], rng)
    return copy


def atoms(name="H2O"):
    made = molecule(name, vacuum=3, pbc=True)
    made.set_momenta(made.positions)
    made.new_array("labels", np.array([("a", 1)] * len(made), "U1,i4"))
    made.info = {"n": 1, "v": np.ones(3), "group": Spacegroup(2), "set": {(1, 2.5)}, 7: b"bytes"}
    made.info["when"] = datetime.datetime(2020, 1, 2, tzinfo=datetime.UTC)
    made.constraints = [FixAtoms([0]), Hookean(0, 1, 2.0, 1.5)]
    made.calc = SinglePointCalculator(made, energy=1.0, forces=made.positions, stress=np.ones(6))
    return made


def records():
    ase.io.write("packed.mrec", [atoms(), atoms()])
    ase.io.write("ragged.mrec", [atoms(), atoms("CO2"), molecule("NH3")])
    ase.io.write("frame.mrec", atoms())
    mrec.convert(
        FIXTURES / "solvated.xtc", "md.mrec", topology=FIXTURES / "solvated.pdb", frames=":2"
    )
    with mrec.open("md.mrec", "a") as record:
        record.observables["a"] = mrec.Observable(np.ones(2), "ones", time_dependent=True)
    return [Path(f"{name}.mrec") for name in ("packed", "ragged", "frame", "md")]


def through_core(path):
    record = mrec.open(path)
    repr(record), record._repr_html_(), dict(record.observables or {}), record.frame
    if frames := record.trajectory:
        frames[0], frames[-1], frames[:3].batch(["x"]), frames[:3].times


READERS = [
    through_core,
    lambda path: ase.io.read(path, ":3"),
    lambda path: list(bridge.universe(path, frames=slice(2)).trajectory),
    mrec.validate,
]


@contextlib.contextmanager
def holding(file, data):
    original = file.read_bytes()
    file.write_bytes(data)
    yield
    file.write_bytes(original)


def metadata(cases, rng):
    paths = records()
    for case in range(cases):
        path = rng.choice(paths)
        files = sorted(path.rglob("zarr.json"))
        # The sections' own documents say most, and so get a third of the cases.
        file = rng.choice([f for f in files if len(f.parts) == 3] if case % 3 == 0 else files)
        document = json.loads(file.read_text())
        if document["node_type"] == "group":
            document["attributes"] = mutated(document["attributes"], rng)
        else:
            document = mutated(document, rng)
        with holding(file, json.dumps(document).encode()):
            for read in READERS[: 3 + (case % 4 == 0)]:
                attempt(lambda: read(path), f"{file}: {json.dumps(document)}")  # noqa: B023


def indexes(cases, rng):
    """Entries that lie under a checksum that holds."""
    shards = [f for path in records() for f in sorted(path.glob("trajectory/**/0*"))]
    for _ in range(cases):
        file = rng.choice(shards)
        data = bytearray(file.read_bytes())
        number = rng.choice([0, 1, 4, 80, len(data), 2**31, 2**40, 2**63, 2**64 - 2, 2**64 - 1])
        struct.pack_into("<Q", data, rng.choice([0, 8]), number)
        struct.pack_into("<I", data, 64, google_crc32c.value(bytes(data[:64])))
        with holding(file, data):
            attempt(lambda: ase.io.read(file.parts[0], ":"), f"{file}: {number}")  # noqa: B023


def values(cases, rng):
    """The JSON inside strings: tagged values, and the hosts' lists of fields."""
    universe = mda.Universe(FIXTURES / "solvated.pdb")
    bridge.save(universe.atoms[:6], "md.mrec")
    frames = to_frame(atoms()), mrec.open("md.mrec").frame
    tagged = TAGGED.encode([atoms(), np.ma.masked_all(2), np.array([None]), 2**80, 1j, "\ud800"])
    file = Path("md.mrec/frame/zarr.json")
    for _ in range(cases):
        text = json.dumps(mutated(tagged, rng))
        attempt(lambda: TAGGED.loads(text), text)  # noqa: B023
        frame = frames[0].copy()
        key = rng.choice(["ase_fields", "ase_constraints"])
        frame.meta[key] = json.dumps(mutated(json.loads(frame.meta[key]), rng))
        attempt(lambda: to_atoms(frame), frame.meta[key])  # noqa: B023
        document, key = json.loads(file.read_text()), rng.choice(["mda_fields", "mda_topology"])
        text = json.dumps(mutated(json.loads(frames[1].meta[key]), rng))
        document["attributes"][key] = text
        with holding(file, json.dumps(document).encode()):
            attempt(lambda: bridge.universe("md.mrec"), text)


def absurdities(*_):
    packed, _, frame, _ = records()

    def refuses(path, changes):
        with contextlib.ExitStack() as stack:
            for name, change in changes.items():
                if not isinstance(change, bytes):
                    change = json.dumps(json.loads((path / name).read_text()) | change).encode()
                stack.enter_context(holding(path / name, change))
            for read in READERS[:3]:
                attempt(lambda: read(path), list(changes), mrec.LimitError)  # noqa: B023

    def grid(*shape):
        return {"chunk_grid": {"name": "regular", "configuration": {"chunk_shape": shape}}}

    refuses(frame, {"frame/atoms/zarr.json": {"attributes": {"count": 10**12}}})
    refuses(frame, {"frame/atoms/x/zarr.json": {"shape": [3, 10**6, 10**6], **grid(1, 1, 1)}})
    refuses(frame, {"frame/atoms/x/zarr.json": grid(10**11)})
    refuses(frame, {"frame/atoms/x/zarr.json": {"shape": [3, 10**7], **grid(1, 1)}})
    refuses(packed, {"trajectory/zarr.json": {"attributes": {"nstep": 10**15}}})
    refuses(packed, {"meta/zarr.json": b"[" * 10**6})
    refuses(packed, {"meta/zarr.json": b" " * (65 << 20)})
    # Eight gigabytes of zeros in 256 kB: a zstd frame of run-length blocks, with no stated size.
    blocks = [struct.pack("<I", (128 << 10) << 3 | 2 | last)[:3] + b"\0" for last in (0, 1)]
    bomb = b"\x28\xb5\x2f\xfd\x00\x38" + blocks[0] * 65535 + blocks[1]
    assert len(zstd.decompress(bomb[:6] + blocks[0] + blocks[1])) == 256 << 10
    stated = b"\x28\xb5\x2f\xfd\xc0\x38" + struct.pack("<Q", 8 << 30) + bomb[6:]
    for data in (bomb, stated):
        checked = data + struct.pack("<I", google_crc32c.value(data))
        refuses(frame, {"frame/atoms/element/c.0": checked})
    with zipfile.ZipFile("bomb.mrec.zip", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for file in (file for file in frame.rglob("*") if file.is_file()):
            with archive.open(file.relative_to(frame).as_posix(), "w") as entry:
                is_bomb = file.match("atoms/x/c.0")
                entry.writelines([bytes(1 << 20)] * 520 if is_bomb else [file.read_bytes()])
    refuses(Path("bomb.mrec.zip"), {})


if __name__ == "__main__":
    part, cases, seed = (*sys.argv[1:], *(None, 120, 0)[len(sys.argv) - 1 :])
    resource.setrlimit(resource.RLIMIT_AS, (4 << 30, 4 << 30))
    signal.signal(signal.SIGVTALRM, out_of_time)
    warnings.simplefilter("ignore")
    parts = {part.__name__: part for part in (metadata, indexes, values, absurdities)}
    parts[part](int(cases), random.Random(int(seed)))
    print(json.dumps(outcomes))
    sys.exit(outcomes["failed"] > 0)
