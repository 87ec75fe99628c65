"""Structure files with several models or molecules. The right values are those in each text."""

import gzip
import os
import random
import subprocess
import sys
import warnings
from pathlib import Path

import ase.io
import MDAnalysis as mda
import mmtf
import numpy as np
import pytest
from MDAnalysisTests import datafiles as md
from places import INPUTS

import molrec_bridge as mrec
from molrec_bridge.errors import Notices
from molrec_bridge.formats.contract import WHOLE, Job
from molrec_bridge.formats.detection import input_format
from molrec_bridge.formats.molecules.atoms import counted
from molrec_bridge.formats.table import open_source
from molrec_bridge.options import Options

pytestmark = pytest.mark.usefixtures("here")


def frames_of(name, text=None, **options):
    if text is not None:
        Path(name).write_text(text, encoding="utf-8")
    mrec.convert(name, "out.mrec", force=True, verify=True, **options)
    with mrec.open("out.mrec") as record:
        return list(record.trajectory or [record.frame])


def column(frames, name):
    return [frame["atoms"][name].tolist() for frame in frames]


def bonds(frame):
    if "bonds" not in frame:
        return set()
    ends = zip(frame["bonds"]["atomi"].tolist(), frame["bonds"]["atomj"].tolist(), strict=True)
    return {tuple(sorted(pair)) for pair in ends}


def atom(serial, element, x, residue=1):
    return (
        f"ATOM  {serial:>5} {element:<4} MOL A{residue:>4}    {x:8.3f}   1.000   2.000"
        f"  1.00  0.00          {element:>2}\n"
    )


def cryst(a):
    return f"CRYST1{a:9.3f}   11.000   12.000  90.00  90.00  90.00 P 1           1\n"


def model(*lines):
    return "MODEL        1\n" + "".join(lines) + "ENDMDL\n"


CO, NN = atom(1, "C", 0) + atom(2, "O", 1.25), atom(1, "N", 0) + atom(2, "N", 1.5)
OCO = atom(1, "O", 0) + atom(2, "C", 1) + atom(3, "O", 2)
PDB = (
    cryst(10)
    + model(CO, "CONECT    1    2\n")
    + model(NN)
    + cryst(20)
    + model(OCO, "CONECT    2    1    3\n")
)


def test_pdb_models_have_their_own_atoms_cells_and_bonds():
    frames = frames_of("a.pdb", PDB)
    assert column(frames, "element") == [["C", "O"], ["N", "N"], ["O", "C", "O"]]
    assert column(frames, "x") == [[0, 1.25], [0, 1.5], [0, 1, 2]]
    assert [frame.box.vectors[0, 0] for frame in frames] == [10, 10, 20]
    assert list(map(bonds, frames)) == [{(0, 1)}, set(), {(0, 1), (1, 2)}]
    assert [str(atoms.symbols) for atoms in ase.io.read("out.mrec", ":")] == ["CO", "N2", "OCO"]
    assert column(frames_of("a.pdb", frames="::-2"), "x") == [[0, 1, 2], [0, 1.25]]


@pytest.mark.parametrize(
    "text",
    [
        cryst(10) + model(CO) + cryst(20) + model(CO) + "CONECT    1    2\nEND\n",
        model(CO) + cryst(10) + model(CO) + cryst(20) + "CONECT    1    2\n",
        model(cryst(10), CO, "CONECT    1    2\nEND\n") + model(cryst(20), CO, "END\n"),
        cryst(10) + CO + "END\n" + cryst(20) + CO + "CONECT    1    2\nEND\n",
        model(cryst(10), CO)
        + model(cryst(20), atom(3, "C", 0), atom(4, "O", 1.25))
        + "CONECT    1    2\n",
    ],
    ids=["usual", "cell after", "END inside", "only END", "serials run on"],
)
def test_the_ways_to_divide_a_pdb_trajectory(text):
    frames = frames_of("a.pdb", text)
    assert [frame.box.vectors[0, 0] for frame in frames] == [10, 20]
    assert list(map(bonds, frames)) == [{(0, 1)}] * 2
    assert mda.Universe("out.mrec").trajectory.n_frames == 2


def test_bonds_are_not_given_to_other_atoms_with_the_same_serials():
    with pytest.warns(mrec.LossWarning, match="CONECT"):
        frames = frames_of("a.pdb", model(CO) + model(NN) + "CONECT    1    2\n")
    assert list(map(bonds, frames)) == [{(0, 1)}, set()]


