"""The table's rows for Amber's files, whose suffixes say little about their content."""

from __future__ import annotations

import re

from molrec_bridge.formats.row import MDANALYSIS, Format, Sample

_TESTS = "tests/formats/test_amber.py::"
# A title, the number of atoms and perhaps the time, then numbers of the form F12.7.
_RESTART = re.compile(rb".*\n *\d+( +[-+.\dEeDd]+){0,4} *\r?\n([ \d-]{4}\.\d{7}){3,6} *\r?\n")
# A title, then numbers of the form F8.3.
_TRAJECTORY = re.compile(rb".*\n(.{0,2}R[EX].*\n)?([ \d-]{4}\.\d{3}){3,10} *\r?\n")
_TRAJECTORY_SUFFIXES = ("crd", "mdcrd", "trj", "traj", "x")


def _is_netcdf(file: Sample) -> bool:
    return file.start.startswith((b"CDF\1", b"CDF\2"))


def _is_restart(file: Sample) -> bool:
    if _is_netcdf(file):
        return b"AMBERRESTART" in file.start
    return _RESTART.match(file.start) is not None


def _is_netcdf_trajectory(file: Sample) -> bool:
    return _is_netcdf(file) and re.search(rb"(?s)Conventions.{9}AMBER", file.start) is not None


def _is_text_trajectory(file: Sample) -> bool:
    """Files of velocities and of forces look the same, so the suffix must agree."""
    return file.suffix in _TRAJECTORY_SUFFIXES and _TRAJECTORY.match(file.start) is not None


ROWS = (
    Format(
        MDANALYSIS,
        "INPCRD",
        "Amber restart, text or NetCDF",
        suffixes=("inpcrd", "restrt", "rst7", "rst", "ncrst"),
        recognises=_is_restart,
        reader="amber.restarts:RestartSource",
        bare=True,
        checked_by=_TESTS + "test_a_restart_under_any_suffix",
        note="Told by its content. With velocities, box and time.",
    ),
    Format(
        MDANALYSIS,
        "NCDF",
        "Amber NetCDF trajectory",
        suffixes=("ncdf", "nc"),
        recognises=_is_netcdf_trajectory,
        reader="amber.netcdf:open_trajectory",
        bare=True,
        checked_by=_TESTS + "test_a_netcdf_trajectory_named_like_a_text_one",
        note="Told by its content.",
    ),
    Format(
        MDANALYSIS,
        "TRJ",
        "Amber text trajectory",
        suffixes=("trj", "mdcrd", "crdbox"),
        patterns=("MDCRD", "MDCRD[._-]*"),
        recognises=_is_text_trajectory,
        reader="amber.mdcrd:MdcrdSource",
        bare=True,
        checked_by=_TESTS + "test_box_angles_come_from_the_topology",
        note="Also as `.crd`. It needs `-t`, which gives the angles of its box too.",
    ),
)
