"""The files that MDAnalysis ships come back exactly, with all their oddities."""

import MDAnalysis as mda
import pytest
from comparing import assert_same_universe
from MDAnalysisTests import datafiles

import molrec_bridge as mrec
import molrec_bridge.mdanalysis as bridge

# Names in MDAnalysisTests.datafiles: a topology, with its trajectory after a plus.
NAMES = """
ALIGN CRD DLP_CONFIG_minimal DLP_HISTORY_minimal DMS_DOMAINS ENT FHIAIMS GMS_SYMOPT GMX_TOP
GRO_sameresid_diffresname GSD_long H5MD_xvf HoomdXMLdata INPCRD ITP ITP_nomass LAMMPScnt
LAMMPSDUMP_additional_columns LAMMPSDUMP_non_linear LAMMPSdata_many_bonds MMTF MMTF_skinny
mol2_molecule NAMDBIN PDB_charges PDB_conect PDB_full PDBQT_tyrosol PQR_icodes TPR_NNPOT_2025_0
TRR_multi_frame TXYZ WIN_ARC XPDB_small XTC_multi_frame COORDINATES_TOPOLOGY+COORDINATES_TNG
COORDINATES_TOPOLOGY+COORDINATES_TRR COORDINATES_TOPOLOGY+COORDINATES_XYZ PFncdf_Top+PFncdf_Trj
PRM+TRJ PRM_NCBOX+TRJ_NCBOX PRMncdf+NCDF RANDOM_WALK_TOPO+RANDOM_WALK
TRC_PDB_SOLV+TRC_TRAJ_SOLV TRZ_psf+TRZ waterPSF+waterDCD XYZ_five+INPCRD PSF_cmap
PDB_multiframe
"""
KEYWORDS = {
    "DLP_CONFIG_minimal": {"format": "CONFIG"},
    "DLP_HISTORY_minimal": {"format": "HISTORY"},
    "GMX_TOP": {"topology_format": "ITP", "include_dir": datafiles.GMX_DIR},
    "LAMMPSDUMP_additional_columns": {"format": "LAMMPSDUMP", "additional_columns": True},
    "LAMMPSDUMP_non_linear": {"format": "LAMMPSDUMP"},
    "XPDB_small": {"topology_format": "XPDB"},
}
NEEDS = {"GSD_long": "gsd", "COORDINATES_TOPOLOGY+COORDINATES_TNG": "pytng"}


@pytest.mark.filterwarnings("ignore::UserWarning:MDAnalysis", "ignore:Reader has no dt")
@pytest.mark.parametrize("name", NAMES.split())
def test_round_trip(tmp_path, name):
    if name in NEEDS:
        pytest.importorskip(NEEDS[name])
    if not all(hasattr(datafiles, part) for part in name.split("+")):
        pytest.skip("this release of MDAnalysisTests does not have the file")
    if name == "LAMMPSDUMP_additional_columns" and mda.__version__.startswith("2.9."):
        pytest.skip("this release of MDAnalysis cannot read the file")
    source = mda.Universe(
        *(getattr(datafiles, p) for p in name.split("+")), **KEYWORDS.get(name, {})
    )
    for layout in ("auto", "ragged"):
        bridge.save(source, tmp_path / "u.mrec", layout=layout)
        assert_same_universe(bridge.universe(tmp_path / "u.mrec"), source)
    assert mrec.validate(tmp_path / "u.mrec") == mrec.Report()