@pytest.mark.parametrize(
    ("fields", "numbers"),
    [
        ("9999 2710 2710 2711", [9999, 10000, 10000, 10001]),
        ("9999 2710 2719 271a 2720 1", [9999, 10000, 10009, 10010, 10016, 1]),
        ("9999 A000 A00F A010", [9999, 10000, 10015, 10016]),
        ("9999 A000 A00F A00G A00Z A010", [9999, 10000, 10015, 10016, 10035, 10036]),
        ("ZZZZ a000", [10000 + 26 * 36**3 - 1, 10000 + 26 * 36**3]),
        ("9998 9999 0 1", [9998, 9999, 10000, 10001]),
        ("9999 0 5000 9999 0 7 3", [9999, 10000, 15000, 19999, 20000, 20007, 3]),
        ("9999 10000 10001 5", [9999, 10000, 10001, 5]),
        ("9999 **** ****", [9999, 10000, 10001]),
        ("-1 0 9001 10 9999 1", [-1, 0, 9001, 10, 9999, 1]),
    ],
    ids=[
        "VMD",
        "VMD with letters",
        "OpenMM",
        "hybrid-36",
        "its lower case",
        "wrap",
        "twice",
        "wide",
        "stars",
        "none",
    ],
)
def test_numbers_that_outgrow_their_columns(fields, numbers):
    assert counted(fields.split(), 4).tolist() == numbers


def test_numbers_as_openmm_writes_them():
    from openmm.app.pdbfile import _formatIndex

    numbers = list(range(1, 80_000))
    assert counted([_formatIndex(number, 4) for number in numbers], 4).tolist() == numbers


@pytest.mark.parametrize("serials", [("186a0", "186a1"), ("A0000", "A0001")])
def test_bonds_between_atoms_past_99999(serials):
    text = (
        atom(99999, "O", 0, 9999) + atom(serials[0], "C", 1, 2710) + atom(serials[1], "O", 2, 2711)
    )
    [frame] = frames_of("a.pdb", text + "CONECT{}99999{}\n".format(*serials))
    assert frame["atoms"]["id"].tolist() == [99999, 100000, 100001]
    assert frame["atoms"]["res_id"].tolist() == [9999, 10000, 10001]
    assert bonds(frame) == {(0, 1), (1, 2)}


def test_a_pdb_title_gives_time_and_step():
    titled = "".join(f"TITLE     water t= {n * 2.5:.5f} step= {n}000\n{model(CO)}" for n in (1, 2))
    assert [(f.time, f.step) for f in frames_of("a.pdb", titled)] == [(2.5, 1000), (5, 2000)]


GRO = "{}\n    1\n    1SOL     OW    1   0.125   0.250   0.500\n   2.00000   2.00000   2.00000\n"


@pytest.mark.parametrize("count", [1, 2])
def test_a_gro_title_gives_time_and_step(count):
    last = frames_of("a.gro", GRO.format("water t= 250.00000 step= 125000") * count)[-1]
    assert (last.time, last.step, last["atoms"]["x"].tolist()) == (250, 125000, [1.25])
    assert frames_of("a.gro", GRO.format("at= 5, dt=2"))[0].time is None


def test_remarks_in_any_encoding_under_an_ascii_locale():
    Path("utf8.pdb").write_bytes(f"REMARK 1.5 Å\n{CO}".encode())
    Path("latin.pdb").write_bytes(f"REMARK 1.5 Å\n{CO}".encode("latin-1"))
    Path("utf8.gro").write_bytes(GRO.format("Müller").encode())
    script = "import sys, molrec_bridge as m\nfor f in sys.argv[1:]: m.convert(f, f + '.mrec')"
    locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    names = ["utf8.pdb", "latin.pdb", "utf8.gro"]
    subprocess.run([sys.executable, "-c", script, *names], env=os.environ | locale, check=True)
    assert [mrec.open(f"{name}.mrec").frame["atoms"]["x"][-1] for name in names] == [1.25] * 3


def test_a_pdb_that_announces_more_models():
    with pytest.warns(mrec.AssumptionWarning, match="announces 20 models, and has atoms for 1"):
        frames_of("a.pdb", "NUMMDL    20\n" + model(CO))


