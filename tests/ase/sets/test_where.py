"""Selections give the rows that a real `ase.db` database gives."""

import ase.db
import ase.io
import numpy as np
import pytest
from ase import Atoms
from training_sets import plain_set, varied_set

import molrec_bridge
from molrec_bridge import AssumptionWarning, InputError
from molrec_bridge.ase import Trajectory, decoder

OPERATORS = ["<", "<=", "=", "!=", ">=", ">"]
WORDS = [
    "Cu",
    "H2O",
    "CuAu",
    "H2",
    "Pt",
    "energy",
    "forces",
    "fmax",
    "smax",
    "strain",
    "constraints",
    "calculator",
    "generation",
    "-weight",
    "converged=True",
    "converged=False",
    "formula=H",
    "formula=CuO",
    "pbc=TTT",
    "pbc=TTF",
    "pbc!=FFF",
    "2<natoms<=5",
    "-1<energy<0.5",
    "config_type=bulk",
    "config_type!=slab",
    "config_type>c",
    "config_type=1",
    "weight=heavy",
    "calculator=unknown",
    "calculator=emt",
    "calculator!=emt",
    "Pt=0",
    "0<H<3",
    "energy!=nan",
]
LIMITS = {"H": [0, 1, 2], "Cu": [0, 1], "natoms": [2, 5], "id": [7, 40], "energy": [-0.5, 0.3]}
LIMITS |= {"fmax": [0, 1.5, 2.5], "smax": [1, 2], "volume": [200, 300], "mass": [60.5, 250.5]}
LIMITS |= {"charge": [-1, 0, 1], "magmom": [0, 1], "generation": [1, 2], "weight": [0.5, 1]}


def random_query(rng):
    def term():
        if rng.random() < 0.4:
            return rng.choice(WORDS)
        key = rng.choice(list(LIMITS))
        return f"{key}{rng.choice(OPERATORS)}{rng.choice(LIMITS[key])}"

    return ",".join(term() for _ in range(rng.integers(1, 4)))


@pytest.fixture(scope="module")
def both(tmp_path_factory):
    """The same structures as a record and as a database."""
    folder, images = tmp_path_factory.mktemp("where"), varied_set(48, seed=3)
    for number, atoms in enumerate(images):
        atoms.info["number"] = number
        if atoms.calc and number % 5 == 0:
            atoms.calc.name = "EMT"
        if atoms.calc and number % 11 == 0:
            atoms.calc.results |= {"energy": np.nan, "forces": np.full((len(atoms), 3), np.nan)}
    ase.io.write(folder / "set.mrec", images)
    database = ase.db.connect(folder / "set.db")
    with database:
        for atoms in images:
            database.write(atoms, **{k: v for k, v in atoms.info.items() if k != "virial"})
    return folder / "set.mrec", database


def rows_of(database, query):
    return [row.id - 1 for row in database.select(query, columns=["id"], sort="id")]


def test_seeded_queries_give_the_rows_of_a_database(both):
    path, database = both
    frames, rng = Trajectory(path), np.random.default_rng(0)
    queries = ["", *WORDS, *(random_query(rng) for _ in range(60))]
    sizes = set()
    for query in queries:
        expected = rows_of(database, query)
        assert list(frames.where(query)._frames) == expected, query
        sizes.add(len(expected))
    assert len(sizes) > 20


@pytest.mark.parametrize("query", ["Cu>0,fmax<2.5", "constraints,fmax>1", "id>30,-weight,volume>1"])
def test_the_converter_picks_the_same_rows(both, here, query):
    path, database = both
    molrec_bridge.convert(path, "out.mrec", where=query, verify=True)
    assert Trajectory("out.mrec").values("number").tolist() == rows_of(database, query) != []


def test_selections_chain_and_build_no_atoms(here, monkeypatch):
    images = plain_set(30)
    ase.io.write("a.mrec", images[:20])
    ase.io.write("b.mrec", images[20:])
    with monkeypatch.context() as patch:
        patch.delattr(decoder, "new_atoms")
        chosen = (
            Trajectory(["a.mrec", "b.mrec"], keys=["stress"])[::-1].where("Cu").where("energy<0")
        )
    expected = [a for a in images[::-1] if 29 in a.numbers and a.get_potential_energy() < 0]
    assert list(chosen) == expected != []


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("Cu>few", "cannot parse"),
        ("energy<low", "cannot parse"),
        ("a=b=c", "cannot parse"),
        ("fmax<small", "compared with a number"),
        ("Cu > 0", "no blanks"),
        ("pbc=True", "pbc=TTF"),
        ("age<1d", "when each frame was written"),
    ],
)
def test_a_query_that_cannot_be_meant_is_refused(both, query, message):
    with pytest.raises(InputError, match=message):
        Trajectory(both[0]).where(query)


def test_a_key_that_no_frame_has_is_pointed_out(both):
    with pytest.warns(AssumptionWarning, match="'configtype'.*config_type"):
        assert len(Trajectory(both[0]).where("configtype=bulk")) == 0
    with pytest.warns(AssumptionWarning, match="'stress' stands for an info key.*smax"):
        Trajectory(both[0]).where("stress")


def test_no_match_leaves_no_output(both, command):
    assert "none of the 48 frames matches 'Pt'" in command.fails(
        "convert", both[0], "out.xyz", "--where", "Pt"
    )


def test_a_query_may_use_the_old_or_the_new_name(here):
    images = plain_set(12)
    ase.io.write("set.mrec", images)
    expected = [e for e in (a.get_potential_energy() for a in images) if e < 0]
    for query in ("energy<0", "dft<0"):
        molrec_bridge.convert("set.mrec", "a.mrec", where=query, rename="energy=dft", force=True)
        assert Trajectory("a.mrec").values("dft").tolist() == expected


def test_unique_drops_only_exact_repeats(here):
    first = Atoms("CO", [[0, 0, 0], [1, 0, 0]], cell=[3, 3, 3], info={"number": 0})
    images = [first.copy() for _ in range(7)]
    images[1].positions[1, 0] += 1e-15
    images[2].numbers[0] = 7
    images[3].cell[2, 2] = 4
    images[4].positions[0, 0] = -0.0
    images[5].set_tags(1)
    images[6] = images[3].copy()
    for number, atoms in enumerate(images):
        atoms.info["number"] = number
    ase.io.write("a.mrec", images[:5])
    ase.io.write("b.traj", images[5:])
    molrec_bridge.convert(["a.mrec", "b.traj"], "out.mrec", unique=True, verify=True)
    assert Trajectory("out.mrec").values("number").tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize("query", ["(" * 5000 + "H" + ")" * 5000, "energy<" + "9" * 400])
def test_a_query_beyond_reason_is_refused(tmp_path, query):
    ase.io.write(tmp_path / "a.mrec", Atoms("H"))
    with pytest.raises(InputError, match=r"too deeply|too large"):
        Trajectory(tmp_path / "a.mrec").where(query)
