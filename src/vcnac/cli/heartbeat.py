"""Keeps a long command from falling silent."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

from vcnac.cli.messages import say

SECONDS = 30.0


class Heartbeat(logging.Handler):
    """Prints the library's log, but for its debug lines: the latest of those is the `status`."""

    status: str | None = None
    """What the command is doing, said every so often."""

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno > logging.DEBUG:
            say(f"vcnac: {record.getMessage()}")
        else:
            self.status = record.getMessage()


@contextmanager
def heartbeat() -> Iterator[Heartbeat]:
    """It beats on a thread, since one step or one export can take minutes."""
    pulse, done, started = Heartbeat(), threading.Event(), time.monotonic()

    def beat() -> None:
        while not done.wait(SECONDS):
            if status := pulse.status:
                say(f"{status} [{timedelta(seconds=round(time.monotonic() - started))}]")

    log, thread = logging.getLogger("vcnac"), threading.Thread(target=beat, daemon=True)
    level = log.level
    log.addHandler(pulse)
    log.setLevel(logging.DEBUG)
    thread.start()
    try:
        yield pulse
    finally:
        done.set()
        thread.join()
        log.removeHandler(pulse)
        log.setLevel(level)