def test_docking_poses_are_frames():
    line = "ATOM      1  O   UNL     1    {:8.3f}   1.000   2.000  0.00  0.00    -0.250 OA\n"
    poses = [model("ROOT\n", line.format(x), "ENDROOT\n", line.format(x + 1)) for x in (3, 5)]
    frames = frames_of("a.pdbqt", "".join(poses))
    assert column(frames, "x") == [[3, 4], [5, 6]]
    assert column(frames, "charge") == [[-0.25, -0.25]] * 2


def test_pqr_models_have_their_own_charges():
    line = "ATOM      1  N   MET     1     {:7.3f}  26.307  10.410 {:7.4f} 1.8500\n"
    frames = frames_of("a.pqr", model(line.format(1, -0.25)) + model(line.format(2, 0.5)))
    assert (column(frames, "x"), column(frames, "charge")) == ([[1], [2]], [[-0.25], [0.5]])


MMCIF = """data_x
_entry.id x
loop_
""" + "".join(
    f"_atom_site.{name}\n"
    for name in [
        "group_PDB",
        "id",
        "type_symbol",
        "label_atom_id",
        "label_alt_id",
        "label_comp_id",
        "label_asym_id",
        "label_seq_id",
        "Cartn_x",
        "Cartn_y",
        "Cartn_z",
        "occupancy",
        "B_iso_or_equiv",
        "auth_seq_id",
        "auth_asym_id",
        "pdbx_PDB_model_num",
    ]
)


@pytest.mark.parametrize(("element", "layout"), [("C", "packed"), ("N", "ragged")])
def test_mmcif_models_are_frames(element, layout):
    rows = [("C", 0.5, 1), ("O", 1.5, 1), (element, 2.5, 2), ("O", 3.5, 2)]
    text = MMCIF + "".join(
        f"ATOM {n} {e} {e} . GLY A 1 {x} 0 0 1 0 1 A {number}\n"
        for n, (e, x, number) in enumerate(rows, start=1)
    )
    frames = frames_of("a.cif", text)
    assert column(frames, "x") == [[0.5, 1.5], [2.5, 3.5]]
    assert column(frames, "element") == [["C", "O"], [element, "O"]]
    assert mrec.convert("a.cif", "b.mrec").layout == layout


