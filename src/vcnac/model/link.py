"""Where encoder and decoder differ: the one searches for detail tokens, the other has them."""

import torch
from torch import Tensor

from vcnac.model.detail import DetailCodebooks, Steps
from vcnac.model.layers import exp


class Link:
    """The decoder's end. It carries errors a few stages at a time, until its tokens run out."""

    def __init__(self, tokens: Tensor) -> None:
        self.tokens = tokens
        """[batch, frames, stages]"""
        self._next, self._end = 0, tokens.shape[-1]

    @property
    def left(self) -> int:
        return max(self._end - self._next, 0)

    @torch.no_grad()
    def carry(
        self,
        codebooks: DetailCodebooks,
        error: Tensor | None,
        log_variance: Tensor,
        rate: Tensor,
        stages: int,
    ) -> Tensor:
        """What the next `stages` tokens say of `error`, which only the encoder knows.

        All are [batch, channels, frames, subframes, bins].
        """
        planned = range(self._next, self._next + stages)
        self._next += stages
        deviation = exp(log_variance, 0.5)
        target = None if error is None else error / deviation
        return self._exchange(codebooks, target, codebooks.steps(rate), planned) * deviation

    def _exchange(
        self, codebooks: DetailCodebooks, target: Tensor | None, steps: Steps, planned: range
    ) -> Tensor:
        sent = range(planned.start, min(planned.stop, self._end))
        return codebooks.decode(self.tokens[..., sent.start : sent.stop], steps, sent)


class SearchingLink(Link):
    """The encoder's end. It finds the tokens of `stages` stages, and decodes them as the decoder will."""

    def __init__(self, guide: Tensor, stages: int, beam: int, tokens_only: bool) -> None:
        super().__init__(guide[..., :0])
        self._end, self._beam, self._tokens_only = stages, beam, tokens_only

    def _exchange(
        self, codebooks: DetailCodebooks, target: Tensor | None, steps: Steps, planned: range
    ) -> Tensor:
        assert target is not None
        # The search always covers all the planned stages, so that fewer tokens are exactly a prefix of more.
        found = codebooks.encode(target, steps, planned, self._beam)
        self.tokens = torch.cat([self.tokens, found[..., : self._end - planned.start]], -1)
        if self._tokens_only and not self.left:
            return target  # nothing will read it
        return super()._exchange(codebooks, target, steps, planned)
