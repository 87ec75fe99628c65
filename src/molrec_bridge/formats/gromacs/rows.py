"""The GROMACS trajectory formats that have a reader of ours."""

from molrec_bridge.formats.row import MDANALYSIS, MDANALYSIS_WRITER, Format

ROWS = (
    Format(
        MDANALYSIS,
        "XTC",
        "GROMACS XTC",
        suffixes=("xtc",),
        reader="gromacs.xtc:XtcSource",
        writer=MDANALYSIS_WRITER,
        bare=True,
        checked_by="tests/formats/test_xtc.py::test_the_frames_are_those_of_mdanalysis",
    ),
)