def test_mmtf_models_are_frames():
    decoded = mmtf.parse_gzip(md.MMTF_gz)
    frames = frames_of(md.MMTF_gz)
    assert len(frames) == decoded.num_models == 2
    assert np.ravel(column(frames, "x")) == pytest.approx(decoded.x_coord_list, abs=1e-5)
    assert [len(bonds(frame)) for frame in frames] == [decoded.num_bonds // 2] * 2
    assert frames[0].box is None


def test_mmtf_keeps_elements_and_bond_orders():
    [frame] = frames_of(md.MMTF)
    atoms, bonded = frame["atoms"], frame["bonds"]
    names = zip(atoms["name"][bonded["atomi"]], atoms["name"][bonded["atomj"]], strict=True)
    orders = set(zip(names, bonded["order"].tolist(), strict=True))
    assert {order for pair, order in orders if pair == ("C", "O")} == {2}
    assert {order for pair, order in orders if pair == ("O3'", "P")} == {1}
    assert bonded.count == mmtf.parse(md.MMTF).num_bonds
    assert set(atoms["element"][atoms["name"] == "CA"]) == {"C"}


@pytest.mark.parametrize("name", ["a.pdb", "a.xpdb"])
def test_residue_numbers_of_five_digits(name):
    def model(element):
        lines = atom(1, element, 0, 9999) + atom(2, element, 1, 1000).replace("1000 ", "10001")
        return f"MODEL\n{lines}ENDMDL\n"

    frames = frames_of(name, model("C") + model("N"))
    assert column(frames, "element") == [["C", "C"], ["N", "N"]]
    assert column(frames, "res_id") == [[9999, 10001]] * 2


def mol2(name, charge_model, atoms, bonds):
    head = f"@<TRIPOS>MOLECULE\n{name}\n{len(atoms)} {len(bonds)}\nSMALL\n{charge_model}\n\n"
    return "\n".join([head + "@<TRIPOS>ATOM", *atoms, "@<TRIPOS>BOND", *bonds, ""])


MOL2 = mol2(
    "co", "GASTEIGER", ["1 C 0 0 0 C.1 1 LIG 0.25", "2 O 1.25 0 0 O.2 1 LIG -0.25"], ["1 1 2 3"]
) + mol2(
    "",
    "NO_CHARGES",
    ["7 N1 0 0 0 N.1 1 LIG 0.5", "3 N2 1 0 0 N.1 1 LIG 0", "5 O 2 0 0 O.2 1 LIG -0.5"],
    ["1 7 3 3", "2 3 5 1"],
)


CRYSIN = "@<TRIPOS>CRYSIN\n4 5 6 90 90 90 1 1\n"


def test_mol2_molecules_have_their_own_atoms_and_bonds():
    frames = frames_of("a.mol2", MOL2)
    assert column(frames, "element") == [["C", "O"], ["N", "N", "O"]]
    assert column(frames, "x") == [[0, 1.25], [0, 1, 2]]
    assert column(frames, "charge") == [[0.25, -0.25], [0.5, 0, -0.5]]
    assert list(map(bonds, frames)) == [{(0, 1)}, {(0, 1), (1, 2)}]
    assert frames[1]["bonds"]["order"].tolist() == [3, 1]
    crystal, *others = frames_of("a.mol2", MOL2.replace("1 1 2 3\n", "1 1 2 3\n" + CRYSIN) + MOL2)
    assert crystal.box.vectors.diagonal().tolist() == [4, 5, 6]
    assert [frame.box for frame in others] == [None] * 3


SDF = (INPUTS / "sdf-many-molecules/three.sdf").read_text()
V3000 = """heavy water


  0  0  0     0  0            999 V3000
M  V30 BEGIN CTAB
M  V30 COUNTS 2 1 0 0 0
M  V30 BEGIN ATOM
M  V30 4 O 0.25 0 0 0 -
M  V30 CHG=-1
M  V30 9 H 1.25 0 0 0 MASS=2
M  V30 END ATOM
M  V30 BEGIN BOND
M  V30 1 1 9 4
M  V30 END BOND
M  V30 END CTAB
M  END
>  <id>  (1)
007

> <pe>
-3.5

> <note>
two
lines

$$$$
"""


def test_sdf_molecules_have_their_own_atoms_bonds_and_data():
    frames = frames_of("a.sdf", SDF + V3000)
    assert column(frames, "element") == [["O", "H"], ["N", "N"], ["O", "C", "O"], ["O", "H"]]
    assert column(frames, "x") == [[0, 0.96], [0, 1.1], [-1.16, 0, 1.16], [0.25, 1.25]]
    assert [frame["bonds"]["order"].tolist() for frame in frames] == [[1], [3], [2, 2], [1]]
    assert column(frames[::3], "formal_charge") == [[-1, 0]] * 2
    assert column(frames[3:], "isotope") == [[0, 2]]
    assert frames[0].meta == {"title": "a", "score": 1.5}
    assert frames[3].meta == {
        "title": "heavy water",
        "id": "007",
        "sdf_pe": -3.5,
        "note": "two\nlines",
    }
    assert ase.io.read("out.mrec", 2).info["score"] == 1.5


def test_sdf_wedges_are_kept():
    old = "\n\n\n  2  1\n 0 0 0 C\n 1 0 0 F\n  1  2  1  6\nM  END\n$$$$\n"
    frames = frames_of("a.sdf", old + V3000.replace("1 1 9 4", "1 1 9 4 CFG=1"))
    assert [frame["bonds"]["wedge"].tolist() for frame in frames] == [["down"], ["up"]]


def test_sdf_isotopes_have_their_masses():
    text = (
        "\n\n\n  4  0\n 0 0 0 C\n 1 0 0 D\n 2 0 0 O\n 3 0 0 Tc\n"
        "M  ISO  3   1  13   2   2   4 199\nM  END\n$$$$\n"
    )
    with pytest.warns(mrec.AssumptionWarning, match="Tc-199, whose mass is taken to be 199"):
        frames_of("a.sdf", text)
    expected = pytest.approx([13.003355, 2.014102, 15.999, 199])
    assert ase.io.read("out.mrec").get_masses() == expected
    assert mda.Universe("out.mrec").atoms.masses == expected


def test_any_known_isotope_has_its_measured_mass():
    [frame] = frames_of("a.sdf", "\n\n\n  1  0\n 0 0 0 Tc\nM  ISO  1   1  99\nM  END\n$$$$\n")
    assert frame["atoms"]["mass"] == pytest.approx([98.90625], abs=1e-5)


@pytest.mark.parametrize("encoding", ["latin-1", "utf-8", "utf-8-sig"])
def test_text_keeps_its_letters_in_either_encoding(encoding):
    text = "Å\n\n\n  1  0\n 0 0 0 C\nM  END\n> <IC50>\n5 µM\n\n$$$$\n"
    Path("a.sdf").write_text(text, encoding=encoding, newline="\r\n")
    mrec.convert("a.sdf", "a.mrec")
    assert ase.io.read("a.mrec").info == {"title": "Å", "IC50": "5 µM"}


PAIR = "@<TRIPOS>MOLECULE\nOH\n2 0\n\n@<TRIPOS>ATOM\n1 H 0 0 0 H\n2 O 0 0 1 O.3\n"


def test_a_space_group_is_kept():
    assert frames_of(md.MMTF)[0].meta["space_group"] == mmtf.parse(md.MMTF).space_group
    for number, expected in ((1, None), (14, "14")):
        [frame] = frames_of("a.mol2", f"{PAIR}@<TRIPOS>CRYSIN\n9 9 9 90 90 90 {number} 1\n")
        assert frame.meta.get("space_group") == expected


def test_docking_scores_go_with_their_poses():
    line = "ATOM      1  O   UNL     1       0.000   1.000   2.000  0.00  0.00    -0.250 OA\n"
    poses = [model(f"REMARK VINA RESULT:  {score}  0.000  1.500\n", line) for score in (-7.5, -6.0)]
    assert [f.meta["vina_affinity"] for f in frames_of("a.pdbqt", "".join(poses))] == [-7.5, -6]
    text = "".join(f"##########   Grid Score:  {score}\n\n{PAIR}" for score in (-30.5, -2.25))
    assert [f.meta["dock_Grid_Score"] for f in frames_of("b.mol2", text)] == [-30.5, -2.25]


def test_formal_charges_of_a_mol2_and_radicals_of_a_molfile():
    [frame] = frames_of("a.mol2", f"{PAIR}@<TRIPOS>UNITY_ATOM_ATTR\n2 1\ncharge -1\n")
    assert frame["atoms"]["formal_charge"].tolist()[:2] == [0, -1]
    atom = "    0.0000    0.0000    {}.0000 O   0  0\n"
    table = f"  2  0  0  0  0  0  0  0  0  0999 V2000\n{atom.format(0)}{atom.format(1)}"
    [frame] = frames_of("a.mol", f"\n\n\n{table}M  RAD  1   2   3\nM  END\n")
    assert frame["atoms"]["radical"].tolist() == [0, 3]


LINKED = """data_{}
_symmetry.space_group_name_H-M 'P 21 21 21'
loop_
_atom_site.group_PDB _atom_site.id _atom_site.label_atom_id _atom_site.label_alt_id
_atom_site.label_comp_id _atom_site.label_asym_id _atom_site.auth_seq_id
_atom_site.Cartn_x _atom_site.Cartn_y _atom_site.Cartn_z
ATOM 1 SG . CYS A 1 0 0 {}
ATOM 2 SG A CYS A 9 2 0 0
ATOM 3 SG B CYS A 9 2 1 0
HETATM 4 C . CMO B 20 5 0 0
HETATM 5 O . CMO B 20 6 0 0
loop_
_struct_conn.conn_type_id _struct_conn.ptnr1_label_asym_id _struct_conn.ptnr1_auth_seq_id
_struct_conn.ptnr1_label_atom_id _struct_conn.ptnr1_symmetry _struct_conn.ptnr2_label_asym_id
_struct_conn.ptnr2_auth_seq_id _struct_conn.ptnr2_label_atom_id
_struct_conn.pdbx_ptnr2_label_alt_id _struct_conn.ptnr2_symmetry
disulf A 1 SG 1_555 A 9 SG B 1_555
hydrog A 1 SG 1_555 B 20 O ? 1_555
covale A 1 SG 1_555 B 20 C ? 2_555
_chem_comp_bond.comp_id CMO _chem_comp_bond.atom_id_1 C _chem_comp_bond.atom_id_2 O
loop_
_atom_site_anisotrop.id _atom_site_anisotrop.U[1][1] _atom_site_anisotrop.U[2][2]
_atom_site_anisotrop.U[3][3] _atom_site_anisotrop.U[1][2] _atom_site_anisotrop.U[1][3]
_atom_site_anisotrop.U[2][3]
4 0.1 0.2 0.3 0.04 0.05 0.06
"""


def test_each_mmcif_block_has_its_bonds_displacements_and_space_group():
    frames = frames_of("a.cif", LINKED.format("a", 1) + LINKED.format("b", 2))
    assert [z[0] for z in column(frames, "z")] == [1, 2]
    assert [list(map(tuple, bonds(frame))) for frame in frames] == [[(0, 2), (3, 4)]] * 2
    assert frames[1].meta["space_group"] == "P 21 21 21"
    tensors = frames[1]["atoms"]["anisou"]
    assert tensors[3].tolist() == [[0.1, 0.04, 0.05], [0.04, 0.2, 0.06], [0.05, 0.06, 0.3]]
    assert np.isnan(tensors[0]).all()


def test_an_sdf_item_may_change_its_type():
    text = SDF.replace("1.5\n", "2\n", 1).replace("1.5\n", "N/A\n", 1)
    assert [frame.meta["score"] for frame in frames_of("a.sdf", text)] == [2, "N/A", 1.5]


def test_a_molfile_with_wide_numbers_and_old_style_charges():
    text = (
        "\n  examples          2D\n\n  2  0  0  0  0  0  0  0  0  0999 V2000\n"
        "-1234.5000-2345.2500    0.0000 Na  0  3\n    1.0000    0.0000    0.0000 D   0  0\nM  END\n"
    )
    with pytest.warns(mrec.AssumptionWarning, match="2D"):
        [frame] = frames_of("a.mol", text)
    found = [frame["atoms"][name].tolist() for name in ("element", "y", "formal_charge", "isotope")]
    assert found == [["Na", "H"], [-2345.25, 0], [1, 0], [0, 2]]


SAMPLES = {"a.pdb": PDB, "a.mol2": MOL2, "a.sdf": SDF + V3000}


@pytest.mark.parametrize("name", SAMPLES)
def test_models_as_people_save_them(name):
    expected = frames_of(name, SAMPLES[name])
    saved = b"\xef\xbb\xbf" + SAMPLES[name].replace("\n", "\r\n").encode() + b"\r\n \r\n"
    Path(name.upper() + ".gz").write_bytes(gzip.compress(saved))
    assert frames_of(name.upper() + ".gz") == expected


@pytest.mark.parametrize(
    ("name", "text", "whole"),
    [
        ("a.pdb", model(CO) * 2 + "MODEL        3\n" + atom(1, "C", 0), 2),
        ("a.pdb", model(CO) * 2 + "MODEL        3\n", 2),
        ("a.pdb", CO + "END\n" + CO[:-35], 1),
        ("a.pdb", CO + "END\nATO", 1),
        ("a.pdb", model(CO) * 2 + "MOD", 2),
        ("a.mol2", MOL2[: MOL2.rindex("2 3 5")], 1),
        ("a.mol2", MOL2[: MOL2.rindex("5 O")], 1),
        ("a.sdf", SDF[: SDF.rindex("  2  3  2")], 2),
        ("a.sdf", SDF + V3000[:200], 3),
    ],
)
def test_a_cut_last_model(command, name, text, whole):
    Path(name).write_text(text)
    error = command.fails("convert", name, "a.mrec")
    assert "cut short" in error and f"-n :{whole}" in error
    assert len(frames_of(name, frames=f":{whole}")) == whole


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.pdb", "MODEL 1\n" + CO),
        ("a.pdb", CO[:-13]),
        ("a.pdb", CO + atom(3, "CL", 0)[:77]),
        ("a.sdf", SDF[:-8]),
    ],
)
def test_a_last_model_that_may_be_cut(command, name, text):
    Path(name).write_text(text)
    assert "taken to be whole" in command("convert", name, "a.mrec")


