"""The entry point that makes `mrec` an ASE format. Every `import ase.io` runs it: keep it light.

ASE calls any existing directory a `bundletrajectory` before it asks a plugin, and lets its own
globs such as `*POSCAR*` win over a suffix. So the bundle format is pointed at this module, which
takes the paths that are records and passes all others on. All other use of ASE's internals is in
`ase/internals.py`, which is too heavy to import from here.
"""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

_SUFFIXES = (".[mM][rR][eE][cC]", ".[mM][rR][eE][cC].[zZ][iI][pP]")
_bundle_module = "ase.io.bundletrajectory"


def __getattr__(name: str) -> Any:
    if name != "FORMAT":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from ase.utils.plugins import ExternalIOFormat

    _take_over_directories()
    globs = [f"*{suffix}" for suffix in _SUFFIXES]
    return ExternalIOFormat("MolRec record", "+S", __name__, ext=["mrec"], glob=globs)


def _take_over_directories() -> None:
    global _bundle_module
    import sys

    # ASE loads entry points from the middle of this module, so it cannot be imported by name.
    formats = getattr(sys.modules.get("ase.io.formats"), "ioformats", {})
    bundle: Any = formats.get("bundletrajectory")
    if getattr(bundle, "module_name", __name__) == __name__:
        return
    _bundle_module, bundle.module_name = bundle.module_name, __name__
    open_ended = {glob for each in formats.values() for glob in each.globs if glob.endswith("*")}
    bundle.globs = [*bundle.globs, *(g + s for g in sorted(open_ended) for s in _SUFFIXES)]


def _is_record(filename: Any) -> bool:
    import os

    path = os.fspath(filename)
    is_named = path.rstrip("/" + os.sep).lower().endswith((".mrec", ".mrec.zip"))
    return is_named or os.path.isfile(os.path.join(path, "meta", "zarr.json"))


def read_mrec(filename: Any, index: Any = -1, **options: Any) -> Iterator[Any]:
    from molrec_bridge.ase.trajectory import read

    yield from read(filename, index, **options)


def write_mrec(filename: Any, images: Any, append: bool = False, **options: Any) -> None:
    from molrec_bridge.ase.writer import write

    write(filename, images, append, **options)


def _bundles() -> Any:
    from importlib import import_module

    return import_module(_bundle_module)


def read_bundletrajectory(filename: Any, index: Any = -1, **options: Any) -> Iterator[Any]:
    read = read_mrec if _is_record(filename) else _bundles().read_bundletrajectory
    yield from read(filename, index, **options)


def write_bundletrajectory(filename: Any, images: Any, append: bool = False, **options: Any) -> Any:
    write = write_mrec if _is_record(filename) else _bundles().write_bundletrajectory
    return write(filename, images, append=append, **options)
