"""What the shipped files lack: odd topologies, odd frames, selections and appending."""

import multiprocessing
import pickle
import warnings

import MDAnalysis as mda
import numpy as np
import pytest
from comparing import (
    assert_identical,
    assert_same_timestep,
    assert_same_topology,
    assert_same_universe,
)
from MDAnalysis.analysis.density import DensityAnalysis
from MDAnalysis.analysis.rdf import InterRDF
from MDAnalysis.analysis.rms import RMSD
from MDAnalysis.core.topologyattrs import AtomAttr, ResidueAttr
from MDAnalysis.transformations import translate
from MDAnalysisTests.datafiles import DCD, PSF
from plain_zarr import files_in, make_store, read_plain

import molrec_bridge as mrec
import molrec_bridge.mdanalysis as bridge


class Spins(AtomAttr):
    attrname, singular, per_object = "spins", "spin", "atom"


class Notes(ResidueAttr):
    attrname, singular, per_object = "notes", "note", "residue"


def odd_universe():
    universe = mda.Universe.empty(
        5, 4, 3, atom_resindex=[2, 0, 2, 3, 0], residue_segindex=[2, 0, 0, 2], trajectory=True
    )
    for name, values in {
        "names": ["Cα", "水", "", "CA", "O'"],
        "elements": ["C", "D", "", "CA", "O"],
        "types": [1, "a", None, 2.5, (1, 2)],
        "ids": [-4, 0, 9, 9, 2],
        "resids": [-3, 7, 7, 0],
        "segids": ["A", "empty", "A"],
    }.items():
        universe.add_TopologyAttr(name, np.fromiter(values, object) if name == "types" else values)
    universe.add_TopologyAttr(Spins(np.arange(10, dtype="f4").reshape(5, 2)))
    universe.add_TopologyAttr(Notes(np.array([{"a": 1}, None, "x", 3], object)))
    classes = mda.core.topologyattrs
    rows = [(0, 1), (0, 1), (3, 4)]
    universe.add_TopologyAttr(
        classes.Bonds(rows, [1, "x", ("a", "b")], [True, False, False], ["ar", None, 2])
    )
    universe.add_TopologyAttr(classes.UreyBradleys([(0, 2)]))
    universe.add_TopologyAttr(classes.CMaps([(0, 1, 2, 3, 4)]))
    universe.add_TopologyAttr(classes.Angles([]))
    universe.atoms.positions = np.arange(15).reshape(5, 3)
    universe.trajectory.ts.dt = 0.5
    return universe


@pytest.fixture(scope="module")
def adk(tmp_path_factory):
    path = tmp_path_factory.mktemp("adk") / "adk.mrec"
    source = mda.Universe(PSF, DCD)
    bridge.save(source, path)
    return str(path), source


@pytest.mark.parametrize("layout", ["auto", "ragged"])
def test_odd_topology(tmp_path, layout):
    universe = odd_universe()
    bridge.save(universe, tmp_path / "a.mrec", layout=layout)
    assert_same_universe(bridge.universe(tmp_path / "a.mrec"), universe)
    section = "frame" if layout == "auto" else "system"
    assert read_plain(tmp_path / "a.mrec", f"{section}/atoms/res_id").tolist() == [10, 0, 10, 3, 0]
    assert read_plain(tmp_path / "a.mrec", f"{section}/atoms/element").tolist() == [
        "C",
        "",
        "",
        "",
        "O",
    ]
    np.testing.assert_equal(
        read_plain(tmp_path / "a.mrec", f"{section}/bonds/order"), [1.5, np.nan, 2]
    )


def test_an_attribute_without_its_class_is_announced(tmp_path, monkeypatch):
    bridge.save(odd_universe(), tmp_path / "a.mrec")
    monkeypatch.delitem(mda._TOPOLOGY_ATTRS, "spins")
    with pytest.warns(mrec.LossWarning, match="'spins' has no class"):
        assert bridge.universe(tmp_path / "a.mrec").trajectory.ts.data["spins"].shape == (5, 2)


