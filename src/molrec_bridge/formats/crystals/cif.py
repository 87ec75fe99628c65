"""CIF files of crystals and small molecules. gemmi reads their syntax and knows the space groups.

As in ASE, a site that species share is one atom, of the commonest. `info["occupancy"]` has the
shares, under each atom's number in `spacegroup_kinds`.
"""

from __future__ import annotations

import functools
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, cast

import numpy as np

from molrec_bridge.errors import InputError
from molrec_bridge.formats.ase_files import EncodedAtoms
from molrec_bridge.formats.contract import (
    ASE,
    Format,
    Job,
    Omission,
    OutputFile,
    Stream,
    may_end_early,
)
from molrec_bridge.formats.crystals.symmetry import Lookup, Symmetry, stated_symmetries
from molrec_bridge.formats.text import open_text, plain_copy
from molrec_bridge.formats.writers import in_units
from molrec_bridge.model import Array, Parts
from molrec_bridge.model.box import standard_form
from molrec_bridge.model.quantities import unescaped

if TYPE_CHECKING:
    from ase import Atoms
    from ase.cell import Cell
    from gemmi import cif

_CELL = ("length_a", "length_b", "length_c", "angle_alpha", "angle_beta", "angle_gamma")
_CHARGES = ("atom_site_charge", "atom_site_partial_charge", "atom_type_partial_charge")
# Files written by hand seldom quote the symbol, though it has blanks.
_BARE_SYMBOL = re.compile(r"(?mi)^( *_\S*name_(?:H-M\S*|Hall) +)([-A-Z][^'\"#\n]*?) *$")
_OTHER_SYMBOLS = {"D": "H", "Wat": "O"}
_DEUTERIUM = 2.01355
#: In Å. Atoms that are closer are on one site.
_SAME_PLACE = 0.01
#: What the shares of one site may add up to, as they are rounded.
_FULL = 1.05


def _lookup(block: cif.Block) -> Lookup:
    """Tags go without their underscore, in lower case, and with an underscore for any dot."""
    from gemmi import cif

    tags: list[str] = []
    for item in block:
        if item.loop:
            tags += item.loop.tags
        elif item.pair:
            tags.append(cast("tuple[str, str]", item.pair)[0])
    spelled = {tag[1:].lower().replace(".", "_"): tag for tag in tags}

    def values(*names: str) -> list[str]:
        for name in filter(spelled.__contains__, names):
            if any(texts := list(map(cif.as_string, block.find_values(spelled[name])))):
                return texts
        return []

    return values


def _numbers(texts: list[str], blank: float) -> Array:
    """A number may have its uncertainty after it, in brackets."""
    return np.array([float(text.partition("(")[0]) if text else blank for text in texts])


def _formula(values: Lookup) -> dict[str, float]:
    terms = re.findall(r"([A-Z][a-z]?)([\d.]*)", "".join(values("chemical_formula_sum")))
    return {symbol: float(count or 1) for symbol, count in terms}


