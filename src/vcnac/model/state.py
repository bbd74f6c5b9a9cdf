"""What a causal network remembers from one chunk of a stream to the next."""

from dataclasses import dataclass, field

import torch
from torch import Tensor

POSITION = "position"
"""Names the number [batch] of each stream's next frame."""


@dataclass(frozen=True, eq=False)
class StreamingState:
    """A chunk reads named tensors from `before`, and leaves those for the next chunk in `after`.

    A name is the path of scopes that leads to a layer, such as "finisher.block". A missing one stands for
    zeros, so whole, chunked and streamed audio take the same path through the model. Every tensor's first
    dimension runs over the batch, so the states of streams in one layout can be joined and split along it.
    """

    before: dict[str, Tensor] = field(default_factory=dict)
    after: dict[str, Tensor] = field(default_factory=dict)
    name: str = ""

    def of(self, part: str | int) -> "StreamingState":
        """The scope of one part of a network."""
        return StreamingState(self.before, self.after, f"{self.name}.{part}" if self.name else str(part))

    def prepend(self, x: Tensor, steps: int, dim: int) -> Tensor:
        """`x` with the `steps` steps that came before it along `dim`."""
        shape = list(x.shape)
        shape[dim] = steps
        joined = torch.cat([self._read(self.name, x, shape), x], dim)
        self._write(self.name, joined.detach().narrow(dim, x.shape[dim], steps).clone())
        return joined

    def delay(self, x: Tensor, dim: int) -> Tensor:
        """`x` one step earlier along `dim`."""
        return self.prepend(x, 1, dim).narrow(dim, 0, x.shape[dim])

    def positions(self, batch: int, frames: int, device: torch.device) -> Tensor:
        """[batch, frames]: the number of each of this chunk's frames in its stream."""
        offsets = torch.arange(frames, device=device)
        first = self._read(POSITION, offsets, [batch])
        self._write(POSITION, first + frames)
        return first[:, None] + offsets

    def _read(self, name: str, like: Tensor, shape: list[int]) -> Tensor:
        try:
            return self.before[name]
        except KeyError:
            return like.new_zeros(shape)

    def _write(self, name: str, tensor: Tensor) -> None:
        assert name not in self.after, f"two layers keep their state as {name!r}; give each its own scope"
        self.after[name] = tensor
