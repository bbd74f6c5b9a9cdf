"""Where encoder and decoder differ: the one searches for detail tokens, the other has them."""

import torch
import torch.nn.functional as F
from torch import Tensor

from vcnac.model.belief import CODED_BINS
from vcnac.model.detail import DetailCodebooks
from vcnac.model.layers import exp
from vcnac.model.transforms import SUBFRAMES


class Link:
    """Carries errors from encoder to decoder, a few stages at a time, until its tokens run out."""

    def __init__(self, codebooks: DetailCodebooks, tokens: Tensor, beam: int = 1) -> None:
        self.tokens = tokens
        """[batch, frames, stages]. The encoder's are filled in as they are found."""
        self._codebooks, self._beam, self._next = codebooks, beam, 0

    @property
    def left(self) -> int:
        return max(self.tokens.shape[-1] - self._next, 0)

    @torch.no_grad()
    def carry(self, error: Tensor | None, log_variance: Tensor, rate: Tensor, stages: int) -> Tensor:
        """What the next `stages` tokens say of `error`, which only the encoder knows.

        All are [batch, channels, frames, subframes, bins]. The search always covers all the stages, so
        that fewer tokens are exactly a prefix of more.
        """
        batch, bins = len(rate), rate.shape[-1]
        planned = range(self._next, self._next + stages)
        sent = planned[: self.left]
        self._next += stages
        deviation, rate = exp(log_variance, 0.5), _by_frame(rate)
        tokens = self.tokens[..., sent.start : sent.stop]
        if error is not None:
            found = self._codebooks.encode(_by_frame(error / deviation), rate, planned, self._beam)
            tokens.copy_(found[:, : len(sent)].unflatten(0, (batch, -1)))
        step = self._codebooks.decode(tokens.flatten(0, 1), rate, sent)
        return (
            step.unflatten(0, (batch, -1)).unflatten(-1, (SUBFRAMES, -1)).transpose(1, 2)[..., :bins]
            * deviation
        )


def _by_frame(x: Tensor) -> Tensor:
    """To [batch * frames, channels, subframes * CODED_BINS]."""
    full = x if x.shape[-1] == CODED_BINS else F.pad(x, (0, CODED_BINS - x.shape[-1]))
    return full.transpose(1, 2).flatten(0, 1).flatten(-2)
