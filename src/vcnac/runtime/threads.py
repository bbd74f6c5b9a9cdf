"""Shares work among the cores that PyTorch has been given, and works ahead so that the model need not wait.

Working ahead is not for pipes: a thread that waits on one could not be stopped by Ctrl-C.
"""

import os
import sys
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, partial
from itertools import count
from typing import TypeVar

import torch

MAX_WORKERS = 8
"""Threads that run the model. More would only queue for the interpreter's lock."""

Item = TypeVar("Item")
Result = TypeVar("Result")

Task = Callable[[], None]


def worker_count() -> int:
    return min(torch.get_num_threads(), MAX_WORKERS)


@cache
def survive_forks() -> None:
    """Gives forked children one thread: they would wait for ever for their parent's OpenMP threads."""
    if sys.platform != "win32":
        os.register_at_fork(after_in_child=partial(torch.set_num_threads, 1))


@contextmanager
def model_workers(count: int) -> Iterator[ThreadPoolExecutor]:
    """Threads with a share of the cores each. The model's operations are too small to split well."""
    threads = torch.get_num_threads()
    try:
        with ThreadPoolExecutor(
            count, initializer=_use_threads, initargs=(max(1, threads // count),)
        ) as pool:
            yield pool
    finally:
        torch.set_num_threads(threads)


def _use_threads(threads: int) -> None:
    torch.get_num_threads()  # a thread's first call resets its count, so get that over with
    torch.set_num_threads(threads)


class HostWorkers(ThreadPoolExecutor):
    """A thread a core, for NumPy's and soxr's work on large arrays."""

    def __init__(self) -> None:
        self._count = torch.get_num_threads()
        super().__init__(self._count)

    def start(self, tasks: Iterable[Task]) -> list[Future[None]]:
        """Deals the tasks out in one share a thread. A lone task is done at once."""
        tasks = list(tasks)
        if len(tasks) == 1:
            do(tasks)
            return []
        return [self.submit(do, tasks[first :: self._count]) for first in range(min(self._count, len(tasks)))]


def do(tasks: Iterable[Task]) -> None:
    for task in tasks:
        task()


def finish(shares: Iterable[Future[None]]) -> None:
    for share in shares:
        share.result()


def bounded_map(
    pool: Executor, work: Callable[[Item], Result], items: Iterable[Item], ahead: int
) -> Iterator[Result]:
    """`pool.map`, but it draws only `ahead` items beyond the result that is wanted, and cancels nothing."""
    pending: deque[Future[Result]] = deque()
    for item in items:
        pending.append(pool.submit(work, item))
        if len(pending) > ahead:
            yield pending.popleft().result()
    while pending:
        yield pending.popleft().result()


def one_ahead(items: Iterator[Item]) -> Generator[Item, None, None]:
    """Makes each item while the caller works on the one before. Closing this waits for the thread."""
    with ThreadPoolExecutor(1) as pool:
        for item in bounded_map(pool, lambda _: next(items, None), count(), 1):
            if item is None:
                return
            yield item


def one_behind(use: Callable[[Item], None], items: Iterable[Item]) -> None:
    """Uses each item while the caller makes the next."""
    with ThreadPoolExecutor(1) as pool:
        for _ in bounded_map(pool, use, items, 1):
            pass
