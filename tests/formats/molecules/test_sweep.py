"""Every structure file that the test packages and AmberTools install, against gemmi or ParmEd."""

import os
import warnings
from pathlib import Path

import numpy as np
import pytest
from sweep import files_in, first_frame, package_folders, suffix_of

import molrec_bridge as mrec
from molrec_bridge.formats.text import open_text

pytestmark = pytest.mark.slow


def by_gemmi(path):
    import gemmi

    is_cif = suffix_of(path) in ("cif", "pdbx")
    with open_text(str(path)) as file:
        text = file.read()
    if is_cif:
        structure = gemmi.make_structure_from_block(gemmi.cif.read_string(text)[0])
    else:
        structure = gemmi.read_pdb_string(text)
    places = [(c, r, a) for c in structure[0] for r in c for a in r]
    # gemmi gathers the atoms of residues with one number, so the positions say which is which.
    return {
        "name": [atom.name for _, _, atom in places],
        "res_id": [residue.seqid.num for _, residue, _ in places],
        "icode": [residue.seqid.icode.strip() for _, residue, _ in places],
        "id": [atom.serial for _, _, atom in places],
        "occupancy": [atom.occ for _, _, atom in places],
        "b_factor": [atom.b_iso for _, _, atom in places],
        "xyz": [atom.pos.tolist() for _, _, atom in places],
        "cell": structure.cell.parameters if structure.cell.a > 1 else None,
    }


def by_parmed(path):
    import parmed
    from parmed.tinker import XyzFile

    kind = suffix_of(path)
    found = {
        "psf": parmed.charmm.CharmmPsfFile,
        "crd": parmed.charmm.CharmmCrdFile,
        "gro": lambda name: parmed.gromacs.GromacsGroFile.parse(name, skip_bonds=True),
        "mol2": lambda name: parmed.formats.Mol2File.parse(name, structure=True),
        "pqr": lambda name: parmed.formats.PQRFile.parse(name, skip_bonds=True),
        "sdf": lambda name: parmed.formats.SDFFile.parse(name, structure=True),
    }.get(kind, XyzFile)(str(path))
    if kind == "crd":
        return {"name": found.atname, "res_name": found.resname, "xyz": found.coordinates[0]}
    atoms, values = found.atoms, {}
    if kind != "sdf":
        values["name"] = [atom.name for atom in atoms]
    if kind != "psf":
        values["xyz"] = [(atom.xx, atom.xy, atom.xz) for atom in atoms]
    if kind in ("psf", "gro", "mol2", "pqr"):
        values["res_id"] = [atom.residue.number for atom in atoms]
        values["res_name"] = [atom.residue.name for atom in atoms]
    if kind in ("psf", "mol2", "pqr"):
        values["charge"] = [atom.charge for atom in atoms]
    if kind == "psf":
        values["mass"] = [atom.mass for atom in atoms]
    if kind == "gro":
        values["cell"] = found.box
    elif kind != "pqr":
        values["bonds"] = {frozenset((bond.atom1.idx, bond.atom2.idx)) for bond in found.bonds}
    return values


def differences(frame, theirs):
    atoms = frame["atoms"]
    if "xyz" in theirs and len(theirs["xyz"]) != atoms.count:
        return ["count"]
    ours, found = dict(atoms.columns), []
    own_order = their_order = slice(None)
    if "xyz" in theirs:
        ours["xyz"] = np.column_stack([atoms[axis] for axis in "xyz"])
        if not np.allclose(ours["xyz"], theirs["xyz"], atol=1e-3, equal_nan=True):
            rounded = (np.round(np.array(side["xyz"], "f4"), 3).T for side in (ours, theirs))
            own_order, their_order = map(np.lexsort, rounded)
    for name in theirs.keys() & ours.keys():
        own, other = ours[name][own_order], np.array(theirs[name])[their_order]
        if own.dtype.kind == "f":
            is_same = np.allclose(own, other.astype(float), atol=1e-3, equal_nan=True)
        else:
            is_same = own.tolist() == other.tolist()
        if not is_same:
            found.append(name)
    if "bonds" in theirs:
        bonds = frame.get("bonds") or {"atomi": [], "atomj": []}
        if set(map(frozenset, zip(bonds["atomi"], bonds["atomj"], strict=True))) != theirs["bonds"]:
            found.append("bonds")
    if "cell" in theirs:
        from ase.geometry import cell_to_cellpar

        own = cell_to_cellpar(frame.box.vectors.T) if frame.box else np.zeros(6)
        if not np.allclose(own, 0 if theirs["cell"] is None else theirs["cell"], atol=0.01):
            found.append("cell")
    return sorted(found)


def outcome(path):
    """What differs, or who refuses the file."""
    oracle = by_gemmi if suffix_of(path) in ("pdb", "ent", "cif", "pdbx", "pdbqt") else by_parmed
    try:
        with warnings.catch_warnings(action="ignore"):
            theirs = oracle(path)
    except Exception:
        theirs = None
    try:
        frame = first_frame(path)
    except mrec.InputError:
        return "we refuse" if theirs else "both refuse"
    return " ".join(differences(frame, theirs)) if theirs else "it refuses"


SUFFIXES = {"pdb", "ent", "cif", "pdbx", "pdbqt", "pqr", "psf", "crd", "gro", "mol2", "sdf"}
SUFFIXES |= {"txyz", "arc"}


def installed_files():
    folders = package_folders("MDAnalysisTests", "parmed", "mdtraj", "openmm", "gemmi")
    if amber := os.environ.get("AMBERHOME"):
        folders.append(Path(amber, "dat"))
    return files_in(folders, SUFFIXES)


#: By the format's specification, or by what the file was made to show, we are right about these.
SETTLED = {
    # gemmi and ParmEd do not follow numbers that outgrow their columns.
    "icode res_id": "5digitResid.pdb",
    "res_id": "adk_oplsaa.pdb residwrap.gro residwrap_0base.gro",
    "id": "xl_serial.pdb",
    # gemmi keeps the last model's CRYST1, and reads one that is out of its columns by them.
    "cell": "cryst_then_model.pdb model_then_cryst.pdb test_topology.pdb nucl_res.pdb",
    # It has none of the 49 atoms that it counts.
    "we refuse": "BrokenMolecule.mol2",
    # Broken on purpose, or tar archives under another name.
    "both refuse": "adk_notop_BAD.psf empty_atom.gro cryst_then_model.pdb.gz "
    "cryst_then_model.pdb.bz2 model_then_cryst.pdb.gz model_then_cryst.pdb.bz2",
}


def test_installed_files_read_as_the_oracle_reads_them():
    files = installed_files()
    assert len(files) > 150
    settled = {(name, result) for result, names in SETTLED.items() for name in names.split()}
    found = [(path.name, outcome(path)) for path in files]
    assert {(name, result) for name, result in found if result not in ("", "it refuses")} <= settled
    assert sum(not result for _, result in found) > 0.8 * len(files)
