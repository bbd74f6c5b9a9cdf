"""One-line messages, all on stderr."""

import sys


def say(message: str) -> None:
    sys.stderr.write(" ".join(message.splitlines()) + "\n")  # in one piece, since processes share stderr


def print_error(error: Exception, subject: object = None, hint: str = "") -> None:
    """`subject` is the file being worked on, unless the error names its own."""
    reason = str(error)
    if isinstance(error, OSError) and error.strerror:
        reason, subject = error.strerror, error.filename or subject
    say(f"vcnac: error: {subject}: {reason}{hint}" if subject else f"vcnac: error: {reason}{hint}")
