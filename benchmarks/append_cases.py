"""The loop `ase.io.write(path, atoms, append=True)`, against `.traj`."""

import ase.io
from ase.build import bulk
from ase.calculators.emt import EMT
from measuring import remove

CALLS = 200


def append_loop(bench):
    atoms = bulk("Cu", cubic=True).repeat(2)
    images = []
    for seed in range(CALLS):
        image = atoms.copy()
        image.rattle(seed=seed)
        image.calc = EMT()
        image.get_forces()
        images.append(image)

    paths = {
        "mrec": bench.folder / "loop.mrec",
        "sync=False": bench.folder / "unsynced.mrec",
        ".traj": bench.folder / "loop.traj",
    }

    def log(name, **options):
        for image in images:
            ase.io.write(paths[name], image, append=True, **options)

    contestants = {
        "mrec": lambda: log("mrec"),
        "sync=False": lambda: log("sync=False", sync=False),
        ".traj": lambda: log(".traj"),
    }
    seconds = bench.race(contestants, before=lambda name: remove(paths[name]))
    for name in ("mrec", "sync=False"):
        bench.ratio("32 atoms", "append one frame a call", seconds, name, ".traj", CALLS)


CASES = [(append_loop,)]
