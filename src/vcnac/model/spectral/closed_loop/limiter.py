"""Holds each decoded frame's power within what its level token allows the source's to have been.

The gains are coded as logarithms, so a wrong one on a sharp sound could make it many times too loud, and a
right one on uneven sound leaves it too quiet.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vcnac.dsp.rates import FRAME_SAMPLES
from vcnac.model.config import ModelConfig
from vcnac.model.spectral.header import Level
from vcnac.model.spectral.transforms import BINS, CELL_HOP, lapped_window
from vcnac.model.state import StreamingState

MOST_BOOST = 2
"""In power. A frame that lacks more has lost a sound, and the rest should not make up for it."""
BOOST_TOKENS = 16
"""With fewer, so much of a frame is a guess that it scores better left quiet."""


class Limiter(nn.Module):
    """Measures audio that is `SpectralModel.latency` late, for a gain on the same audio a frame later."""

    rise: Tensor

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.half_step = 10 ** (config.level_step_db / 20)
        self.under_top = 10 ** ((config.lowest_level_db + (config.levels - 2.5) * config.level_step_db) / 20)
        # How a frame's weight grows, as the MDCT's windows measured it. The rest is the frame before's.
        rise = F.pad(lapped_window(BINS)[:BINS].square().float(), (CELL_HOP, 0))
        self.register_buffer("rise", F.pad(rise, (0, FRAME_SAMPLES - len(rise)), value=1), persistent=False)

    @torch.no_grad()
    def forward(self, audio: Tensor, level: Level, counts: Tensor, state: StreamingState) -> Tensor:
        power = audio.square().sum(1, keepdim=True).unflatten(-1, (-1, FRAME_SAMPLES))
        early = (power * self.rise).mean(-1)
        decoded = state.of("early").delay(early, -1) + power.mean(-1) - early
        # A lost frame's level is only a guess, silence has none, and the top one stands for any above it.
        known = (counts > 0)[:, None] * level.audible * (level.amplitude[..., 0, 0] < self.under_top)
        ratio = decoded * state.of("level").delay(known / level.amplitude[..., 0, 0].square(), -1)
        over, under = (ratio / self.half_step).clamp(min=1), (ratio * self.half_step).clamp(max=1)
        # A frame under its level's range is brought as far inside, up to the middle. Its error cannot grow.
        under = under.square().maximum(ratio.clamp(1 / MOST_BOOST, 1))
        may_boost = (counts >= BOOST_TOKENS).float()
        boosts = state.of("may_boost").delay(may_boost[:, None], -1) * ratio > 0
        return limiting_gain(over * under.where(boosts, 1), self.rise, state.of("cut"))


def limiting_gain(excess: Tensor, ramp: Tensor, state: StreamingState) -> Tensor:
    """Each block's power over what it may be to a gain for each sample, which follows `ramp` in a block."""
    cut = 1 - excess.rsqrt()
    return 1 - torch.lerp(state.delay(cut, -1)[..., None], cut[..., None], ramp).flatten(-2)
