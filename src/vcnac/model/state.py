"""What a causal network remembers from one chunk of a stream to the next."""

from queue import SimpleQueue

import torch
from torch import Tensor


class StreamingState:
    """Hands the last few steps of each tensor that a layer looks back on to the next chunk.

    Layers are told apart by the order in which they ask. A new state starts from zeros, so whole,
    chunked and streamed audio take the same path through the model. A chunk waits for each layer's
    steps only when it reaches that layer, so consecutive chunks can run at the same time.
    """

    def __init__(self, first_frame: int = 0, received: SimpleQueue[Tensor | None] | None = None) -> None:
        self.first_frame = first_frame
        """The chunk's position in the stream."""
        self._received = received
        self._sent: SimpleQueue[Tensor | None] = SimpleQueue()

    def following(self, frames: int) -> "StreamingState":
        """For the next chunk, if this one has that many frames."""
        return StreamingState(self.first_frame + frames, self._sent)

    def prepend(self, x: Tensor, steps: int, dim: int) -> Tensor:
        """`x` with the `steps` steps that came before it along `dim`."""
        if self._received is None:
            shape = list(x.shape)
            shape[dim] = steps
            tail = x.new_zeros(shape)
        elif (received := self._received.get()) is not None:
            tail = received
        else:
            raise RuntimeError("an earlier chunk of this stream failed")
        joined = torch.cat([tail, x], dim)
        self._sent.put(joined.detach().narrow(dim, x.shape[dim], steps).clone())
        return joined

    def delay(self, x: Tensor, dim: int) -> Tensor:
        """`x` one step earlier along `dim`."""
        return self.prepend(x, 1, dim).narrow(dim, 0, x.shape[dim])

    def close(self) -> None:
        """Ends the chunk, so that the next one does not wait for steps that will never come."""
        self._sent.put(None)
