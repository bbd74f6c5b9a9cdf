"""Shares work among the cores that PyTorch has been given."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, partial

import torch

MAX_WORKERS = 8
"""Threads that run the model. More would only queue for the interpreter's lock."""

type Task = Callable[[], None]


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
