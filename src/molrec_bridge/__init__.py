"""Read and write MolRec records. The adapters are `molrec_bridge.ase` and `.mdanalysis`."""

# Every `import ase.io` runs this file, so names are imported only when they are used.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from molrec_bridge._version import __version__ as __version__
    from molrec_bridge.checking.validation import Report
    from molrec_bridge.codec.metrics import Metric
    from molrec_bridge.conversion import Conversion, convert
    from molrec_bridge.conversion.collecting import Collection, collect
    from molrec_bridge.errors import (
        AssumptionWarning,
        ChangeWarning,
        DamageError,
        FormatError,
        InputError,
        LimitError,
        LockedError,
        LossWarning,
        MolRecError,
        RecordExistsError,
        RecordNotFoundError,
        StorageError,
    )
    from molrec_bridge.limits import Limits
    from molrec_bridge.model import Block, Box, Frame
    from molrec_bridge.model.forcefield import ForceField, Style
    from molrec_bridge.model.series import Observable
    from molrec_bridge.record.inspection import validate
    from molrec_bridge.record.record import Record, open
    from molrec_bridge.record.sequence import Batch, ColumnView, FrameSequence

__all__ = [
    "AssumptionWarning",
    "Batch",
    "Block",
    "Box",
    "ChangeWarning",
    "Collection",
    "ColumnView",
    "Conversion",
    "DamageError",
    "ForceField",
    "FormatError",
    "Frame",
    "FrameSequence",
    "InputError",
    "LimitError",
    "Limits",
    "LockedError",
    "LossWarning",
    "Metric",
    "MolRecError",
    "Observable",
    "Record",
    "RecordExistsError",
    "RecordNotFoundError",
    "Report",
    "StorageError",
    "Style",
    "collect",
    "convert",
    "open",
    "validate",
]

_MODULES = {
    **dict.fromkeys([name for name in __all__ if name.endswith(("Error", "Warning"))], "errors"),
    **dict.fromkeys(["Block", "Box", "Frame"], "model"),
    **dict.fromkeys(["ForceField", "Style"], "model.forcefield"),
    **dict.fromkeys(["Collection", "collect"], "conversion.collecting"),
    **dict.fromkeys(["Conversion", "convert"], "conversion"),
    **dict.fromkeys(["Record", "open"], "record.record"),
    "Batch": "record.sequence",
    "ColumnView": "record.sequence",
    "FrameSequence": "record.sequence",
    "Limits": "limits",
    "Metric": "codec.metrics",
    "Observable": "model.series",
    "Report": "checking.validation",
    "validate": "record.inspection",
    "__version__": "_version",
}


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from importlib import import_module

    globals()[name] = value = getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return sorted(__all__)
