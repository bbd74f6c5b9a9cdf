"""Says how to install an optional part that is missing."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise ValueError(
            f'{error.name} is not installed; in vcnac\'s source folder, run: pip install ".[{extra}]"'
        ) from error
