"""The names, signatures and flags that the package offers, one to a line."""

import inspect

import molrec_bridge
import molrec_bridge.ase
import molrec_bridge.mdanalysis
import molrec_bridge.mdtraj
import molrec_bridge.openmm
from molrec_bridge.ase.sets.editor import TrajectoryEditor
from molrec_bridge.ase.trajectory import TrajectoryReader
from molrec_bridge.ase.writer import TrajectoryWriter
from molrec_bridge.cli import main
from molrec_bridge.options import CHOICES, OPTION_NAMES
from molrec_bridge.record.sections.attachments import Attachments
from molrec_bridge.record.sections.metrics import Metrics

# These are made by the package and handed out, so their constructors are not promised.
UNEXPORTED = (Attachments, Metrics, TrajectoryEditor, TrajectoryReader, TrajectoryWriter)
HANDED_OUT = {"Record", "FrameSequence", "ColumnView", *(kind.__name__ for kind in UNEXPORTED)}
INTERNAL = {"of", "bits", "check", "completed", "references", "rows", "shallow_copy", "with_blocks"}


def signature(function):
    parameters = inspect.signature(function).parameters.values()
    text = str(inspect.Signature([p.replace(annotation=p.empty) for p in parameters]))
    return text.replace("Quantity(value=1.0, unit=nanometer)", "1.0 nm")  # as older OpenMM shows it


def class_lines(name, kind):
    if issubclass(kind, BaseException):
        yield f"{name}({', '.join(base.__name__ for base in kind.__bases__)})"
        return
    yield name if name in HANDED_OUT else name + signature(kind)
    for member, value in vars(kind).items():
        if not member.startswith("_") and member not in INTERNAL:
            yield f"{name}.{member}" + (signature(value) if inspect.isfunction(value) else "")


def interface():
    things = {kind.__name__: kind for kind in UNEXPORTED}
    for module in (
        molrec_bridge,
        molrec_bridge.ase,
        molrec_bridge.mdanalysis,
        molrec_bridge.mdtraj,
        molrec_bridge.openmm,
    ):
        prefix = module.__name__.removeprefix("molrec_bridge").lstrip(".")
        things |= {f"{prefix}.{name}".lstrip("."): getattr(module, name) for name in module.__all__}
    for name, thing in things.items():
        yield from class_lines(name, thing) if inspect.isclass(thing) else [name + signature(thing)]
    yield from (f"option {name}" for name in OPTION_NAMES)
    yield from (f"option {name}={value}" for name, values in CHOICES.items() for value in values)
    for name, command in main.commands.items():
        yield from (
            f"mrec {name} {flag}" for parameter in command.params for flag in parameter.opts
        )
