"""A random system, printed in each way that programs print it, reads as itself."""

import random
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from sweep import first_frame

NAMES = ["N", "CA", "HD21", "O5'", "1HB", "OXT"]
RESIDUES = ["GLY", "DA", "TIP3", "2MG", "NA"]


def system(seed, codes="  AB", first_serial=1, first_residue=None):
    """Residues that differ from their neighbours as little as the format can show."""
    rng, atoms = random.Random(seed), []
    number, chain = first_residue or rng.choice([-2, 1, 997, 9001]), "A"
    for index, code in enumerate(rng.choices(codes, k=6)):
        if first_residue is None and rng.random() < 0.3:
            chain = chr(ord(chain) + 1)
            number = rng.choice([number, 0, 7]) if codes.strip() else rng.choice([10, 20]) + index
        if not (code.strip() and atoms and (atoms[-1].icode, atoms[-1].res_id) == ("", number)):
            number += 1
        residue = rng.choice(RESIDUES)
        for name in rng.sample(NAMES, rng.randint(1, 3)):
            x, y, z = (rng.randint(-999_000, 999_000) / rng.choice([1000, 100_000]) for _ in "xyz")
            atoms.append(
                SimpleNamespace(
                    id=first_serial + len(atoms),
                    name=name,
                    res_name=residue,
                    res_id=number,
                    icode=code.strip(),
                    res_index=index,
                    chain=chain,
                    segid=f"PRO{chain}",
                    type=rng.choice(["1", "75", "302"]),
                    charge=rng.randint(-9999, 9999) / 10_000,
                    mass=rng.choice([1.008, 14.007, 126.904]),
                    x=round(x, 2),
                    y=round(y, 2),
                    z=round(z, 2),
                )
            )
    return atoms


def lines(template, atoms, **derived):
    rows = (vars(a) | {name: get(a) for name, get in derived.items()} for a in atoms)
    return "".join(template.format(**row) + "\n" for row in rows)


XYZ = "{x:8.3f}{y:8.3f}{z:8.3f}"
PDB_LABEL = " {name:<4} {res_name:<4}{chain}"
PDB_ATOM = "ATOM  {id:5}" + PDB_LABEL + "{res_id:4}{icode:1}   " + XYZ
NAMED = "id name res_name res_id res_index"
LARGE = {"codes": " ", "first_serial": 99_997, "first_residue": 9_997}


def overflowing(serial, residue, record="ATOM  "):
    template = record + "{serial}" + PDB_LABEL + "{residue}   " + XYZ + "  1.00  0.00"
    return lambda atoms: lines(
        template, atoms, serial=lambda a: serial(a.id), residue=lambda a: residue(a.res_id)
    )


def psf(flags, template):
    def text(atoms):
        rows = lines(template, atoms, residue=lambda a: f"{a.res_id}{a.icode}")
        return f"PSF {flags}\n\n 1 !NTITLE\n* a\n\n{len(atoms):8} !NATOM\n{rows}\n 1 !NBOND\n 1 2\n"

    return text


def crd(flag, template):
    derived = {"residue": lambda a: f"{a.res_id}{a.icode}", "count": lambda a: a.res_index + 1}
    return lambda atoms: f"* a\n*\n{len(atoms):5}{flag}\n" + lines(template, atoms, **derived)


IN_NM = {axis: lambda a, axis=axis: getattr(a, axis) / 10 for axis in "xyz"}


def gro(form, wrap=100_000):
    template = "{res_id:5}{res_name:<5}{name:>5}{id:5}" + "".join(f"{{{a}:{form}}}" for a in "xyz")
    numbers = {"id": lambda a: a.id % wrap, "res_id": lambda a: int(np.fmod(a.res_id, wrap))}
    return lambda atoms: f"a\n{len(atoms)}\n{lines(template, atoms, **IN_NM, **numbers)} 1 2 3\n"


def g96(atoms):
    template = "{res_id:5} {res_name:<5} {name:<5}{id:7}{x:15.9f}{y:15.9f}{z:15.9f}"
    return f"TITLE\na\nEND\nPOSITION\n# a remark\n{lines(template, atoms, **IN_NM)}END\n"