@pytest.mark.parametrize("layout", ["auto", "ragged"])
def test_odd_frames(tmp_path, layout):
    universe, rng, expected = odd_universe(), np.random.default_rng(0), []
    boxes = [
        None,
        [3, 4, 5, 70, 80, 100],
        [3, 4, 0, 90, 90, 90],
        None,
        [1, 1, 1, 0, 0, 0],
        [np.nan] * 6,
    ]
    extras = [{}, {"step": 5, "x": np.arange(5)}, {"step": 5, "time": np.float32(2)}]
    extras += [
        {"step": np.int32(1), "time": 1.0, "time_offset": 10},
        {"words": ["a", "b"], 7: None},
        {"x": 1.5},
    ]
    ts = universe.trajectory.ts
    with mda.Writer(str(tmp_path / "a.mrec"), layout=layout) as writer:
        for number, (box, data) in enumerate(zip(boxes, extras, strict=True)):
            ts.positions, ts.velocities, ts.forces = rng.choice(
                [np.nan, np.inf, -0.0, 0.1], (3, 5, 3)
            )
            ts.has_positions, ts.has_velocities, ts.has_forces = (
                number >> bit & 1 for bit in range(3)
            )
            ts.dimensions, ts.frame, ts.data = box, number, {"dt": 0.5, **data}
            writer.write(universe)
            expected.append(pickle.loads(pickle.dumps(ts)))
    trajectory = bridge.universe(tmp_path / "a.mrec").trajectory
    for number in [*range(6), 3, 0, 5, 1]:
        assert_same_timestep(trajectory[number], expected[number])
    assert mrec.open(tmp_path / "a.mrec").trajectory.steps.tolist() == [0, 5, 6, 7, 8, 9]
    assert mrec.open(tmp_path / "a.mrec").trajectory.times[3] == 11


def test_selection_unsorted_and_repeated(tmp_path):
    universe = odd_universe()
    universe.trajectory.ts.data["weights"] = np.arange(5.0)
    universe.atoms[[4, 3, 3, 0]].write(f"{tmp_path}/a.mrec/", file_format="MREC")
    back = bridge.universe(tmp_path / "a.mrec")
    assert mrec.open(tmp_path / "a.mrec").trajectory is None
    assert back.atoms.names.tolist() == ["O'", "CA", "CA", "Cα"]
    assert (back.atoms.resids.tolist(), len(back.residues), len(back.segments)) == (
        [-3, 0, 0, 7],
        3,
        2,
    )
    assert (back.bonds.indices.tolist(), back.bonds[0].order) == ([[0, 1]], 2)
    assert back.trajectory.ts.data["weights"].tolist() == [4, 3, 3, 0]
    assert back.atoms.positions[:, 0].tolist() == [12, 9, 9, 0]


def test_an_updating_selection_is_ragged(tmp_path):
    universe = mda.Universe(PSF, DCD)
    group = universe.select_atoms("around 4 resid 1", updating=True)
    group.write(tmp_path / "a.mrec.zip", file_format="MREC", frames=[0, 40, 80])
    trajectory = mrec.open(tmp_path / "a.mrec.zip").trajectory
    assert trajectory.layout == "ragged"
    for frame, _ in zip(trajectory, universe.trajectory[[0, 40, 80]], strict=True):
        assert frame["atoms"]["name"].tolist() == group.names.tolist()
        assert frame["bonds"].count == len(group.atoms.intra_bonds)
    with pytest.raises(mrec.InputError, match=r"frames=slice\(0, 1\)"):
        bridge.universe(tmp_path / "a.mrec.zip")
    last = bridge.universe(tmp_path / "a.mrec.zip", frames=slice(2, 3))
    assert last.atoms.names.tolist() == trajectory[2]["atoms"]["name"].tolist()


