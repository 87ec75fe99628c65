"""Converting extended XYZ, against ASE only reading it."""

import ase.io
import numpy as np
import workloads
from measuring import remove

import molrec_bridge as mrec


def training_set():
    images, rng = workloads.dataset(), np.random.default_rng(1)
    for image in images:
        image.calc.results["stress"] = rng.normal(size=6)
    return images


WORKLOADS = {"dataset": training_set, "ASE MD": lambda: workloads.ase_md(2000)}


def converting(bench, name, target=None):
    images = WORKLOADS[name]()
    text, record = bench.folder / "given.extxyz", bench.folder / "out.mrec"
    ase.io.write(text, images)
    count = len(images)
    del images  # a user who converts a file does not hold its structures too
    seconds = bench.race(
        {
            "mrec": lambda: mrec.convert(text, record),
            "ASE reading it": lambda: sum(1 for _ in ase.io.iread(text, ":")),
        },
        before=lambda _: remove(record),
    )
    bench.ratio(
        name, "convert extended XYZ", seconds, "mrec", "ASE reading it", count, target=target
    )


CASES = [(converting, name) for name in WORKLOADS]
