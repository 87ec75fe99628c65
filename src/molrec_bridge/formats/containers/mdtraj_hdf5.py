"""MDTraj's HDF5 files: the variables of Amber's convention in nm, and a topology as JSON."""

from __future__ import annotations

import json
from typing import Any

import numpy as np

from molrec_bridge.formats.amber.convention import VECTORS, ConventionSource, Variable
from molrec_bridge.formats.contract import OWN, Extra, Format, Sample
from molrec_bridge.formats.text import decompressed, open_bytes
from molrec_bridge.model import Block, Frame
from molrec_bridge.model.quantities import RESIDUE_INDEX, SEGMENT_NAME

_FROM_NM = {"coordinates": 10, "velocities": 10, "forces": 0.1, "cell_lengths": 10}
#: These are in kJ/mol and K.
_KEYS = {"potentialEnergy": "pe", "kineticEnergy": "ke", "temperature": "temp"}
_ORDERS = {"Single": 1, "Double": 2, "Triple": 3, "Aromatic": 1.5, "Amide": 1}


class MdtrajSource(ConventionSource):
    def _set_up(self) -> None:
        import h5py

        self.path = decompressed(self.path, self.job)
        file = self.job.cleanup.enter_context(h5py.File(self.path, "r", locking=False))
        variables = {
            _KEYS.get(name, name): Variable(data, _FROM_NM.get(name, 1), True, name in VECTORS)
            for name, data in file.items()
            if isinstance(data, h5py.Dataset) and data.dtype.kind == "f"
        }
        if others := sorted(file.keys() - {*variables, *_KEYS, "topology"}):
            self.job.notices.lost(f"{self.name} has {' and '.join(others)}, which are not read")
        lengths = [len(variable.data) for variable in variables.values()]
        self._adopt(variables, min(lengths), max(lengths))
        if "topology" in file:
            self.system = self._system = _system_of(json.loads(file["topology"][0]))
            self.names_atoms = True

    def _add_others(self, frame: Frame, samples: dict[str, Any]) -> None:
        frame.meta |= {name: samples.pop(name).item() for name in _KEYS.values() if name in samples}
        super()._add_others(frame, samples)


def _system_of(topology: dict[str, Any]) -> Frame:
    members = [
        (atom, residue, chain)
        for chain in topology["chains"]
        for residue in chain["residues"]
        for atom in residue["atoms"]
    ]
    atoms, residues, chains = zip(*sorted(members, key=lambda row: row[0]["index"]), strict=True)
    texts = {
        "name": [atom["name"] for atom in atoms],
        # VS is a virtual site, and D a hydrogen.
        "element": [{"VS": "", "D": "H"}.get(a["element"], a["element"]) for a in atoms],
        "res_name": [residue["name"] for residue in residues],
        "chain": [chain.get("chain_id") or "" for chain in chains],
        SEGMENT_NAME: [residue.get("segmentID") or "" for residue in residues],
    }
    block = Block({name: np.array(words, object) for name, words in texts.items() if any(words)})
    block[RESIDUE_INDEX] = np.array([residue["index"] for residue in residues], np.uint64)
    block["res_id"] = [residue.get("resSeq", residue["index"]) for residue in residues]
    system = Frame({"atoms": block})
    if bonds := topology.get("bonds"):
        system["bonds"] = dict(zip(("atomi", "atomj"), np.transpose(bonds).copy(), strict=True))
        orders = [_ORDERS.get(b["type"]) or b["order"] for b in topology.get("bond_metadata", ())]
        if any(orders):
            system["bonds"]["order"] = np.array(orders, float)
    return system


def _is_mdtraj(file: Sample) -> bool:
    """The attribute that says so may lie anywhere in the file."""
    if not file.start.startswith(b"\x89HDF"):
        return False
    try:
        import h5py

        with open_bytes(file.path) as stream, h5py.File(stream, "r") as content:
            return "Pande" in str(content.attrs.get("conventions"))
    except (ImportError, OSError, EOFError):  # the reader says what is missing or damaged
        return b"Pande" in file.start


MDTRAJ_HDF5 = Format(
    OWN,
    "mdtraj-hdf5",
    "MDTraj HDF5",
    recognises=_is_mdtraj,
    reader=MdtrajSource,
    binary=True,
    extra=Extra("h5md", "h5py"),
    checked_by="tests/formats/containers/test_mdtraj_hdf5.py::test_what_mdtraj_wrote",
    checked_against="MDTraj",
    note="Told by its content. With its topology and energies.",
)