@pytest.mark.parametrize("end", ["A", "ATO", "HETAT", "ANIS", "TE"])
def test_a_pdb_file_that_stops_within_a_line(command, end):
    Path("a.pdb").write_text(CO + end)
    assert "cut short" in command.fails("convert", "a.pdb", "a.mrec")


@pytest.mark.parametrize("end", [CO[:-1], CO + "TER", CO + "EN", CO + "CONECT    1    2"])
def test_a_pdb_file_needs_no_last_line_end(end):
    with warnings.catch_warnings(action="error", category=mrec.LossWarning):
        assert column(frames_of("a.pdb", end), "element") == [["C", "O"]]


@pytest.mark.parametrize("end", ["CONE", "CONECT", "CONECT    2", "CONECT   12   1"])
def test_a_pdb_file_that_stops_within_its_bonds(end):
    with pytest.warns(mrec.LossWarning, match="lacks some bonds"):
        [frame] = frames_of("a.pdb", CO + atom(12, "O", 3) + "CONECT    1    2\n" + end)
    assert bonds(frame) == {(0, 1)}


def test_an_absurd_count_is_refused(command):
    Path("a.sdf").write_text(V3000.replace("COUNTS 2", "COUNTS 99999999999999"))
    assert "99999999999999 atoms" in command.fails("convert", "a.sdf", "a.mrec")


