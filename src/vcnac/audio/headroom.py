"""Keeps audio within full scale by turning all of it down, which unlike clipping adds no distortion."""

from collections.abc import Iterable, Iterator
from typing import IO

import numpy as np


def fit_full_scale(blocks: Iterable[np.ndarray], scratch: IO[bytes]) -> tuple[float, Iterator[np.ndarray]]:
    """The gain needed (1 if none is), and the blocks with it applied.

    The peak is known only at the end, so the audio waits in the empty file `scratch`.
    """
    peak, count = 1.0, 0
    for block in blocks:
        peak = max(peak, float(np.abs(block).max(initial=0)))
        np.save(scratch, block)
        count += 1
    scratch.seek(0)
    return 1 / peak, (np.load(scratch) / peak for _ in range(count))
