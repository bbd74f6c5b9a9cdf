"""One-line messages, all on stderr."""

import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

Advice = Mapping[type[Exception], str]
"""The option that helps with each kind of error. The library knows nothing of options."""


def say(message: str) -> None:
    sys.stderr.write(" ".join(message.splitlines()) + "\n")  # in one piece, since processes share stderr


def warn(subject: object, warning: str) -> None:
    say(f"vcnac: warning: {subject}: {warning}")


@contextmanager
def advising(advice: Advice) -> Iterator[None]:
    """Notes the advice on an error, for `print_error`."""
    try:
        yield
    except tuple(advice) as error:
        error.add_note(next(text for kind, text in advice.items() if isinstance(error, kind)))
        raise


def print_error(error: Exception, subject: object = None) -> None:
    """`subject` is the file being worked on, unless the error names its own."""
    reason = str(error)
    if isinstance(error, OSError) and error.strerror:
        reason, subject = error.strerror, error.filename or subject
    reason = "; ".join([reason, *getattr(error, "__notes__", [])])
    say(f"vcnac: error: {subject}: {reason}" if subject else f"vcnac: error: {reason}")
