"""Streams of arrays [..., time], such as audio or tokens, handled without holding all of them."""

from collections.abc import Iterable, Iterator

import numpy as np


def regroup(pieces: Iterable[np.ndarray], length: int) -> Iterator[np.ndarray]:
    """The same stream in blocks of `length`; the last may be shorter."""
    held: list[np.ndarray] = []
    count = 0
    for piece in pieces:
        held.append(piece)
        count += piece.shape[-1]
        if count >= length:
            joined = np.concatenate(held, axis=-1)
            whole, count = divmod(count, length)
            *blocks, rest = np.split(joined, length * np.arange(1, whole + 1), axis=-1)
            yield from blocks
            held = [rest]
    if count:
        yield np.concatenate(held, axis=-1)


def excerpt(pieces: Iterable[np.ndarray], start: int, stop: int | None) -> Iterator[np.ndarray]:
    """The stream's `[start:stop]`, reading no further than that needs."""
    position = 0
    for piece in pieces:
        wanted = piece[..., max(0, start - position) : None if stop is None else stop - position]
        if wanted.size:
            yield wanted
        position += piece.shape[-1]
        if stop is not None and position >= stop:
            return
