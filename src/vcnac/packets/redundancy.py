"""Repeats the first tokens of earlier frames, which decode on their own if their packet is lost."""

import numpy as np
from numpy.typing import ArrayLike
from torch import Tensor

from vcnac.dsp import rates
from vcnac.dsp.padding import concatenated
from vcnac.packets.format import checked_frames, pack


class Redundancy:
    """Packs one stream. Each packet starts with `codebooks` tokens of each of the `frames` before it."""

    def __init__(self, codebooks: int = 12, frames: int = 1) -> None:
        rates.check_codebooks(codebooks)
        if not rates.is_whole(frames) or frames < 0:
            raise ValueError(f"frames must be a whole number, 0 or more, not {frames!r}")
        self._codebooks, self._frames = codebooks, frames
        self._earlier: list[np.ndarray] = []

    def pack(self, tokens: Tensor | ArrayLike) -> bytes:
        """The packet for the stream's next frames."""
        frames = concatenated([*self._earlier, checked_frames(tokens)])
        packet = pack(frames)
        self._earlier = [frames[:, : self._codebooks, max(0, frames.shape[-1] - self._frames) :]]
        return packet
