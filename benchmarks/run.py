"""Run the benchmarks and print a Markdown table: python benchmarks/run.py [GROUP ...]"""

import argparse
import importlib.metadata
import os
import platform
import tempfile
import time
import warnings

import ase_cases
import mdanalysis_cases
import run_cases
import set_cases
import size_cases
import target_cases
import workloads
import xyz_cases
from measuring import Bench

GROUPS = {
    "targets": target_cases.CASES,
    "mdanalysis": [(mdanalysis_cases.against_peers, name) for name in workloads.MD],
    "ase": [(ase_cases.against_traj, name) for name in ase_cases.WORKLOADS],
    "molrs": [(mdanalysis_cases.against_molrs, name) for name in workloads.MD],
    "single": [
        (mdanalysis_cases.finely_sampled,),
        (mdanalysis_cases.opening,),
        (mdanalysis_cases.five_million_atoms,),
        (ase_cases.one_structure,),
        (ase_cases.entry_point,),
    ],
    "size": size_cases.CASES,
    "sets": set_cases.CASES,
    "xyz": xyz_cases.CASES,
    "runs": run_cases.CASES,
    "scaling": [(mdanalysis_cases.scaling, name) for name in workloads.MD]
    + [(ase_cases.scaling, name) for name in ase_cases.WORKLOADS],
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=f"any of {', '.join(GROUPS)}")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--folder", help="where to write; by default the temporary folder")
    parser.add_argument("--only", metavar="NAME", help="run only the cases whose name has this")
    parser.add_argument("--cpu", action="store_true", help="time the processor, on a busy machine")
    arguments = parser.parse_args()
    clock = time.process_time if arguments.cpu else time.perf_counter
    if unknown := set(arguments.groups) - GROUPS.keys():
        parser.error(f"unknown groups {sorted(unknown)}")
    warnings.simplefilter("ignore")
    versions = ", ".join(
        f"{n} {importlib.metadata.version(n)}" for n in ("numpy", "ase", "MDAnalysis")
    )
    print(f"Python {platform.python_version()}, {versions}, {os.cpu_count()} cores\n")
    print("| workload | measure | result | ours vs the peer |\n|---|---|---|---|")
    for group in arguments.groups or GROUPS:
        for case, *workload in GROUPS[group]:
            if arguments.only and arguments.only not in case.__name__:
                continue
            with tempfile.TemporaryDirectory(dir=arguments.folder) as folder:
                case(Bench(folder, arguments.rounds, clock), *workload)


if __name__ == "__main__":
    main()