class CifSource(EncodedAtoms):
    """Each data block with atoms is a frame."""

    def _stream(self) -> Iterator[Callable[[], Parts]]:
        from gemmi import cif

        path, stops_early = plain_copy(self.file, encoding="ascii")
        with open_text(path) as stream:
            text = _BARE_SYMBOL.sub(r"\1'\2'", stream.read())
        # One at a time, so that those before a fault can be had.
        pieces = _blocks(text)
        for piece in pieces:
            is_last = piece is pieces[-1]
            if is_last and stops_early:
                raise EOFError("its last line stops early")
            try:
                document = cif.read_string(piece, check_level=0)
            except (ValueError, RuntimeError) as error:
                is_cut = is_last and may_end_early(self.file)
                raise (EOFError if is_cut else ValueError)(error) from error
            for values in map(_lookup, document):
                if values("atom_site_fract_x", "atom_site_cartn_x"):
                    yield functools.partial(self._parts, values)

    def _parts(self, values: Lookup) -> Parts:
        sites = self._sites(values)
        if not sites.cell.rank:
            return self._encode(sites)
        try:
            symmetries = stated_symmetries(values, sites.cell)
        except NotImplementedError as error:
            raise InputError(f"{self.name} {error}") from None
        crystals = [self._filled(sites, symmetry) for symmetry in symmetries]
        return self._encode(crystals[0] if len(crystals) == 1 else self._chosen(crystals, values))

    def _sites(self, values: Lookup) -> Atoms:
        """The atoms that the file lists."""
        from ase import Atoms
        from ase.cell import Cell

        labels = self._symbols(values)
        sites = Atoms([_OTHER_SYMBOLS.get(label, label) for label in labels])
        if "D" in labels:
            sites.set_masses(np.where(np.array(labels) == "D", _DEUTERIUM, sites.get_masses()))
        is_fractional = bool(values("atom_site_fract_x"))
        parameters = ["".join(values(f"cell_{name}")) for name in _CELL]
        if all(parameters[:3]):
            sites.cell, sites.pbc = Cell.fromcellpar(_numbers(parameters, 90)), True
        elif is_fractional:
            raise ValueError("it has fractional coordinates, and lacks a length of its cell")
        kind = "fract" if is_fractional else "cartn"
        columns = [_numbers(values(f"atom_site_{kind}_{axis}"), np.nan) for axis in "xyz"]
        if any(len(column) != len(sites) or np.isnan(column).any() for column in columns):
            raise ValueError("a site lacks a coordinate")
        places = np.transpose(columns)
        sites.positions = places @ sites.cell.array if is_fractional else places
        if occupancies := values("atom_site_occupancy"):
            sites.set_array("occupancy", _numbers(occupancies, 1))
        if len(charges := values(*_CHARGES)) == len(sites):
            sites.set_initial_charges(_numbers(charges, 0))
        stated = values("atom_type_symbol"), values("atom_type_oxidation_number")
        of_type = dict(zip(*stated, strict=False))
        oxidation = [of_type.get(kind, "") for kind in values("atom_site_type_symbol")]
        if any(oxidation):
            sites.set_array("oxidation_number", _numbers(oxidation, np.nan))
        return sites

    def _symbols(self, values: Lookup) -> list[str]:
        """From types such as `FE3+` or `Ow`, or else from labels such as `Fe1`."""
        from ase.data import atomic_numbers

        types, labels = values("atom_site_type_symbol"), values("atom_site_label")
        known, formula = {*atomic_numbers, *_OTHER_SYMBOLS}, _formula(values)

        @functools.cache
        def symbol_of(word: str, is_label: bool) -> str:
            letters = re.split("[^A-Za-z]", word)[0]
            fits = [s for s in (letters[:n].capitalize() for n in (3, 2, 1)) if s in known]
            if not fits:
                raise ValueError(f"the site {word[:20]!r} names no element")
            if stated := [symbol for symbol in fits if symbol in formula and is_label]:
                return stated[0]
            if is_label and letters.isupper() and len(set(fits)) > 1:
                self.job.notices.assumed(
                    f"{self.name} has no _atom_site_type_symbol, so labels that begin with "
                    f"{letters[:2]} are taken for {fits[0]}, and not for {fits[-1]}"
                )
            return fits[0]

        pairs = zip(types or [""] * len(labels), labels or types, strict=True)
        return [symbol_of(kind or label, not kind) for kind, label in pairs]

    def _filled(self, sites: Atoms, symmetry: Symmetry) -> Atoms:
        """The whole cell."""
        cell, shares = sites.cell, sites.arrays.get("occupancy", np.ones(len(sites)))
        fractions = sites.get_scaled_positions(wrap=False)
        orbits = [symmetry.orbit(*site, cell) for site in zip(fractions, shares, strict=True)]
        self.job.check_rows(sum(map(len, orbits)), self.name)
        species = self._species_of_sites(sites, shares, _coinciding(orbits, cell))
        kinds = [kind for kind in species for _ in orbits[kind]]
        commonest = {kind: max(rows, key=rows.__getitem__) for kind, rows in species.items()}
        atoms = sites[[commonest[kind] for kind in kinds]]
        atoms.set_scaled_positions(np.concatenate([orbits[kind] for kind in species]))
        if (group := symmetry.in_ase()) is not None:
            atoms.info["spacegroup"] = group
        atoms.info["unit_cell"] = "conventional"
        atoms.set_array("spacegroup_kinds", np.array(kinds))
        if sites.has("occupancy") or any(len(rows) > 1 for rows in species.values()):
            symbols = sites.get_chemical_symbols()
            atoms.info["occupancy"] = {
                str(kind): {symbols[row]: share for row, share in rows.items()}
                for kind, rows in species.items()
            }
            own = np.array([species[kind][commonest[kind]] for kind in kinds])
            atoms.set_array("occupancy", own if (own != 1).any() else None)
        return atoms

    def _species_of_sites(
        self, sites: Atoms, shares: Array, earlier: dict[int, int]
    ) -> dict[int, dict[int, float]]:
        """For the first row of each site: the first row of each element on it, and its share."""
        species: dict[int, dict[int, float]] = defaultdict(dict)
        for row, share in enumerate(shares.tolist()):
            kind = earlier.get(row, row)
            others = species.get(kind, {})
            twin = next((n for n in others if sites.numbers[n] == sites.numbers[row]), None)
            has_room = sum(others.values()) + share <= _FULL
            if twin is None:
                species[kind if others and has_room else row][row] = share
            elif has_room and sites.get_distance(twin, row) < _SAME_PLACE:  # two valences, say
                others[twin] += share
            # Otherwise the file lists an atom that its symmetry gives anyway.
        return species

    def _chosen(self, crystals: list[Atoms], values: Lookup) -> Atoms:
        """Of the crystals that the two origins give, the one that fits what else is stated."""
        fitting = [atoms for atoms in crystals if _fits(atoms, values)] or crystals
        fewest, *others = sorted(fitting, key=len)
        if not others:
            return fewest
        problem = f"{self.name} does not say which of its space group's two origins it uses"
        advice = "add :1 or :2 to the symbol"
        if len(fewest) == len(others[0]):
            raise InputError(f"{problem}; {advice}")
        self.job.notices.assumed(
            f"{problem}; it is taken to be the one that gives {len(fewest)} atoms, and not "
            f"{len(others[0])}; {advice} to choose"
        )
        return fewest


