"""The rounds of detail. Both kinds search a quarter of the coefficients' number at a time, to be quick."""

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

import torch
from torch import Tensor, nn

from vcnac.model.config import ClosedLoopConfig, ModelConfig
from vcnac.model.layers import exp
from vcnac.model.spectral.closed_loop.plans import FrameTokens, per_frame
from vcnac.model.spectral.detail import DetailCodebooks, allocate_bits, hadamard

BEAM = 4
"""Candidates that a whole round keeps for each step of the user's effort. Only the encoder reads this."""


class Budget(NamedTuple):
    """A round allocates the bits of `planned` tokens [batch, frames], and spends those of `wanted`."""

    number: int
    """Among the rounds of its kind."""
    wanted: Tensor
    planned: Tensor
    most: int
    """No frame has more tokens in this round."""
    allowed: Sequence[Tensor]


class CodedRound(NamedTuple):
    step: Tensor
    spent: Tensor
    """Nats."""
    water: Tensor


class WholeRounds(nn.Module):
    """The first rounds, in which each token moves every coefficient.

    Few bins get bits from so few tokens, so the spectrum is folded: bins far apart share a lane, and the
    tokens code a sum of them in which the most important counts by far the most.
    """

    signs: Tensor
    past_focus: Tensor

    def __init__(self, config: ModelConfig, loop: ClosedLoopConfig, stages: Sequence[int]) -> None:
        super().__init__()
        self.config, self.folds, self.starts = config, loop.folds, [*accumulate(stages, initial=0)]
        self.sharpness, self.saturating_step = loop.fold_sharpness, loop.saturating_step
        self.codebooks = DetailCodebooks(config, sum(stages), config.coded_bins // loop.folds)
        # Where two bins do share a lane, one round codes their sum and another their difference.
        self.register_buffer("signs", hadamard(8)[: len(stages), : loop.folds, None], persistent=False)
        past_focus = torch.arange(config.coded_bins).view(loop.folds, -1) >= config.focus_bins
        self.register_buffer("past_focus", past_focus.float(), persistent=False)

    def forward(
        self,
        coder: FrameTokens,
        error: Tensor | None,
        log_variance: Tensor,
        log_weight: Tensor,
        budget: Budget,
    ) -> CodedRound:
        def folded(x: Tensor) -> Tensor:
            return x.unflatten(-1, (self.folds, -1))

        importance = folded(log_variance + log_weight)
        foremost = importance.amax(-2)
        rate, water = allocate_bits(foremost, per_frame(budget.planned), self.config)
        # Smooth, where picking the foremost would let machines that round differently disagree.
        direction = exp(importance.sub_(foremost[..., None, :]).clamp_(min=-16), self.sharpness)
        share = direction.square()
        total = share.sum(-2, keepdim=True)
        direction.mul_(total.rsqrt() * self.signs[budget.number])
        deviation = folded(exp(log_variance, 0.5))
        unit = None if error is None else folded(error).mul_(direction).div_(deviation).sum(-2)

        received, first = per_frame(coder.left.minimum(budget.wanted)), self.starts[budget.number]
        stages = range(first, first + budget.most)
        step = coder.code_unit(
            self.codebooks, unit, rate, budget.wanted, stages, budget.allowed, least_beam=BEAM
        )
        # A step near the longest may have fallen short. Within the focus, the refiners have learned that.
        doubt = (step.abs() - self.saturating_step).relu_().square_().mul_(2).clamp_(max=1)
        known = (1 - exp(rate * received, -2))[..., None, :] / total
        known = torch.addcmul(known, known * doubt[..., None, :], self.past_focus, value=-1)
        spent = share.mul_(-known).add_(1).log_().mul_(-0.5)
        return CodedRound(
            direction.mul_(deviation).mul_(step[..., None, :]).flatten(-2), spent.flatten(-2), water
        )


class GroupedRounds(nn.Module):
    """The later rounds, at high rates. The bins are dealt into groups, each of which has its own tokens."""

    def __init__(self, config: ModelConfig, loop: ClosedLoopConfig) -> None:
        super().__init__()
        self.config, self.groups = config, loop.groups
        self.starts = [*accumulate(loop.grouped_rounds, initial=0)]
        self.codebooks = DetailCodebooks(config, self.starts[-1], config.coded_bins // loop.groups)

    def forward(
        self,
        coder: FrameTokens,
        error: Tensor | None,
        log_variance: Tensor,
        log_weight: Tensor,
        budget: Budget,
    ) -> CodedRound:
        groups, first = self.groups, self.starts[budget.number]

        def as_frames(x: Tensor) -> Tensor:
            return x.unflatten(-1, (-1, groups)).movedim(-1, 3).flatten(2, 3)

        def as_bins(x: Tensor) -> Tensor:
            return x.unflatten(2, (-1, groups)).movedim(3, -1).flatten(-2)

        each = per_frame((budget.planned / groups).clamp(min=1).repeat_interleave(groups, 1))
        rate, water = allocate_bits(as_frames(log_variance + log_weight), each, self.config)
        later = torch.arange(groups - 1, -1, -1, device=rate.device)
        received = (coder.left.minimum(budget.wanted)[..., None] + later) // groups
        deviation, stages = exp(log_variance, 0.5), range(first, first + -(-budget.most // groups))
        unit = None if error is None else as_frames(error.div_(deviation))
        step = coder.code_unit(self.codebooks, unit, rate, budget.wanted, stages, groups=groups)
        spent = as_bins(rate * per_frame(received.flatten(1)))
        return CodedRound(as_bins(step).mul_(deviation), spent, water.unflatten(2, (-1, groups)).mean(3))
