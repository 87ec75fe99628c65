"""The table in ase/fields.py is all that a conventional field needs."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import molrec_bridge

ROWS = """
    Field("arrays", "dipoles", ("mux", "muy", "muz"), Holds.VECTORS),
    Field("arrays", "mapping", ("atom_map",), Holds.ATOM_INTEGER),
    Field("results", "kinetic_energy", ("ke",), Holds.NUMBER),
    Field("results", "virial", ("virial_tensor",), Holds.TENSOR),
    Field("results", "charges", ("partial_charge",), Holds.ROWS),
    Field("info", "temperature", ("temp",), Holds.NUMBER),
"""

CHECK = """
import ase.io, numpy as np, zarr
from ase.calculators.singlepoint import SinglePointCalculator
import molrec_bridge as mrec

def check(atoms):
    assert atoms.arrays["dipoles"].tolist() == [[1, 2, 3]]
    assert atoms.arrays["mapping"].tolist() == [4]
    assert atoms.calc.results["kinetic_energy"] == 5
    assert atoms.calc.results["virial"].tolist() == [6] * 6
    assert atoms.calc.results["charges"].tolist() == [7]
    assert atoms.info["temperature"] == 8

atoms = ase.Atoms("H", info={"temp": 9.0, "temperature": 8.0})
atoms.arrays |= {"dipoles": np.array([[1.0, 2, 3]]), "mapping": np.array([4])}
atoms.calc = SinglePointCalculator(atoms)
atoms.calc.results = {"kinetic_energy": 5.0, "virial": np.full(6, 6.0), "charges": np.array([7.0])}
ase.io.write("ours.mrec", [atoms, atoms])
stored = zarr.open_group("ours.mrec", mode="r")
expected = {"atoms/muy": 2, "meta/ke": 5, "meta/virial_tensor": 6, "atoms/partial_charge": 7}
for path, value in (expected | {"meta/temp": 8}).items():
    assert np.all(stored["trajectory/" + path][...] == value), path
assert stored["system/atoms/atom_map"][...].tolist() == [4]
check(ase.io.read("ours.mrec"))
assert ase.io.read("ours.mrec").info["temp"] == 9
keys = ["dipoles", "mapping", "kinetic_energy", "virial", "charges", "temperature"]
check(ase.io.read("ours.mrec", keys=keys))

columns = dict(x=0.0, y=0.0, z=0.0, element="H", mux=1, muy=2, muz=3, atom_map=4, partial_charge=7)
with mrec.open("theirs.mrec", "w", units="metal") as record:
    meta = {"ke": 5.0, "virial_tensor": np.full(6, 6.0), "temp": 8.0}
    record.frame = mrec.Frame({"atoms": {n: [v] for n, v in columns.items()}}, meta=meta)
check(ase.io.read("theirs.mrec"))
"""


def test_a_new_row_is_written_and_read(tmp_path):
    package = shutil.copytree(Path(molrec_bridge.__file__).parent, tmp_path / "molrec_bridge")
    table = package / "ase" / "fields.py"
    source = table.read_text(encoding="utf-8")
    table.write_text(source.replace("\nFIELDS = (", "\nFIELDS = (" + ROWS), encoding="utf-8")
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    command = [sys.executable, "-W", "error::UserWarning", "-c", CHECK]
    subprocess.run(command, cwd=tmp_path, env=environment, check=True)
