"""Against XTC, DCD and NCDF, through MDAnalysis's own interfaces."""

import statistics

import MDAnalysis as mda
import numpy as np
import workloads
from MDAnalysisTests import datafiles
from measuring import peak_megabytes, remove, size

import molrec_bridge as mrec
import molrec_bridge.mdanalysis as bridge

FORMATS = {
    "mrec": ("mrec", {}),
    "XTC": ("xtc", {}),
    "DCD": ("dcd", {}),
    "NCDF": ("ncdf", {}),
    "xyz": ("xyz.mrec", {"coordinates": "xyz"}),
    "precision=0.01": ("lossy.mrec", {"precision": 0.01}),
}


def write(universe, path, frames=None, **options):
    trajectory = universe.trajectory
    steps = (
        trajectory if frames is None else (trajectory[n % len(trajectory)] for n in range(frames))
    )
    with mda.Writer(str(path), len(universe.atoms), **options) as writer:
        for _ in steps:
            writer.write(universe.atoms)


def reader_of(path, atoms):
    return mda.Universe.empty(atoms).load_new(str(path)).trajectory


def read_in_order(reader):
    for ts in reader:
        ts.positions[0]


def read_at(reader, numbers):
    for number in numbers:
        reader[number].positions[0]


def against_peers(bench, name):
    universe = workloads.md_universe(name)
    atoms, frames = len(universe.atoms), len(universe.trajectory)
    paths = {label: bench.folder / f"run.{suffix}" for label, (suffix, _) in FORMATS.items()}
    # Without netCDF4, MDAnalysis rewrites the whole NCDF file for each frame: no fair peer.
    write(universe, paths["NCDF"])
    writes = bench.race(
        {n: lambda n=n: write(universe, paths[n], **FORMATS[n][1]) for n in FORMATS if n != "NCDF"},
        before=lambda label: remove(paths[label]),
    )
    readers = {label: reader_of(path, atoms) for label, path in paths.items()}
    order = np.random.default_rng(0).permutation(frames).tolist()
    in_order = bench.race({n: lambda r=r: read_in_order(r) for n, r in readers.items()})
    at_random = bench.race({n: lambda r=r: read_at(r, order) for n, r in readers.items()})
    for measure, seconds in (
        ("read in order", in_order),
        ("read at random", at_random),
        ("write", writes),
    ):
        for peer in ("XTC", "DCD", "NCDF"):
            if peer in seconds:
                bench.ratio(name, measure, seconds, "mrec", peer, frames)
    bench.ratio(name, "read in order", in_order, "xyz", "NCDF", frames)
    bench.ratio(name, "read in order", in_order, "precision=0.01", "XTC", frames)
    bench.ratio(name, "write", writes, "precision=0.01", "XTC", frames)
    for ours, peer in (("mrec", "DCD"), ("precision=0.01", "XTC")):
        a, b = (size(paths[label]) / atoms / frames for label in (ours, peer))
        bench.row(
            name,
            f"size, {ours}, against {peer}",
            f"{a / b:.2f}x",
            f"{a:.2f} vs {b:.2f} bytes per atom",
        )
    a, b = (
        np.abs(readers[n][1].positions - universe.trajectory[1].positions).max()
        for n in ("precision=0.01", "XTC")
    )
    bench.row(
        name, "largest error, precision=0.01, against XTC", f"{a / b:.2f}x", f"{a:.4f} vs {b:.4f} Å"
    )
    if name == "large MD":
        time_series(bench, name, paths["mrec"], readers["XTC"], atoms)
    for reader in readers.values():
        reader.close()
    for path in bench.folder.iterdir():
        remove(path)


