import multiprocessing
import os
import signal

import pytest

from molrec_bridge.record.writer import live


@pytest.fixture
def no_timer(monkeypatch):
    """As when compiled code keeps the committing thread from running."""
    monkeypatch.setattr(live.LiveTransaction, "start_timer", lambda self: None)
    monkeypatch.setattr(live, "COMMIT_INTERVAL", 1e6)


@pytest.fixture
def fork():
    if "fork" not in multiprocessing.get_all_start_methods():
        pytest.skip("needs fork")
    return multiprocessing.get_context("fork")


@pytest.fixture
def killed(fork, no_timer):
    """Runs a function in a process that is then killed, with what the function returns open."""

    def run(work):
        def job():
            _still_open = work()
            os.kill(os.getpid(), signal.SIGKILL)

        process = fork.Process(target=job)
        process.start()
        process.join()
        assert process.exitcode == -signal.SIGKILL

    return run