def mmcif(atoms):
    items = "id label_atom_id label_comp_id auth_asym_id auth_seq_id pdbx_PDB_ins_code"
    heading = "".join(f"_atom_site.{i}\n" for i in f"{items} Cartn_x Cartn_y Cartn_z".split())
    template = '{id} "{name}" {res_name} {chain} {res_id} {icode}\n{x} {y} {z}'
    return f"data_a\nloop_\n{heading}" + lines(template, atoms, icode=lambda a: a.icode or "?")


def mol2(atoms):
    rows = lines("{id} {name}\t{x} {y} {z} C.3 {res_id} {res_name} {charge}", atoms)
    return f"@<TRIPOS>MOLECULE\n\n{len(atoms)} 0\nSMALL\nUSER_CHARGES\n@<TRIPOS>ATOM\n{rows}"


def v2000(atoms):
    rows = lines("{x:10.4f}{y:10.4f}{z:10.4f} C   0  0", atoms)
    return f"a\n\n\n{len(atoms):3}  0  0  0  0  0  0  0  0  0999 V2000\n{rows}M  END\n$$$$\n"


def v3000(atoms):
    rows = lines("{id} C {x} -\n{y} {z} 0", atoms)
    table = f"BEGIN CTAB\nCOUNTS {len(atoms)} 0 0 0 0\nBEGIN ATOM\n{rows}END ATOM\nEND CTAB"
    marked = "".join(f"M  V30 {line}\n" for line in table.splitlines())
    return f"a\n\n\n  0  0  0     0  0            999 V3000\n{marked}M  END\n"


def tinker(cell):
    template = "{id:6}  {name:<4}{x:12.6f}{y:12.6f}{z:12.6f}{type:>6}"
    return lambda atoms: f"{len(atoms):6} a\n{cell}{lines(template, atoms)}"


