"""What we assume of ASE beyond its documented interface. A new ASE that breaks it fails here."""

import numpy as np
import pytest
from ase import Atoms
from ase.calculators.singlepoint import SinglePointCalculator, SinglePointDFTCalculator

from molrec_bridge.ase import internals


def test_blank_atoms_have_what_the_constructor_sets_and_share_none_of_it():
    first, second = internals.new_atoms(), internals.new_atoms()
    assert vars(first).keys() == vars(Atoms()).keys()
    first.cell[0, 0], first.pbc[0], first.info["a"] = 2, True, 1
    first.constraints.append(None)
    assert not (second.cell.any() or second.pbc.any() or second.info or second.constraints)


@pytest.mark.parametrize("kind", [SinglePointCalculator, SinglePointDFTCalculator])
def test_a_calculator_made_without_its_constructor_acts_as_one_made_with_it(kind):
    atoms = Atoms("H")
    usual = kind(atoms, energy=1.5)
    electronic = internals.packed_electronic(usual)
    made = internals.single_point(atoms.copy(), None, {"energy": 1.5}, None, electronic)
    assert type(made) is kind
    assert vars(made).keys() == vars(usual).keys()
    assert made.get_potential_energy(atoms) == 1.5


def test_results_are_current_until_ase_says_otherwise():
    atoms = Atoms("H")
    calculator = SinglePointCalculator(atoms, energy=1.5)
    assert internals.current_results(atoms, calculator) == {"energy": 1.5}
    atoms.set_initial_magnetic_moments(np.ones(1))
    assert calculator.check_state(atoms)
    assert internals.current_results(atoms, calculator) == {}
    assert calculator.results == {"energy": 1.5}


def test_the_parser_of_selections_gives_words_and_comparisons():
    words, comparisons = internals.parse_selection("relaxed,Cu>0,kind=bulk")
    assert words == ["relaxed"]
    assert comparisons == [(29, ">", 0), ("kind", "=", "bulk")]
    assert internals.ops[">"](1, 0)
    assert "energy" in internals.reserved_keys
