"""Writing LAMMPS data files."""

from __future__ import annotations

from collections import Counter
from typing import Any

import numpy as np
from ase.data import atomic_masses, atomic_numbers

from molrec_bridge.adapter.packing import vectors
from molrec_bridge.conversion.formats.lammps.data import COEFFICIENTS, IMAGES, RELATIONS, STYLES
from molrec_bridge.errors import InputError, Notices
from molrec_bridge.model import Array, Block, Frame
from molrec_bridge.model.box import standard_form
from molrec_bridge.model.conventions import ENDPOINTS, POSITION, VELOCITY


def _numbered_types(block: Block, *fallbacks: str) -> tuple[Array, list[str]]:
    """Each row's type number, and the label of each number."""
    name = next((n for n in ("type_id", "type", *fallbacks) if n in block), None)
    words = ["1"] * block.count if name is None else list(map(str, block[name].tolist()))
    if all(word.isdecimal() and 0 < int(word) < 1 << 20 for word in words):
        numbers = np.array(words, int)
        return numbers, [str(n + 1) for n in range(numbers.max(initial=0))]
    labels = {word: number + 1 for number, word in enumerate(dict.fromkeys(words))}
    return np.array([labels[word] for word in words]), list(labels)


def _split_by_element(types: Array, labels: list[str], elements: Array, notices: Notices) -> None:
    """A substitution in ASE leaves the old type, under which LAMMPS would take it for the host."""
    pairs = Counter(zip(types.tolist(), elements.tolist(), strict=True))
    owners: dict[int, str] = {}
    for (number, element), _ in pairs.most_common():
        if element not in ("", "X") and owners.setdefault(number, element) != element:
            labels.append(element)
            types[(types == number) & (elements == element)] = len(labels)
            notices.assumed(
                f"atom type {labels[number - 1]} has both {owners[number]} and {element}, "
                f"so {element} gets the new type {len(labels)}"
            )


def _each_once(name: str, block: Block) -> Block:
    """A PDB file lists each bond from both ends, and LAMMPS would apply its force twice."""
    if "type_id" in block:  # LAMMPS's own, where a repeated term is meant
        return block
    ends = np.stack([block[end] for end in ENDPOINTS[: RELATIONS[name]]], axis=1).astype(int)
    if name != "impropers":
        ends = np.where(ends[:, :1] > ends[:, -1:], ends[:, ::-1], ends)
    terms = np.column_stack([ends, _numbered_types(block)[0]])
    rows = np.sort(np.unique(terms, axis=0, return_index=True)[1])
    return Block({column: values[rows] for column, values in block.items()})


def write_data(path: str, frame: Frame, style: str, notices: Notices) -> None:
    """`frame` is in the units of `style`. LAMMPS wants a along x, so everything is rotated."""
    atoms, box = frame["atoms"], frame.box
    if box is None or not box.volume:
        raise InputError("a LAMMPS data file needs a cell with a volume, and the frame has none")
    signs = (1, 1, 1 if np.linalg.det(box.vectors) > 0 else -1)  # LAMMPS's cells are right-handed
    rotation, upper = standard_form(box.vectors * signs)
    cell = (upper + 0.0).tolist()
    low = (box.origin @ rotation).tolist()
    types, labels = _numbered_types(atoms, "element", "name")
    if "element" in atoms:
        _split_by_element(types, labels, atoms["element"], notices)
    relations = {n: _each_once(n, frame[n]) for n in RELATIONS if n in frame and frame[n].count}
    numbered = {name: _numbered_types(block) for name, block in relations.items()}
    lines = [
        f"LAMMPS data file from molrec-bridge, units = {style}",
        "",
        f"{atoms.count} atoms",
        f"{len(labels)} atom types",
    ]
    for name, block in relations.items():
        lines += [f"{block.count} {name}", f"{len(numbered[name][1])} {name[:-1]} types"]
    lines += ["", *(f"{low[i]} {low[i] + cell[i][i]} {n}lo {n}hi" for i, n in enumerate(POSITION))]
    tilts = cell[0][1], cell[0][2], cell[1][2]
    lines += ["{} {} {} xy xz yz".format(*tilts)] * any(tilts)
    ids = atoms.get("id")
    if ids is None or ids.min() < 1 or len(np.unique(ids)) < atoms.count:
        ids = np.arange(1, atoms.count + 1)

    def section(title: str, *columns: Any) -> None:
        rows = zip(*(np.asarray(column).tolist() for column in columns), strict=True)
        lines.extend(["", title, "", *(" ".join(map(str, row)) for row in rows)])

    masses = atoms.get("mass")
    if masses is None and "element" in atoms and style in ("real", "metal", "electron"):
        masses = atomic_masses[
            [atomic_numbers.get(symbol, 0) for symbol in atoms["element"].tolist()]
        ]
    if masses is not None:
        by_type = np.ones(len(labels))
        by_type[types - 1] = masses
        # LAMMPS has one mass for each type; otherwise they are left out, and listed as lost.
        if np.array_equal(by_type[types - 1], masses):
            section(
                "Masses", np.arange(len(labels)) + 1, by_type, [f"# {label}" for label in labels]
            )
    lines += ["", frame.meta[COEFFICIENTS]] if COEFFICIENTS in frame.meta else []
    has_molecules, has_charges = bool(relations) or "mol_id" in atoms, "charge" in atoms
    atom_style = [["atomic", "charge"], ["molecular", "full"]][has_molecules][has_charges]
    known = {
        "id": ids,
        "type": types,
        "mol_id": atoms.get("mol_id", np.ones(atoms.count, int)),
        "charge": atoms.get("charge"),
    }
    known |= dict(zip(POSITION, (vectors(atoms, POSITION) @ rotation).T, strict=True))
    images = []
    if set(IMAGES) <= atoms.keys():
        images = [atoms[name].astype(int) * sign for name, sign in zip(IMAGES, signs, strict=True)]
    section(f"Atoms # {atom_style}", *(known[name] for name in STYLES[atom_style].split()), *images)
    if "vx" in atoms:
        section("Velocities", ids, *(vectors(atoms, VELOCITY) @ rotation).T)
    for name, block in relations.items():
        ends = [ids[block[end].astype(int)] for end in ENDPOINTS[: RELATIONS[name]]]
        section(name.title(), np.arange(block.count) + 1, numbered[name][0], *ends)
    with open(path, "w", encoding="utf-8", newline="\n") as stream:
        stream.write("\n".join(lines) + "\n")
