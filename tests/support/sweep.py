"""Finding the data files that other packages install, and reading them without a record."""

import importlib.util
import re
import warnings
from pathlib import Path

from molrec_bridge.errors import Notices
from molrec_bridge.formats.contract import Job
from molrec_bridge.formats.detection import input_format
from molrec_bridge.formats.table import open_source
from molrec_bridge.options import Options


def package_folders(*names):
    return [Path(importlib.util.find_spec(name).origin).parent for name in names]


def suffix_of(path):
    return re.sub(r"\.(gz|bz2)$", "", path.name).rpartition(".")[2].lower()


def files_in(folders, suffixes):
    found = (path for folder in folders for path in folder.rglob("*.*"))
    return sorted(path for path in found if suffix_of(path) in suffixes and path.is_file())


def first_frame(path):
    """The first frame with its atoms, or only the atoms of a topology."""
    job, path = Job(Options(), Notices(silent=True)), str(path)
    with job.cleanup, warnings.catch_warnings(action="ignore"):
        source = open_source(path, path, input_format(path, None, None), job)
        parts = next(source.read(slice(1)), None)
        return parts.joined() if parts else source.system