@pytest.mark.parametrize("name", SAMPLES)
def test_mangled_files_give_frames_or_our_own_error(name):
    rng, outcomes = random.Random(12), set()
    for _ in range(150):
        text = SAMPLES[name]
        at = rng.randrange(len(text))
        filler = rng.choice(["", "\n", "-", "9" * 12, "nan", "é", "\0", " ", text[:at]])
        text = rng.choice([text[:at], text[:at] + filler + text[at + rng.randrange(20) :]])
        Path(name).write_text(text, encoding="utf-8")
        job = Job(Options.of({}), Notices(silent=True))
        with job.cleanup, warnings.catch_warnings(action="ignore"):
            try:
                source = open_source(name, name, input_format(name, None, None), job)
                for parts in source.read(WHOLE):
                    assert {len(c) for c in parts.joined()["atoms"].values()} == {
                        parts.atom_count()
                    }
                outcomes.add("read")
            except mrec.InputError:
                outcomes.add("refused")
    assert outcomes == {"read", "refused"}


def test_g96_frames_have_their_velocities_and_clock():
    def snapshot(step, x):
        row = f"    1 SOL   OW         1    {x}    1.6    1.7\nEND\n"
        return f"TIMESTEP\n {step} {step / 500}\nEND\nPOSITION\n{row}VELOCITY\n{row}"

    text = "TITLE\nA BOX of water\nEND\n" + snapshot(100, 0.25) + snapshot(200, 0.5)
    frames = frames_of("a.g96", text)
    assert column(frames, "x") == [[2.5], [5]]
    assert np.ravel(column(frames, "vx")) == pytest.approx([2.5, 5])
    assert [(frame.step, frame.time) for frame in frames] == [(100, 0.2), (200, 0.4)]
    with pytest.raises(mrec.InputError, match=r"cut short.*-n :1"):
        frames_of("a.g96", text[:-4])


