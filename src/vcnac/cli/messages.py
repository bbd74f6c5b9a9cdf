"""What the commands say, all on stderr: one-line messages, and a heartbeat during long work."""

import logging
import sys
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import timedelta

type Advice = Mapping[type[Exception], str]
"""The option that helps with each kind of error. The library knows nothing of options."""
FORCE_ADVICE = "--force replaces it"

HEARTBEAT_SECONDS = 30.0


def say(message: str) -> None:
    sys.stderr.write(" ".join(message.splitlines()) + "\n")  # in one piece, since processes share stderr


def warn(subject: object, warning: str) -> None:
    say(f"vcnac: warning: {subject}: {warning}")


@contextmanager
def advising(advice: Advice) -> Iterator[None]:
    """Notes the advice on an error, for `print_error`, unless it has some already."""
    try:
        yield
    except tuple(advice) as error:
        if not hasattr(error, "__notes__"):
            error.add_note(next(text for kind, text in advice.items() if isinstance(error, kind)))
        raise


def print_error(error: Exception, subject: object = None) -> None:
    """`subject` is the file being worked on, unless the error names its own."""
    reason = str(error)
    if isinstance(error, OSError) and error.strerror:
        reason, subject = error.strerror, error.filename or subject
    reason = "; ".join([reason, *getattr(error, "__notes__", [])])
    say(f"vcnac: error: {subject}: {reason}" if subject else f"vcnac: error: {reason}")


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
        while not done.wait(HEARTBEAT_SECONDS):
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