IN_PDB, IN_PSF = f"{NAMED} icode chain x y z", f"{NAMED} segid type charge mass"
PLAIN = {"codes": " "}
#: The file's name, its text, the columns that it holds, and the kind of system.
SPELLINGS = {
    "pdb": ("a.pdb", lambda a: lines(PDB_ATOM + "  1.00  0.00      PROT", a), IN_PDB, {}),
    "pdb that ends after z": ("a.pdb", lambda a: lines(PDB_ATOM, a), IN_PDB, {}),
    "pdb of CHARMM": (
        "a.pdb",
        lambda atoms: lines(
            "ATOM  {id:5}" + PDB_LABEL + "{residue:8}" + XYZ,
            atoms,
            residue=lambda a: f"{a.res_id}{a.icode}",
        ),
        IN_PDB,
        {"first_residue": 5},
    ),
    "pdb out of its columns": (
        "a.pdb",
        lambda a: lines(PDB_ATOM.replace(XYZ, "{x:9.4f} {y:9.4f} {z:.2f}"), a),
        IN_PDB,
        {},
    ),
    "pdb that wraps": (
        "a.pdb",
        overflowing(lambda n: f"{n % 10**5:5}", lambda n: f"{n % 10**4:4} "),
        IN_PDB,
        LARGE,
    ),
    "pdb with wide numbers": (
        "a.pdb",
        overflowing(lambda n: f"{n:6}", lambda n: f"{n:4}".ljust(5), "HETAT"),
        IN_PDB,
        LARGE,
    ),
    "pdb pushed along": (
        "a.pdb",
        overflowing(lambda n: f"{n:5}", lambda n: f"{n:4} "),
        IN_PDB,
        LARGE,
    ),
    "pdb in hexadecimal": (
        "a.pdb",
        overflowing(
            lambda n: f"{n:5}" if n < 10**5 else f"{n:5x}",
            lambda n: f"{n:4} " if n < 10**4 else f"{n:4x} ",
        ),
        IN_PDB,
        LARGE,
    ),
    "pdbqt": (
        "a.pdbqt",
        lambda a: lines(PDB_ATOM + "  1.00  0.00   {charge:7.4f} OA", a),
        f"{IN_PDB} charge",
        {},
    ),
    "pqr in columns": (
        "a.pqr",
        lambda a: lines(PDB_ATOM + "{charge:8.4f}{mass:9.4f}", a),
        f"{IN_PDB} charge",
        {},
    ),
    "pqr with blanks": (
        "a.pqr",
        lambda a: lines(
            "ATOM {id} {name} {res_name} {chain} {res_id}{icode} {x} {y} {z} {charge} 2", a
        ),
        f"{IN_PDB} charge",
        {},
    ),
    "pqr without chains": (
        "a.pqr",
        lambda a: lines("ATOM {id} {name} {res_name} {res_id} {x} {y} {z} {charge} 1.5 C", a),
        f"{NAMED} x y z charge",
        PLAIN,
    ),
    "psf": (
        "a.psf",
        psf(
            "",
            "{id:8} {segid} {residue:4} {res_name:4} {name:4} {type:4} "
            "{charge:14.6E}{mass:14.4f} 0",
        ),
        IN_PSF,
        {},
    ),
    "psf of CHARMM-GUI": (
        "a.psf",
        psf(
            "EXT CHEQ",
            "{id:10} {segid:8} {residue:8} {res_name:8} {name:8} {type:>4} "
            "{charge:10.6f}{mass:14.5f} 0 0.0 -0.3E-02",
        ),
        IN_PSF,
        {},
    ),
    "psf without segments": (
        "a.psf",
        psf(
            "NAMD",
            "{id:8}      {residue:4} {res_name:4} {name:4} {type:4} {charge:10.6f} {mass:9.4f} 0",
        ),
        f"{NAMED} charge mass",
        PLAIN,
    ),
    "crd": (
        "a.crd",
        crd(
            "",
            "{id:5}{count:5} {res_name:4} {name:4}{x:10.5f}{y:10.5f}{z:10.5f} "
            "{segid} {residue:4.4}   0.00000",
        ),
        f"{NAMED} segid x y z",
        PLAIN,
    ),
    "extended crd": (
        "a.crd",
        crd(
            "  EXT",
            "{id:10}{count:10}  {res_name:8}  {name:8}{x:20.10f}{y:20.10f}{z:20.10f}  "
            "{segid:8}  {residue:8}{mass:20.10f}",
        ),
        f"{NAMED} segid x y z",
        {},
    ),
    "crd with blanks": (
        "a.crd",
        crd("", "{id} {count} {res_name} {name} {x} {y} {z} {segid} {residue} 0.0"),
        f"{NAMED} segid x y z",
        {},
    ),
    "gro": ("a.gro", gro("8.3f"), f"{NAMED} x y z", PLAIN),
    "precise gro": ("a.gro", gro("12.7f"), f"{NAMED} x y z", PLAIN),
    "gro that wraps": ("a.gro", gro("8.3f"), f"{NAMED} x", LARGE | {"first_residue": 99_997}),
    "gro pushed along": ("a.gro", gro("8.3f", 10**9), f"{NAMED} x y z", LARGE),
    "g96": ("a.g96", g96, f"{NAMED} x y z", PLAIN),
    "mmcif": ("a.cif", mmcif, IN_PDB, {}),
    "mol2": ("a.mol2", mol2, f"{NAMED} x y z charge", PLAIN),
    "sdf": ("a.sdf", v2000, "x y z", {}),
    "molfile V3000": ("a.mol", v3000, "x y z", {}),
    "tinker": ("a.xyz", tinker(""), "id name type x y z", {}),
    "tinker with a cell": ("a.xyz", tinker(" 9.0 9.0 9.0 90.0 90.0 90.0\n"), "id name x y z", {}),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_system_reads_as_itself(tmp_path, spelling):
    name, text_of, columns, kind = SPELLINGS[spelling]
    for seed in range(12):
        atoms, path = system(seed, **kind), Path(tmp_path, name)
        path.write_text(text_of(atoms), newline="\r\n" if seed % 2 else "\n")
        found = first_frame(path)["atoms"]
        for column in columns.split():
            expected = [getattr(atom, column) for atom in atoms]
            if isinstance(expected[0], float):
                expected = pytest.approx(expected, abs=1e-4)
            assert found[column].tolist() == expected, (seed, column)
