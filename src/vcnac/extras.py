"""Says how to install an optional part that is missing."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        # This interpreter's pip has vcnac, however it came, and so fetches only what the extra adds.
        raise ValueError(
            f'{error.name} is not installed; run: {sys.executable} -m pip install "vcnac[{extra}]"'
        ) from error
