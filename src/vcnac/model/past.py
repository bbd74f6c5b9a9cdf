"""What a causal network remembers from one chunk of a stream to the next."""

import torch
from torch import Tensor


class Past:
    """The last few steps of each tensor that a layer looks back on.

    Layers are told apart by the order in which they ask. A new `Past` is all zeros, the start of a
    stream, so whole, chunked and streamed audio take the same path through the model.
    """

    def __init__(self, first_frame: int = 0) -> None:
        self._tails: dict[int, Tensor] = {}
        self._turn = 0
        self.frames = first_frame
        """Position in the stream of the chunk's first frame."""

    def prepend(self, x: Tensor, steps: int, dim: int) -> Tensor:
        """`x` with the `steps` steps that came before it along `dim`."""
        tail = self._tails.get(self._turn)
        if tail is None:
            shape = list(x.shape)
            shape[dim] = steps
            tail = x.new_zeros(shape)
        joined = torch.cat([tail, x], dim)
        self._tails[self._turn] = joined.detach().narrow(dim, x.shape[dim], steps).clone()
        self._turn += 1
        return joined

    def delay(self, x: Tensor, dim: int) -> Tensor:
        """`x` one step earlier along `dim`."""
        return self.prepend(x, 1, dim).narrow(dim, 0, x.shape[dim])

    def advance(self, frames: int) -> None:
        """End a chunk."""
        self._turn = 0
        self.frames += frames
