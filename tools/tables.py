"""Write fields.md from the tables in the source: python docs/generate_fields.py"""

from pathlib import Path

from molrec_bridge.ase import fields as ase_fields
from molrec_bridge.mdanalysis import fields as mda_fields
from molrec_bridge.model import quantities as conventions
from molrec_bridge.model import units
from molrec_bridge.openmm import states as openmm_fields

PAGE = Path(__file__).with_name("fields.md")


def code(names):
    return " ".join(f"`{name}`" for name in names)


def table(head, rows):
    lines = [head, ["---"] * len(head), *rows]
    return "\n".join("| " + " | ".join(line) + " |" for line in lines)


def unit(name, host):
    quantity = (conventions.COLUMN_QUANTITIES | conventions.KEY_QUANTITIES).get(name)
    label = units.Units(host).label(quantity)[0] if quantity else ""
    return label.replace("angstrom", "Å").replace("^3", "³")


def page():
    places = {"arrays": "arrays", "info": "info", "results": "calc.results"}
    ase = [
        [
            f'`{places[field.place]}["{field.key}"]`',
            field.holds,
            code(field.names),
            unit(field.names[0], units.ASE_UNITS),
        ]
        for field in ase_fields.FIELDS
    ]
    mda = [
        [f"`ts.{name}`", code(columns), "atoms", unit(columns[0], units.MDANALYSIS_UNITS)]
        for name, columns, _ in mda_fields.MOTION
    ]
    mda += [
        [f"`{f.attribute}`", f"`{f.column}`", f.block, unit(f.column, units.MDANALYSIS_UNITS)]
        for f in mda_fields.TOPOLOGY
    ]
    mda += [
        [f"`{name}`", code(conventions.ENDPOINTS[:arity]), name, ""]
        for name, arity in mda_fields.RELATIONS.items()
    ]
    openmm = [
        [f"`State.{f.getter}`", code(f.columns), unit(f.columns[0], openmm_fields.UNITS)]
        for f in openmm_fields.FIELDS
    ]
    dtypes = conventions.COLUMN_DTYPES
    by_dtype = [
        [d, code(n for n in dtypes if dtypes[n] == d)] for d in dict.fromkeys(dtypes.values())
    ]
    quantities = conventions.COLUMN_QUANTITIES | conventions.KEY_QUANTITIES | {"time": "time"}
    hosts = [units.Units(labels) for labels in (units.ASE_UNITS, units.MDANALYSIS_UNITS)]
    by_quantity = [
        [
            q,
            code(n for n in quantities if quantities[n] == q),
            *(f"`{host.label(q)[0]}`" for host in hosts),
        ]
        for q in dict.fromkeys(quantities.values())
    ]
    labels = [[q, code(names.split()[0] for names in sizes)] for q, sizes in units.SIZES.items()]
    return f"""<!-- Written by generate_fields.py from the tables in the source. Edit those. -->
# Fields and units

## ASE

{table(["ASE", "holds", "MolRec", "unit"], ase)}

Velocities are momenta over masses. The cell is `box/vectors`, transposed; `celldisp` is
`box/origin` and `pbc` is `box/boundary`. `FixAtoms` is the `free` column. LAMMPS's `bonds`,
`angles` and `dihedrals` strings become blocks of those names. An integer `info["step"]` or
`info["timestep"]` is the step, and `info["time"]` is the time if `info["time_unit"]` is `"ps"`.
Other arrays become columns, and other `info` entries and results become per-step keys.

## MDAnalysis

{table(["MDAnalysis", "MolRec", "block", "unit"], mda)}

Residue and segment fields also get a column in `atoms`. Relations have `type` and `order`, and
bonds a `bond_type` when every order is known. `ts.dimensions` is the box, `ts.time` the time and
`ts.data["step"]` the step. Other attributes and per-atom `ts.data` become columns, and the rest of
`ts.data` becomes per-step keys. Each auxiliary becomes an observable with its own times.

## OpenMM

{table(["OpenMM", "MolRec", "unit"], openmm)}

Each frame also has its step, its time, `pe`, `ke`, `etotal` and `temp`, and in a periodic system
the box and `volume`. The `Topology` gives `element`, `name`, `id`, `res_name`, `res_id`,
`res_index`, `chain`, `icode`, `formal_charge` and the block `bonds`. The `System` gives `mass`,
and its `NonbondedForce` gives `charge`.

## Dtypes

A column with one of these names has this dtype in any block. Values are converted when that
changes none of them, and refused otherwise. Any width is read.

{table(["dtype", "columns"], by_dtype)}

## Units

Values are stored in the units of the program that made the record, and `meta.units` says which. A
reader converts these fields, with the box, in float64. Any other value is passed on unchanged.

{table(["quantity", "fields", "ASE", "MDAnalysis"], by_quantity)}

An array's own `unit` attribute overrides `meta.units`. A quantity without a stated unit is read as
in the ASE column, force and pressure following from energy and length, with one
`AssumptionWarning`. The option `units={{"length": "nm"}}` says otherwise, and also overrides what
`meta.units` states. It takes a LAMMPS style too: {code(units.PRESETS)}.
A label that is unknown, or that measures something else, gets a warning.

A frame read from a record has these units in `frame.units`, and `to_atoms` converts from them.

Reduced (`lj`) units have no size. ASE and MDAnalysis get the numbers unchanged, with an
`AssumptionWarning`; in ASE that includes `get_velocities()`. `Atoms` hold no units, so a record
that ASE writes from them says Å and eV. To keep reduced units, copy frames with `mrec convert`.
Exporting them to a format with physical units is refused, unless `--units metal` declares the
numbers to be in Å, ps, eV and amu.

A label is a product or quotient of powers of these, such as `kJ/(mol*nm)`. The constants are
CODATA 2014, as in ASE.

{table(["kind", "labels"], labels)}
"""


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8", newline="\n")
