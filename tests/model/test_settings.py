"""The vocabulary of settings."""

from molrec_bridge.model.settings import calculation_method, incomparable, settings_keys


def keys(version="6.4", **settings):
    return settings_keys(calculation_method("vasp", version, {"functional": "PBE", **settings}))


def test_settings_become_flat_keys():
    assert keys(cutoff=519.9999999, basis=None, pseudopotentials={"Si": "Si", "O": "O_s"}) == {
        "program": "vasp",
        "program_version": "6.4",
        "functional": "PBE",
        "cutoff": 520.0,
        "pseudopotentials": "O: O_s; Si: Si",
    }
    assert settings_keys({"type": "classical", "engine": {"name": "GROMACS"}}) == {}


def test_only_what_shifts_energies_makes_them_incomparable():
    oxide = keys(kpoints="2x2x2", pseudopotentials={"Fe": "Fe", "O": "O"})
    metal = keys("5.4", kpoints="8x8x8", pseudopotentials={"Fe": "Fe"})
    assert incomparable([oxide, metal, {}]) == {}
    other = keys(dispersion="D3", pseudopotentials={"Fe": "Fe_pv"})
    assert incomparable([oxide, other]) == {
        "dispersion": ["D3", "none"],
        "pseudopotentials of Fe": ["Fe", "Fe_pv"],
    }
