"""The table's rows for structure files."""

from __future__ import annotations

import re

from molrec_bridge.formats.row import ASE, MDANALYSIS, Extra, Format, Omission, Sample

_TESTS = "tests/formats/test_molecules.py::"


def _is_mmcif(file: Sample) -> bool:
    return file.suffix == "cif" and bool(re.search(rb"(?m)^_(entry\.id|atom_site\.)", file.start))


_ANISOTROPY = "anisotropic displacements"
_SYMMETRY = "a space group, and so symmetry copies of its atoms"
_CRYST1_SYMMETRY = Omission(_SYMMETRY, rb"CRYST1.{49}(?!P ?1(?: {2}| ?$))[ABCFHIPR] ?-?\d")
_PDB_OMISSIONS = (Omission(_ANISOTROPY, rb"\nANISOU"), _CRYST1_SYMMETRY)

ROWS = (
    Format(
        MDANALYSIS,
        "PDB",
        "Protein Data Bank",
        suffixes=("pdb", "ent"),
        reader="molecules.pdb:PdbSource",
        omissions=_PDB_OMISSIONS,
        checked_by=_TESTS + "test_pdb_models_have_their_own_atoms_cells_and_bonds",
        note="Models may differ in their atoms, and may end in END, as VMD writes them. "
        "Numbers may be hexadecimal or hybrid-36, and residue numbers may have five digits.",
    ),
    Format(
        MDANALYSIS,
        "XPDB",
        "PDB with five-digit residue numbers",
        suffixes=("xpdb",),
        reader="molecules.pdb:PdbSource",
        omissions=_PDB_OMISSIONS,
        checked_by=_TESTS + "test_residue_numbers_of_five_digits",
    ),
    Format(
        MDANALYSIS,
        "PDBQT",
        "AutoDock PDBQT",
        suffixes=("pdbqt",),
        reader="molecules.pdb:PdbqtSource",
        omissions=(Omission("docking scores", rb"REMARK VINA RESULT"), _CRYST1_SYMMETRY),
        checked_by=_TESTS + "test_docking_poses_are_frames",
    ),
    Format(
        MDANALYSIS,
        "PQR",
        "PQR",
        suffixes=("pqr",),
        reader="molecules.pdb:PqrSource",
        omissions=(_CRYST1_SYMMETRY,),
        checked_by=_TESTS + "test_pqr_models_have_their_own_charges",
    ),
    Format(
        MDANALYSIS,
        "MMCIF",
        "PDBx/mmCIF",
        suffixes=("mmcif",),
        recognises=_is_mmcif,
        reader="molecules.ensembles:MmcifSource",
        extra=Extra("mmcif", "gemmi"),
        omissions=(
            Omission(_ANISOTROPY, rb"_atom_site_anisotrop\."),
            Omission(_SYMMETRY, rb"[._]name_H-M(?:_alt)? +['\"]?(?!P ?1(?:['\"]|\s*$))[A-Z]"),
            Omission("bonds", rb"_struct_conn\.id|_chem_comp_bond\."),
        ),
        checked_by=_TESTS + "test_mmcif_models_are_frames",
        note="A `.cif` file is told from a small-molecule CIF by its content. "
        "It needs MDAnalysis 2.11.",
    ),
    Format(
        MDANALYSIS,
        "MMTF",
        "MMTF",
        suffixes=("mmtf",),
        reader="molecules.ensembles:MmtfSource",
        # In MessagePack, a short string follows a byte that is 0xA0 plus its length.
        omissions=(Omission(_SYMMETRY, rb"spaceGroup(?!\xa2P1|\xa3P 1)[\xa2-\xbf][ABCFHIPR]"),),
        checked_by=_TESTS + "test_mmtf_models_are_frames",
    ),
    Format(
        MDANALYSIS,
        "MOL2",
        "Tripos MOL2",
        suffixes=("mol2",),
        reader="molecules.mol2:Mol2Source",
        omissions=(
            Omission("formal charges", rb"@<TRIPOS>UNITY_ATOM_ATTR"),
            Omission("docking scores", rb"^#{10} .*Score"),
            Omission(_SYMMETRY, rb"@<TRIPOS>CRYSIN\s+(?:\S+[ \t]+){6}(?![01]\b)\d"),
        ),
        checked_by=_TESTS + "test_mol2_molecules_have_their_own_atoms_and_bonds",
    ),
    *(
        Format(
            ASE,
            name,
            title,
            suffixes=suffixes,
            reader="molecules.sdf:SdfSource",
            omissions=(
                Omission("radicals", rb"^M  RAD|^M  V30 .* RAD="),
                Omission("S-groups", rb"^M  STY|^M  V30 BEGIN SGROUP"),
            ),
            checked_by=_TESTS + "test_sdf_molecules_have_their_own_atoms_bonds_and_data",
            note=note,
        )
        for name, title, suffixes, note in (
            ("sdf", "MDL SD file", ("sdf", "sd"), "Data items become per-frame keys."),
            ("mol", "MDL molfile", ("mol",), "V2000 or V3000."),
        )
    ),
    Format(
        MDANALYSIS,
        "GRO",
        "GROMACS GRO",
        suffixes=("gro",),
        reader="molecules.gro:open_gro",
        checked_by=_TESTS + "test_a_gro_title_gives_time_and_step",
    ),
    Format(
        ASE,
        "gromos",
        "GROMOS-96",
        suffixes=("g96",),
        reader="molecules.g96:G96Source",
        checked_by=_TESTS + "test_g96_frames_have_their_velocities_and_clock",
    ),
    Format(
        MDANALYSIS,
        "TPR",
        "GROMACS run input",
        suffixes=("tpr",),
        reader="molecules.tpr:open_tpr",
        checked_by="tests/engines/test_tpr.py::test_a_tpr_has_the_state_that_gmx_dump_shows",
        note="Its coordinates need MDAnalysis 2.10.",
    ),
)