def _blocks(text: str) -> list[str]:
    """The text of each data block. Within a text field, which semicolons enclose, none begins."""
    starts, is_in_field = [0], False
    for found in re.finditer(r"(?mi)^(;|data_)", text):
        is_in_field ^= found[1] == ";"
        if found[1] != ";" and not is_in_field:
            starts.append(found.start())
    del starts[1:2]  # the first keeps the remarks above it, and so the numbers of its lines
    return [text[start:stop] for start, stop in zip(starts, [*starts[1:], None], strict=True)]


def _coinciding(orbits: list[Array], cell: Cell) -> dict[int, int]:
    """For each site, the first one that has an atom in its place."""
    from scipy.spatial import KDTree

    lengths = cell.lengths()
    owners = np.repeat(np.arange(len(orbits)), list(map(len, orbits)))
    tree = KDTree(np.concatenate(orbits) * lengths % lengths, boxsize=lengths)
    near = tree.query_ball_point([orbit[0] * lengths for orbit in orbits], _SAME_PLACE)
    return {site: int(owners[min(atoms)]) for site, atoms in enumerate(near)}


def _fits(atoms: Atoms, values: Lookup) -> bool:
    """Whether a crystal has the stated multiplicities, or else the stated formula."""
    tags = "atom_site_symmetry_multiplicity", "atom_site_site_symmetry_multiplicity"
    if stated := values(*tags):
        counts = Counter(atoms.arrays["spacegroup_kinds"].tolist())
        return all(stated[kind] == str(count) for kind, count in counts.items())
    formula, every = _formula(values), one_atom_per_species(atoms)
    shares = every.arrays.get("occupancy", np.ones(len(every)))
    present = [symbol for symbol in formula if symbol in every.symbols and formula[symbol]]
    units = [shares[every.symbols == symbol].sum() / formula[symbol] for symbol in present]
    expected = _numbers(values("cell_formula_units_z"), np.nan).tolist() or units[:1]
    return bool(np.allclose(units, expected, rtol=0.05))