@pytest.mark.parametrize(
    ("edit", "column"),
    [
        (lambda u: setattr(u.atoms[0], "name", "N"), "name"),
        (lambda u: setattr(u.atoms[0], "mass", 3.0), "mass"),
        (lambda u: setattr(u.atoms[0], "residue", u.residues[3]), "res_id"),
        (lambda u: u.add_TopologyAttr("charges", np.ones(5)), "charge"),
        (lambda u: u.add_bonds([(1, 2)]), None),
    ],
)
def test_a_topology_edited_between_frames_is_not_lost(tmp_path, edit, column):
    universe = odd_universe()
    universe.add_TopologyAttr("masses", np.ones(5))
    with mda.Writer(str(tmp_path / "a.mrec")) as writer:
        writer.write(universe)
        edit(universe)
        writer.write(universe)
    assert_same_topology(bridge.universe(tmp_path / "a.mrec", frames=slice(1, 2)), universe)
    trajectory = bridge.universe(tmp_path / "a.mrec").trajectory
    with pytest.warns(mrec.LossWarning, match=f"{column or 'bonds'}.* change between frames"):
        data = trajectory[1].data
    assert column is None or column in data


def test_append_and_stride(tmp_path, adk):
    _, source = adk
    bridge.save(source, tmp_path / "a.mrec", frames=slice(0, 1))
    with mda.Writer(str(tmp_path / "a.mrec"), append=True) as writer:
        for _ in source.trajectory[10::10]:
            writer.write(source.atoms)
    back = mda.Universe(str(tmp_path / "a.mrec"))
    assert mrec.open(tmp_path / "a.mrec").trajectory.layout == "packed"
    assert_same_topology(back, source)
    assert [ts.time for ts in back.trajectory] == [ts.time for ts in source.trajectory[::10]]
    assert back.trajectory.dt == pytest.approx(10 * source.trajectory.dt)


def test_as_topology_as_trajectory_and_in_chains(adk):
    path, source = adk
    expected = source.trajectory.timeseries(order="fac")
    for files in ((PSF, path), (path, DCD), (path + "/",)):
        universe = mda.Universe(*files)
        assert_same_topology(universe, source)
        assert_identical(universe.trajectory[50].positions, expected[50])
    chain = mda.Universe(PSF, [path, DCD, path]).trajectory
    assert (len(chain), chain[-1].positions.tolist()) == (3 * 98, expected[-1].tolist())
    in_memory = bridge.universe(path, in_memory=True, in_memory_step=7)
    assert_identical(in_memory.trajectory.coordinate_array, expected[::7])


def test_timeseries_is_a_bulk_read_unless_transformed(adk, monkeypatch):
    path, source = adk
    universe = mda.Universe(path)
    group = universe.atoms[[9, 3, 700]]
    expected = source.trajectory.timeseries(order="fac")[90:10:-7, group.indices]
    with monkeypatch.context() as patch:
        patch.delattr(bridge.MRECReader, "_read_frame")
        found = universe.trajectory.timeseries(
            atomgroup=group, start=90, stop=10, step=-7, order="afc"
        )
    assert_identical(found, expected.swapaxes(0, 1))
    universe.trajectory.add_transformations(translate([1, 0, 0]))
    moved = universe.trajectory.timeseries(atomgroup=group, start=90, stop=10, step=-7)
    assert_identical(moved, expected + np.float32([1, 0, 0]))


def test_system_only(tmp_path):
    bridge.save(mda.Universe(PSF), tmp_path / "a.mrec")
    assert mrec.open(tmp_path / "a.mrec").sections == ["meta", "system"]
    universe = mda.Universe(str(tmp_path / "a.mrec"))
    for each in (universe, universe.copy(), pickle.loads(pickle.dumps(universe))):
        assert (len(each.bonds), list(each.trajectory)) == (3365, [])
    assert len(universe.load_new(DCD).trajectory) == 98


def test_residues_of_another_writer_start_anew_when_a_number_comes_round(tmp_path):
    atoms = {
        "res_id": [9, 9, 0, 0, 9, 9, 9],
        "chain": list("AAAAAAB"),
        "icode": ["", "", "", "A", "", "", ""],
    }
    make_store(
        tmp_path / "a.mrec", {f"system/atoms/{name}": values for name, values in atoms.items()}
    )
    universe = bridge.universe(tmp_path / "a.mrec")
    assert universe.atoms.resindices.tolist() == [0, 0, 1, 2, 3, 3, 4]
    assert universe.residues.segids.tolist() == list("AAAAB")


