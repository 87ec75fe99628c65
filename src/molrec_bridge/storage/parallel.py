"""Threads for calls that release the interpreter lock, such as compressing and syncing.

Unlike `concurrent.futures`, these also work in an exit handler, where the last commit runs.
"""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Sequence
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

#: A file system's journal merges syncs that wait together: three times as fast for 17 arrays.
SYNCING_THREADS = 16


class Background:
    """One call at a time in another thread. Its failure is raised by whatever comes next."""

    def __init__(self) -> None:
        self._thread: threading.Thread | None = None
        self._failure: BaseException | None = None

    @property
    def is_done(self) -> bool:
        return self._thread is None or not self._thread.is_alive()

    def start(self, call: Callable[[], object]) -> None:
        def run() -> None:
            try:
                call()
            except BaseException as error:
                self._failure = error

        self.finish()
        thread = threading.Thread(target=run)
        try:
            thread.start()
        except RuntimeError:  # no more threads can be had
            call()
        else:
            self._thread = thread

    def finish(self) -> None:
        if self._thread is not None:
            self._thread.join()
        failure, self._thread, self._failure = self._failure, None, None
        if failure is not None:
            raise failure


def map_in_threads(
    function: Callable[[Item], Result], items: Sequence[Item], threads: int = 2
) -> list[Result]:
    """`map`, in the calling thread and some others. All have ended when it returns or raises."""
    results: dict[int, Result] = {}
    waiting = iter(range(len(items)))

    def work() -> None:
        for index in waiting:
            results[index] = function(items[index])

    with contextlib.ExitStack() as helpers:
        for _ in range(min(threads, len(items)) - 1):
            helper = Background()
            helper.start(work)
            helpers.callback(helper.finish)
        work()
    return [results[index] for index in range(len(items))]
