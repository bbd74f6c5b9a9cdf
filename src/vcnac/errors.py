"""Errors that say what they are about. The commands add which of their options would help."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager


class DamagedFileError(ValueError):
    """An audio or .vcn file that is cut off or altered. Part of it may be recovered."""


@contextmanager
def naming(subject: object) -> Iterator[None]:
    """Starts a ValueError's message with the file or item that it is about."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{subject}: {error}") from error


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Wraps an optional part's imports: says how to install it if it is missing, or why it does not load."""
    try:
        yield
    except ModuleNotFoundError as error:
        # This interpreter's pip has vcnac, however it came, and so fetches only what the extra adds.
        raise ValueError(
            f'{error.name} is not installed; run: {sys.executable} -m pip install "vcnac[{extra}]"'
        ) from error
    except Exception as error:  # A package that does not suit this PyTorch or NumPy may raise anything.
        raise ValueError(
            f"a package of vcnac[{extra}] is installed but does not load ({type(error).__name__}: {error});"
            " it may not suit the versions of the others"
        ) from error
