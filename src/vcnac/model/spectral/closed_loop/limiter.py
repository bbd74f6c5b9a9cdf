"""Holds each decoded frame's power under the most that its level token allows the source's to have been.

The gains are coded as logarithms, so a wrong one on a sharp sound could make it many times too loud.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vcnac.dsp.rates import FRAME_SAMPLES
from vcnac.model.config import ModelConfig
from vcnac.model.spectral.header import Level
from vcnac.model.spectral.transforms import BINS, CELL_HOP, lapped_window
from vcnac.model.state import StreamingState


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
        excess = decoded * state.of("level").delay(known / level.amplitude[..., 0, 0].square(), -1)
        return limiting_gain(excess / self.half_step, self.rise, state.of("cut"))


def limiting_gain(excess: Tensor, ramp: Tensor, state: StreamingState) -> Tensor:
    """Each block's power over its ceiling to a gain for each sample, which follows `ramp` within a block."""
    cut = 1 - excess.clamp(min=1).rsqrt()
    return 1 - torch.lerp(state.delay(cut, -1)[..., None], cut[..., None], ramp).flatten(-2)
