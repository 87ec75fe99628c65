"""The table's rows for the files of other simulation programs."""

from __future__ import annotations

import re

from molrec_bridge.formats.row import ASE, MDANALYSIS, Extra, Format, Sample

_GSD_MAGIC = (0x65DF65DF65DF65DF).to_bytes(8, "little")


def _is_dcd(file: Sample) -> bool:
    """The length of the first record, in four or eight bytes of either order, then its name."""
    return re.match(rb"(T\0{3}|\0{3}T|T\0{7}|\0{7}T)CORD", file.start) is not None


def _is_history(file: Sample) -> bool:
    return re.match(rb"(.*\n *\d +\d .*\n)?timestep *\d+ +\d+ +\d +\d ", file.start) is not None


ROWS = (
    Format(
        MDANALYSIS,
        "LAMMPS",
        "DCD written by LAMMPS",
        recognises=lambda file: _is_dcd(file) and b"Written by LAMMPS" in file.start[:300],
        reader="simulations.dcd:DcdSource",
        bare=True,
        checked_by="tests/engines/test_lammps_outputs.py::test_a_dcd_agrees_with_the_dump",
        note="It needs the unit style, in which its time step is given.",
    ),
    Format(
        MDANALYSIS,
        "DCD",
        "DCD (CHARMM, NAMD, OpenMM, CP2K)",
        suffixes=("dcd",),
        recognises=_is_dcd,
        reader="simulations.dcd:DcdSource",
        bare=True,
        checked_by="tests/formats/test_dcd.py::test_each_byte_order_and_marker",
        note="Steps follow from the header. CHARMM's cell keeps the file's own axes.",
    ),
    Format(
        MDANALYSIS,
        "GSD",
        "HOOMD-blue GSD",
        suffixes=("gsd",),
        recognises=lambda file: file.start.startswith(_GSD_MAGIC),
        reader="simulations.gsd:GsdSource",
        extra=Extra("gsd", "gsd"),
        checked_by="tests/formats/test_gsd.py::test_everything_may_change_between_frames",
        note="It states no units: give them with `--units`. Logged values become observables.",
    ),
    Format(
        MDANALYSIS,
        "H5MD",
        "H5MD",
        suffixes=("h5md", "h5", "hdf5"),
        reader="simulations.h5md:H5mdSource",
        extra=Extra("h5md", "h5py"),
        bare=True,
        checked_by="tests/formats/test_h5md.py::test_units_and_a_fixed_box",
        note="The largest particle group is read, with the observables.",
    ),
    Format(
        ASE,
        "dlp-history",
        "DL_POLY HISTORY",
        suffixes=("history",),
        patterns=("HISTORY", "HISTORY[._-]*"),
        recognises=_is_history,
        reader="simulations.dlpoly:HistorySource",
        checked_by="tests/formats/test_dlpoly.py::test_history_has_units_and_a_clock",
    ),
    Format(
        ASE,
        "dlp4",
        "DL_POLY CONFIG and REVCON",
        suffixes=("config", "revcon"),
        patterns=("*REVCON*", "CFGMIN", "CONFIG", "CONFIG[._-]*"),
        reader="simulations.dlpoly:ConfigSource",
        checked_by="tests/formats/test_dlpoly.py::test_a_revcon_has_units_and_a_clock",
    ),
    *(
        Format(
            MDANALYSIS,
            name,
            f"DL_POLY {name}, with `--engine mdanalysis`",
            reader="simulations.dlpoly_mdanalysis:DlPolyUniverseSource",
        )
        for name in ("CONFIG", "HISTORY")
    ),
)
