"""Works ahead, so that the model need not wait. This needs no PyTorch.

It is not for pipes: a thread that waits on one could not be stopped by Ctrl-C.
"""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from itertools import count


def bounded_map[Item, Result](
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


def one_ahead[Item](items: Iterator[Item]) -> Generator[Item, None, None]:
    """Makes each item while the caller works on the one before. Closing this waits for the thread."""
    with ThreadPoolExecutor(1) as pool:
        for item in bounded_map(pool, lambda _: next(items, None), count(), 1):
            if item is None:
                return
            yield item


def one_behind[Item](use: Callable[[Item], None], items: Iterable[Item]) -> None:
    """Uses each item while the caller makes the next."""
    with ThreadPoolExecutor(1) as pool:
        for _ in bounded_map(pool, use, items, 1):
            pass