@pytest.mark.parametrize(("kind", "lengths"), [(0, None), (1, [20, 30, 40])])
def test_a_gromos_trajectory_under_any_name(kind, lengths):
    box = f"GENBOX\n {kind}\n 2.0 3.0 4.0\n 90.0 90.0 90.0\n 0.0 0.0 0.0\n 0.0 0.0 0.0\nEND\n"
    with warnings.catch_warnings(action="ignore"):
        [frame] = frames_of("a.trj", f"TITLE\na\nEND\nPOSITIONRED\n 0.25 0.5 1.0\nEND\n{box}")
    assert frame["atoms"]["y"].tolist() == [5]
    assert (frame.box and frame.box.vectors.diagonal().tolist()) == lengths


@pytest.mark.parametrize(
    ("labels", "residues", "chains"),
    [
        (["PROAB", "GLYAB", "LYSAB", "VALAB"], ["PRO", "GLY", "LYS", "VAL"], ["AB"] * 4),
        (["LYSHA", "CYSHA", "HISHA", "GLY A"], ["LYSH", "CYSH", "HISH", "GLY"], ["A"] * 4),
    ],
)
def test_a_chain_of_two_letters_is_no_part_of_a_residues_name(labels, residues, chains):
    line = "ATOM  {0:5}  CA  {1}{0:4}    {0:8.3f}   0.000   0.000  1.00  0.00           C\n"
    frames = frames_of("a.pdb", "".join(line.format(*each) for each in enumerate(labels, 1)))
    assert (column(frames, "res_name"), column(frames, "chain")) == ([residues], [chains])