def one_atom_per_species(atoms: Atoms) -> Atoms:
    """With each atom's share in the array `occupancy`, as files list the species of one site."""
    sites, kinds = atoms.info.get("occupancy"), atoms.arrays.get("spacegroup_kinds")
    if not isinstance(sites, dict) or kinds is None:
        return atoms
    rows: list[tuple[int, str, float]] = []
    for row, (kind, symbol) in enumerate(zip(kinds, atoms.symbols, strict=True)):
        species = sites.get(str(kind), {})
        # An atom that was substituted since has the site to itself.
        species = species if symbol in species else {symbol: 1}
        rows += [(row, name, share) for name, share in species.items()]
    taken, symbols, shares = zip(*rows, strict=True)
    every = atoms[list(taken)]
    every.symbols = list(symbols)
    every.arrays["occupancy"] = np.array(shares, float)
    every.info = {key: value for key, value in atoms.info.items() if key != "occupancy"}
    return every


def with_shared_sites_listed(stream: Stream, job: Job) -> Stream:
    """The frames, for a format that has a line and an occupancy for each species of a site."""
    for frame in stream:
        meta = frame.parts.joined().meta
        if any(unescaped(key) == "occupancy" for key in meta):
            from molrec_bridge.ase.decoder import AtomsDecoder
            from molrec_bridge.ase.encoder import AtomsEncoder

            atoms = AtomsDecoder(frame.source.name, job.notices).decode(frame.parts)
            frame = frame.with_parts(AtomsEncoder(job.notices).encode(one_atom_per_species(atoms)))
        yield frame


def write_cif(file: OutputFile, stream: Stream) -> None:
    """A data block for each frame, in P 1."""
    from molrec_bridge.ase.decoder import AtomsDecoder

    decoder = AtomsDecoder(file.input_name, file.job.notices)
    with open(file.path, "w", encoding="ascii") as text:
        for number, parts in enumerate(in_units(stream, EncodedAtoms.units, file.job)):
            text.write(f"data_image{number}\n")
            atoms = one_atom_per_species(decoder.decode(parts))
            text.writelines(f"{line}\n" for line in _block_lines(atoms))


def _block_lines(atoms: Atoms) -> Iterator[str]:
    from ase.cell import Cell

    kind, places = "Cartn", atoms.positions
    if atoms.cell.rank == 3:
        # Lengths and angles stand for a right-handed cell.
        rotation, upper = standard_form(atoms.cell.array.T)
        kind, places = "fract", np.linalg.solve(upper, (places @ rotation).T).T
        for name, value in zip(_CELL, Cell(upper.T).cellpar(), strict=True):
            yield f"_cell_{name} {value:.15g}"
        yield "_space_group_name_H-M_alt 'P 1'\n_space_group_IT_number 1"
        yield "loop_\n_space_group_symop_operation_xyz\n'x, y, z'"
    elif atoms.cell.rank:
        raise InputError(f"a CIF file holds three lattice vectors or none, not {atoms.cell.rank}")
    columns = {f"{kind}_{axis}": values for axis, values in zip("xyz", places.T, strict=True)}
    columns["occupancy"] = atoms.arrays.get("occupancy", np.ones(len(atoms)))
    if atoms.has("initial_charges"):
        columns["charge"] = atoms.get_initial_charges()
    yield "loop_"
    yield from (f"_atom_site_{name}" for name in ("label", "type_symbol", *columns))
    counts: Counter[str] = Counter()
    for symbol, mass, *numbers in zip(
        atoms.symbols, atoms.get_masses(), *columns.values(), strict=True
    ):
        symbol = "D" if symbol == "H" and abs(mass - _DEUTERIUM) < 0.01 else symbol
        counts[symbol] += 1
        yield " ".join([f"{symbol}{counts[symbol]}", symbol, *(f"{n:.14f}" for n in numbers)])


CIF = Format(
    ASE,
    "cif",
    "CIF of a crystal",
    suffixes=("cif",),
    reader=CifSource,
    writer=write_cif,
    omissions=(Omission("magnetic moments", rb"^ *_atom_site_moment[._]"),),
    checked_against="gemmi, spglib and pymatgen",
    checked_by="tests/formats/crystals/test_cif.py::test_each_spelling_of_a_setting",
    note="The whole cell is read, with occupancies, charges and oxidation numbers. Written in P 1.",
)
