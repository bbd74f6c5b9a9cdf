"""The attack token, which says when a sharp sound begins and how quiet it was just before.

The MDCT spreads an attack's error ahead of it, where it is heard as a pre-echo, and the gains' cells are too
long to cut that off. So the decoder holds that time under a falling ceiling. Most frames have no attack.
"""

import math

import torch
from torch import Tensor, nn

from vcnac.dsp.rates import FRAME_SAMPLES, SAMPLE_RATE, TOKEN_BITS
from vcnac.model.config import ClosedLoopConfig
from vcnac.model.layers import exp, root
from vcnac.model.spectral.closed_loop.limiter import limiting_gain
from vcnac.model.spectral.header import Level
from vcnac.model.spectral.transforms import MDCT
from vcnac.model.state import StreamingState

LEAST_RISE = 300
"""Only the encoder reads this: a power ratio."""


class Attacks(nn.Module):
    """A token names one of a frame's blocks, and a ceiling in steps down from the frame's level."""

    slope: Tensor

    def __init__(self, loop: ClosedLoopConfig) -> None:
        super().__init__()
        self.places, self.block = loop.attack_places, FRAME_SAMPLES // loop.attack_places
        self.ceilings, self.step = 2**TOKEN_BITS // self.places, loop.ceiling_step_db * math.log(10) / 10
        self.margin = MDCT.MARGIN // self.block
        self.smoothing, self.span = self.margin // 4, loop.ceiling_ms * SAMPLE_RATE // 1000 // self.block
        # For each block from the attack back, how much lower the ceiling is at the attack than there.
        self.register_buffer(
            "slope", torch.logspace(0, -loop.ceiling_fall_db / 10, self.span), persistent=False
        )

    @torch.no_grad()
    def find(self, audio: Tensor, level: Level, state: StreamingState) -> tuple[Tensor, Tensor]:
        """Whole frames with a margin at each end to tokens [batch, frames, 1], and whether to send each."""
        power = self._block_power(audio)
        blocks, unseen = power.shape[-1] - 2 * self.margin, self.span - self.margin
        power = torch.cat([state.prepend(power[..., :blocks], unseen, -1)[..., :unseen], power], -1)
        power = power.unfold(-1, self.smoothing, 1).mean(-1)
        slope = self.slope[self.smoothing - 1 :].flip(0)
        before = (power.unfold(-1, len(slope), 1) * slope).amax(-1)
        first = power[..., self.span :]
        loudest = first.unfold(-1, self.margin - self.smoothing + 1, 1).amax(-1)
        scale = level.amplitude[..., 0].square()
        before, first, loudest = (
            x[..., :blocks].unflatten(-1, (-1, self.places)) / scale for x in (before, first, loudest)
        )
        before = before + math.exp(-self.step * self.ceilings)
        # Of the places with quiet before them, the last has the most right after it, be that a faint start.
        rise, place = (root(first * loudest) * (loudest > 1) / before).topk(1)
        ceiling = -before.gather(-1, place).log() / self.step - 1
        tokens = place * self.ceilings + ceiling.clamp(0, self.ceilings - 1).long()
        return tokens[:, 0], rise[:, 0, :, 0] > LEAST_RISE

    @torch.no_grad()
    def gain(
        self, audio: Tensor, tokens: Tensor, level: Level, latency: int, state: StreamingState
    ) -> Tensor:
        """What cuts the pre-echo from audio that is `latency` samples late. A frame's token may be -1."""
        over_ceiling = (
            exp((tokens % self.ceilings).float(), self.step) / level.amplitude[:, 0, :, 0, 0].square()
        )
        begins = tokens[..., None] // self.ceilings == torch.arange(self.places, device=audio.device)
        marks = (begins & (tokens >= 0)[..., None]) * over_ceiling[..., None]
        marks = state.of("marks").prepend(marks.flatten(1)[:, None], latency // self.block - 1, -1)
        power = self._block_power(audio)
        smooth = (
            state.of("power").prepend(power, self.smoothing - 1, -1).unfold(-1, self.smoothing, 1).mean(-1)
        )
        excess = smooth * (
            marks.unfold(-1, self.span - 1, 1)[..., : power.shape[-1], :] * self.slope[1:]
        ).amax(-1)
        # The gain returns during the block in which the attack begins.
        ramp = torch.arange(self.block, device=audio.device) / self.block
        return limiting_gain(excess, ramp, state.of("cut"))

    def _block_power(self, audio: Tensor) -> Tensor:
        """[batch, 1, blocks], of all channels together."""
        return audio.square().sum(1, keepdim=True).unflatten(-1, (-1, self.block)).mean(-1)