def time_series(bench, name, record, xtc, atoms):
    mrec.convert(record, bench.folder / "series.mrec", access="series")
    tiled = bridge.universe(bench.folder / "series.mrec")
    group = tiled.atoms[atoms // 2 : atoms // 2 + atoms // 100]
    seconds = bench.race(
        {
            "access=series": lambda: tiled.trajectory.timeseries(atomgroup=group),
            "XTC": lambda: xtc.timeseries(atomgroup=group),
        }
    )
    bench.ratio(name, "time series of 1% of the atoms", seconds, "access=series", "XTC", len(xtc))


def finely_sampled(bench):
    universe, (xtc, plain, tiled) = (
        workloads.finely_sampled_universe(),
        (bench.folder / n for n in ("f.xtc", "f.mrec", "t.mrec")),
    )
    write(universe, xtc)
    write(universe, plain)
    mrec.convert(plain, tiled, access="series", precision=0.01, force=True)
    a, b = (size(path) / len(universe.atoms) / len(universe.trajectory) for path in (tiled, xtc))
    bench.row(
        "2 fs copper",
        "size, access=series with precision=0.01, against XTC",
        f"{a / b:.2f}x",
        f"{a:.2f} vs {b:.2f} bytes per atom",
    )


def opening(bench):
    path = str(bench.folder / "adk.mrec")
    mrec.convert(datafiles.XTC, path, topology=datafiles.TPR, force=True)
    seconds = bench.race(
        {
            "mrec": lambda: mda.Universe(path),
            "TPR + XTC": lambda: mda.Universe(datafiles.TPR, datafiles.XTC),
        }
    )
    bench.ratio("adk", "open a Universe", seconds, "mrec", "TPR + XTC", 1)


def scaling(bench, name):
    universe = workloads.md_universe(name)
    atoms, frames = len(universe.atoms), len(universe.trajectory)
    paths = {n: bench.folder / f"{n}.mrec" for n in (frames, 10 * frames)}
    bench.scaling(name, "write", lambda n: write(universe, paths[n], n), frames)
    readers = {n: reader_of(path, atoms) for n, path in paths.items()}
    orders = {n: np.random.default_rng(0).permutation(n).tolist() for n in paths}
    bench.scaling(name, "read in order", lambda n: read_in_order(readers[n]), frames)
    bench.scaling(name, "read at random", lambda n: read_at(readers[n], orders[n]), frames)
    few, many = map(
        statistics.median,
        bench.race({n: lambda n=n: bridge.universe(paths[n]) for n in paths}).values(),
    )
    bench.row(
        name,
        "open at 10x the frames",
        f"{many / few:.2f}x",
        f"{many * 1e3:.0f} vs {few * 1e3:.0f} ms",
    )
    for path in paths.values():
        remove(path)


def five_million_atoms(bench):
    universe, path = mda.Universe.empty(5_000_000, trajectory=True), bench.folder / "big.mrec"
    universe.atoms.positions = np.random.default_rng(0).random((5_000_000, 3)) * 400
    actions = {
        "write": lambda: write(universe, path),
        "open and read": lambda: bridge.universe(path),
    }
    for (label, action), seconds in zip(actions.items(), bench.race(actions).values(), strict=True):
        bench.row(
            "5 million atoms",
            label,
            f"{statistics.median(seconds):.2f} s",
            f"peak {peak_megabytes(action):.0f} MB",
        )
    assert np.array_equal(bridge.universe(path).atoms.positions, universe.atoms.positions)


def against_molrs(bench, name):
    """Through each library's own frames, in float64, which is all that molrs stores."""
    try:
        from molrs.core import Box, Frame
        from molrs.io.mrec import MrecReader, MrecWriter, SequenceSchema
    except ImportError:
        bench.row(name, "ragged, against molrs", "not run", "molrs needs Python 3.12")
        return
    columns = [
        dict(zip("xyz", ts.positions.T.astype(float, order="C"), strict=True))
        for ts in workloads.md_universe(name).trajectory
    ]
    ours = [mrec.Frame({"atoms": c}, box=mrec.Box(80 * np.eye(3))) for c in columns]
    theirs = [Frame({"atoms": c}, box=Box.cube(80.0)) for c in columns]
    paths = {"ragged": bench.folder / "ours.mrec", "molrs": bench.folder / "theirs.mrec"}

    def write_ours():
        with mrec.open(paths["ragged"], "w", layout="ragged") as record:
            record.trajectory.extend(ours)

    def write_theirs():
        with MrecWriter(paths["molrs"], SequenceSchema.from_frames(theirs[:1])) as writer:
            for frame in theirs:
                writer.append(frame)

    def read(frames):
        return sum(frame["atoms"]["x"][0] for frame in frames)

    seconds = bench.race({"ragged": write_ours, "molrs": write_theirs}, lambda n: remove(paths[n]))
    bench.ratio(name, "write", seconds, "ragged", "molrs", len(ours))
    seconds = bench.race(
        {
            "ragged": lambda: read(mrec.open(paths["ragged"]).trajectory),
            "molrs": lambda: read(MrecReader(paths["molrs"])),
        }
    )
    bench.ratio(name, "read in order", seconds, "ragged", "molrs", len(ours))
