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

    def __init__(self, loop: ClosedLoopConfig) -> None:
        super().__init__()
        self.places, self.block = loop.attack_places, FRAME_SAMPLES // loop.attack_places
        self.ceilings, self.step = 2**TOKEN_BITS // self.places, loop.ceiling_step_db * math.log(10) / 10
        self.margin = MDCT.MARGIN // self.block
        self.smoothing, self.span = self.margin // 4, loop.ceiling_ms * SAMPLE_RATE // 1000 // self.block
        self.slope = 10 ** (-loop.ceiling_fall_db / 10 / (self.span - 1))
        """What the ceiling falls to with each block towards the attack."""

    @torch.no_grad()
    def find(self, audio: Tensor, level: Level, state: StreamingState) -> tuple[Tensor, Tensor]:
        """Whole frames with a margin at each end to tokens [batch, frames, 1], and whether to send each."""
        power = self._block_power(audio)
        blocks, unseen = power.shape[-1] - 2 * self.margin, self.span - self.margin
        power = torch.cat([state.prepend(power[..., :blocks], unseen, -1)[..., :unseen], power], -1)
        power = self._smoothed(power)
        before = _running_max(power, self.span - self.smoothing + 1, 1 / self.slope)
        before = before * self.slope ** (self.span - 1)
        first = power[..., self.span :]
        loudest = _running_max(first, self.margin - self.smoothing + 1)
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
        smooth = self._smoothed(state.of("power").prepend(power, self.smoothing - 1, -1))
        ahead = _running_max(marks[..., : power.shape[-1] + self.span - 2], self.span - 1, self.slope)
        excess = smooth * ahead * self.slope
        # The gain returns during the block in which the attack begins.
        ramp = torch.arange(self.block, device=audio.device) / self.block
        return limiting_gain(excess.clamp(min=1), ramp, state.of("cut"))

    def _smoothed(self, power: Tensor) -> Tensor:
        return power.unfold(-1, self.smoothing, 1).mean(-1)

    def _block_power(self, audio: Tensor) -> Tensor:
        """[batch, 1, blocks], of all channels together."""
        return audio.square().sum(1, keepdim=True).unflatten(-1, (-1, self.block)).mean(-1)


def _running_max(x: Tensor, size: int, slope: float = 1) -> Tensor:
    """Of each window of `size`, whose place k counts `slope ** k` times. Each pass doubles the windows."""
    covered = 1
    while shift := min(covered, size - covered):
        x = x[..., :-shift].maximum(x[..., shift:] * slope**shift)
        covered += shift
    return x
