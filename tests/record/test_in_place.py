"""A change in place to what a writer hands out is saved, or raises."""

import copy

import numpy as np
import pytest
from generators import water
from plain_zarr import read_plain

import molrec_bridge as mrec

CHANGES = {
    "column": "record.system['atoms']['mass'][0] = 2.0",
    "new column": "record.system['atoms']['charge'] = [1.0, 1.0]",
    "null": "record.system['atoms']['rank'][0] = np.ma.masked",
    "key": "record.frame.meta['pe'] = 2.0",
    "nested key": "record.frame.meta['tags'].append('b')",
    "cell": "record.frame.box.vectors[0, 0] = 9",
    "no cell": "record.frame.box = None",
    "own section": "del record['best']['atoms']['y']",
    "values": "record.observables['rdf'].values[0] = 5",
    "arithmetic": "record.observables['rdf'].values *= 2",
    "unit": "record.observables['rdf'].unit = 'nm'",
    "extra": "record.observables['rdf'].extra['bins'].append(2)",
    "document": "record['notes']['steps'].append(2)",
}


@pytest.fixture
def path(tmp_path):
    rank = np.ma.MaskedArray([1.0, 2.0], [False, True])
    with mrec.open(tmp_path / "a.mrec", "w", sync=False) as record:
        record.system = mrec.Frame({"atoms": {"mass": [1.0, 1.0], "rank": rank}})
        meta = {"pe": 1.0, "tags": ["a"]}
        record.frame = mrec.Frame({"atoms": {"x": [0, np.nan]}}, meta=meta, box=mrec.Box(np.eye(3)))
        record["best"] = mrec.Frame({"atoms": {"x": [0.0], "y": [0.0]}})
        record["notes"] = {"steps": [1]}
        record.observables["rdf"] = mrec.Observable([1.0, np.nan], "", extra={"bins": [1]})
    return tmp_path / "a.mrec"


class InMemory(dict):
    """A record's sections as ordinary objects."""

    __getattr__ = dict.__getitem__

    def __init__(self, record):
        names = "system", "frame", "best", "notes"
        self.update(copy.deepcopy({name: record[name] for name in names}))
        self["observables"] = copy.deepcopy(dict(record.observables))

    def is_like(self, other):
        rdfs = (repr(vars(each.observables["rdf"])) for each in (self, other))
        sections = [name for name in self if name != "observables"]
        return len(set(rdfs)) == 1 and all(self[name] == other[name] for name in sections)


def change(name, record):
    exec(CHANGES[name], {"record": record, "np": np})


@pytest.mark.parametrize("name", CHANGES)
def test_a_writer_saves_it(path, name):
    expected = InMemory(mrec.open(path))
    change(name, expected)
    assert not InMemory(mrec.open(path)).is_like(expected)
    with mrec.open(path, "a", sync=False) as record:
        change(name, record)
        assert InMemory(record).is_like(expected)
    assert InMemory(mrec.open(path)).is_like(expected)


def test_each_flush_saves_and_closing_ends_it(path):
    with mrec.open(path, "a", sync=False) as record:
        system = record.system
        record.system = system
        for mass in (2.0, 3.0):
            system["atoms"]["mass"][0] = mass
            record.flush()
            assert read_plain(path, "system/atoms/mass")[0] == mass
    with pytest.raises(ValueError, match="read-only"):
        system["atoms"]["mass"][0] = 4.0
    with pytest.raises(ValueError, match="read-only"):
        mrec.open(path, "a").system["atoms"]["mass"][0] = 4.0


def test_what_is_stored_elsewhere_leaves_its_source(path):
    with mrec.open(path, "a", sync=False) as record:
        rdf = record.observables["rdf"]
        rdf.values *= 2
        record.observables["twice"] = rdf
    assert [read_plain(path, f"observables/{name}")[0] for name in ("rdf", "twice")] == [1, 2]


def test_changes_around_a_truncation(tmp_path):
    record = mrec.open(tmp_path / "a.mrec", "w", sync=False)
    record.trajectory.extend(map(water, range(3)))
    record.observables["gap"] = mrec.Observable(np.zeros(3), "", time_dependent=True)
    gap = record.observables["gap"]
    gap.values[0] = 1
    record.trajectory.truncate(2)
    gap.values[1] = 1
    with pytest.raises(mrec.InputError, match="observables/gap are not saved"):
        record.close()
    assert read_plain(tmp_path / "a.mrec", "observables/gap").tolist() == [1, 0]
