"""Reading calculations side by side, and handing them over in their order."""

from __future__ import annotations

import contextlib
import multiprocessing
import os
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import BrokenExecutor, Executor, Future, ProcessPoolExecutor
from pathlib import Path

from molrec_bridge.conversion.collecting.finding import Calculation
from molrec_bridge.conversion.collecting.reading import Reading, Rules, read_calculation
from molrec_bridge.errors import MolRecError
from molrec_bridge.storage import files
from molrec_bridge.storage.commit.occupancy import beside
from molrec_bridge.storage.stores.locations import Location

# How many files may be read before their turn. Their frames wait on disk.
_AHEAD_FOR_EACH_JOB, _AHEAD_FOR_AN_EXECUTOR = 4, 512

#: What came of each calculation, and the file that holds its frames.
Readings = Iterator[tuple[Reading, Path]]


@contextlib.contextmanager
def read_in_order(
    calculations: list[Calculation],
    rules: Rules,
    output: Location,
    jobs: int,
    executor: Executor | None,
) -> Iterator[Readings]:
    """The caller holds the output's lock, which also covers the folder of waiting frames."""
    folder = beside(output.address, "collecting")
    tasks = ((each, Path(folder, str(number))) for number, each in enumerate(calculations))
    with contextlib.ExitStack() as stack, files.reporting(output.name, "write it"):
        files.remove(folder)
        os.mkdir(folder, 0o700)
        stack.callback(files.remove, folder)
        if executor is not None:
            yield _submitted(tasks, rules, executor, _AHEAD_FOR_AN_EXECUTOR, stack)
        elif jobs > 1:
            # A forked worker would inherit the output's lock.
            pool = ProcessPoolExecutor(int(jobs), multiprocessing.get_context("spawn"))
            yield _submitted(
                tasks, rules, stack.enter_context(pool), _AHEAD_FOR_EACH_JOB * jobs, stack
            )
        else:
            yield ((read_calculation(each, rules, spool), spool) for each, spool in tasks)


def _submitted(
    tasks: Iterable[tuple[Calculation, Path]],
    rules: Rules,
    executor: Executor,
    most_ahead: int,
    cleanup: contextlib.ExitStack,
) -> Readings:
    waiting: deque[tuple[Future[Reading], Calculation, Path]] = deque()

    @cleanup.callback
    def cancel_the_rest() -> None:
        for future, _, _ in waiting:
            future.cancel()

    for calculation, spool in tasks:
        future = executor.submit(read_calculation, calculation, rules, spool)
        waiting.append((future, calculation, spool))
        if len(waiting) >= most_ahead:
            yield _result(*waiting.popleft())
    while waiting:
        yield _result(*waiting.popleft())


def _result(future: Future[Reading], calculation: Calculation, spool: Path) -> tuple[Reading, Path]:
    try:
        return future.result(), spool
    except BrokenExecutor as error:
        raise MolRecError(
            f"a worker died while {calculation[0].source} or a file soon after it was read. It may "
            'have run out of memory, or the script may lack `if __name__ == "__main__":`'
        ) from error