def test_writing_over_the_source(tmp_path, adk):
    path = str(tmp_path / "a.mrec")
    bridge.save(adk[1], path, frames=slice(4))
    universe, before = mda.Universe(path), files_in(tmp_path)
    with pytest.raises(mrec.InputError, match="reads its frames from"):
        universe.atoms[:5].write(path, frames="all")
    assert files_in(tmp_path) == before
    universe.atoms[0].name = "edited"
    bridge.save(universe, path)
    assert_same_universe(bridge.universe(path), universe)


def test_a_failed_group_write_leaves_the_old_record(tmp_path, adk):
    path = str(tmp_path / "a.mrec")
    bridge.save(adk[1], path, frames=slice(2))
    before = files_in(tmp_path)
    universe = mda.Universe(PSF, DCD, transformations=lambda ts: 1 // (50 - ts.frame) * 0 or ts)
    with pytest.raises(ZeroDivisionError):
        universe.atoms.write(path, frames="all")
    assert files_in(tmp_path) == before


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_parallel_rmsd_equals_serial_on_the_source(adk, monkeypatch, method):
    if method not in multiprocessing.get_all_start_methods():
        pytest.skip(f"no {method} here")
    path, source = adk
    monkeypatch.setattr(multiprocessing, "Pool", multiprocessing.get_context(method).Pool)
    parallel = RMSD(mda.Universe(path), select="name CA").run(
        backend="multiprocessing", n_workers=2
    )
    source.trajectory.rewind()
    assert_identical(parallel.results.rmsd, RMSD(source, select="name CA").run().results.rmsd)


def test_analysis_results_as_observables(tmp_path, adk):
    path = tmp_path / "a.mrec"
    bridge.save(adk[1].select_atoms("name CA"), path, frames=slice(5))
    universe = bridge.universe(
        path, transformations=mda.transformations.set_dimensions([80] * 3 + [90] * 3)
    )
    rmsd = RMSD(universe).run().results.rmsd[:, 2]
    rdf = InterRDF(universe.atoms, universe.atoms, nbins=10).run().results
    frames = files_in(path / "trajectory")
    with mrec.open(path, "a") as record:
        record.observables["rmsd"] = mrec.Observable(rmsd * 2, "wrong", "angstrom")
        record.observables["rmsd"] = mrec.Observable(
            rmsd, "C-alpha RMSD", "angstrom", time_dependent=True
        )
        record.observables["rdf"] = mrec.Observable(rdf.rdf, "g(r)", axes=["r"])
    found = mrec.open(path).observables
    assert (found["rmsd"].unit, found["rmsd"].description, found["rdf"].axes) == (
        "angstrom",
        "C-alpha RMSD",
        ["r"],
    )
    assert_identical(found["rmsd"].values, rmsd)
    assert_identical(read_plain(path, "observables/rdf"), rdf.rdf)
    assert files_in(path / "trajectory") == frames


def test_density(tmp_path, adk):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        density = (
            DensityAnalysis(adk[1].select_atoms("name CA"), delta=5.0).run(stop=3).results.density
        )
    bridge.save(density, tmp_path / "a.mrec")
    back = bridge.load_density(tmp_path / "a.mrec")
    assert_identical(
        [back.grid, *back.edges, back.units], [density.grid, *density.edges, density.units]
    )
    frame = mrec.open(tmp_path / "a.mrec").frame
    assert frame["grid"]["density"].sum() * 5**3 == pytest.approx(214)
    assert frame["grid"].units == {"density": "1/angstrom^3"}
    np.testing.assert_allclose(frame.box.origin, [edges[0] + 2.5 for edges in density.edges])
    np.testing.assert_allclose(np.diag(frame.box.vectors), np.multiply(density.grid.shape, 5))
