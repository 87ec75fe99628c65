"""Draw run.png, the README's picture, as its example does: python tools/picture.py"""

import tempfile
from pathlib import Path

import molrec_bridge as mrec
from molrec_bridge.cli import main

PROJECT = Path(__file__).parent.parent
PICTURE = PROJECT / "docs/guides/run.png"
RUN = PROJECT / "fixtures/gromacs"

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        record = Path(scratch, "run.mrec")
        parts = [*sorted(RUN.glob("md*.xtc")), *sorted(RUN.glob("md*.edr"))]
        mrec.convert(parts, record, topology=RUN / "md.tpr", join="time")
        main(["plot", str(record), "Potential", "Temperature", "-o", str(PICTURE)])
