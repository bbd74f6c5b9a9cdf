"""Reads and writes on another thread, so that the model need not wait.

Only for real files: a thread that waits on a pipe could not be stopped by Ctrl-C.
"""

from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")


def one_ahead(items: Iterator[Item]) -> Generator[Item, None, None]:
    """Makes each item while the caller works on the one before. Closing this waits for the thread."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(lambda: next(items, None))
        while (item := coming.result()) is not None:
            coming = pool.submit(lambda: next(items, None))
            yield item


def one_behind(use: Callable[[Item], None], items: Iterable[Item]) -> None:
    """Uses each item while the caller makes the next."""
    with ThreadPoolExecutor(1) as pool:
        using: Future[None] = pool.submit(lambda: None)
        for item in items:
            using.result()
            using = pool.submit(use, item)
        using.result()
