"""The rounds of detail: share out the bits, code the error, refine. Encoder and decoder run them alike."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from vcnac.model.allocation import Audibility, share_out
from vcnac.model.belief import Belief, bounded
from vcnac.model.config import ModelConfig
from vcnac.model.detail import DetailCodebooks
from vcnac.model.focus import CODED_BINS, FOCUS_BINS, Focus
from vcnac.model.guide import Forecast
from vcnac.model.level import Level
from vcnac.model.link import Link
from vcnac.model.past import Past
from vcnac.model.refiner import Refiner


@dataclass
class Round:
    before: Belief
    rate: Tensor
    """Nats that each stage spends on each coefficient."""
    log_distortion: Tensor
    """The error variance that the water level aims at, for each coefficient."""
    focused: bool


@dataclass
class Detail:
    """What the rounds have found out."""

    whole: Belief
    """Of all coded bins. Within the focus it may be out of date."""
    focused: Belief
    state: Tensor
    rounds: list[Round]


class Coder(nn.Module):
    """Plans and codes a round over a number of bins."""

    def __init__(self, config: ModelConfig, bins: int) -> None:
        super().__init__()
        self.stage_nats, self.focused = config.stage_nats, bins == FOCUS_BINS
        self.audibility = Audibility(bins)
        self.codebooks = DetailCodebooks(config.max_codebooks - config.guide_tokens, bins)

    @torch.no_grad()
    def plan(self, belief: Belief, stages: int) -> Round:
        """Shares out the bits of this many stages."""
        log_weight = self.audibility(belief)
        rate, water = share_out(belief.log_variance + log_weight, stages, self.stage_nats)
        return Round(belief, rate, water - log_weight, self.focused)

    def code(self, round_: Round, stages: int, link: Link, target: Tensor | None) -> Belief:
        belief, spent = round_.before, round_.rate * min(stages, link.left)
        error = None if target is None else target - belief.mean
        step = link.carry(self.codebooks, error, belief.log_variance, round_.rate, stages)
        # The stages make up for whatever the mean lacks, which its gradient would not know.
        return Belief(
            belief.mean.detach() + step, belief.log_variance.sub(spent, alpha=2), belief.spent + spent
        )


class Rounds(nn.Module):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.config = config
        self.narrow, self.wide = Coder(config, FOCUS_BINS), Coder(config, CODED_BINS)
        self.refiners = nn.ModuleList(Refiner(config) for _ in config.plans[0][1:])

    def forward(
        self,
        forecast: Forecast,
        level: Level,
        focus: Focus,
        link: Link,
        past: Past,
        target: Tensor | None = None,
    ) -> Detail:
        """Only the encoder has the `target`."""
        log_variance = bounded(forecast.log_variance[..., :CODED_BINS])
        nothing = log_variance.new_zeros(()).expand_as(log_variance)
        whole = Belief(nothing, log_variance, nothing)
        belief, state = whole.within(focus), forecast.state
        focused_target = None if target is None else focus.take(target)
        rounds: list[Round] = []
        # A round's rates follow from the plan, not from the tokens at hand, so any prefix decodes.
        for index, (stages, planned) in enumerate(self.config.rounds):
            if not link.left:
                break
            if index:
                belief, state = self.refiners[min(index, len(self.refiners)) - 1](belief, state, level, past)
            if index < self.config.focused_rounds:
                rounds.append(self.narrow.plan(belief, planned))
                belief = self.narrow.code(rounds[-1], stages, link, focused_target)
            else:
                rounds.append(self.wide.plan(whole.updated(focus, belief), planned))
                whole = self.wide.code(rounds[-1], stages, link, target)
                belief = whole.within(focus)
        return Detail(whole, belief, state, rounds)
