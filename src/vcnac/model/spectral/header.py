"""What the first token says of a frame outright: its level, and its focus.

The level is coded explicitly, so the networks see the same input at any gain. The focus, or core band, is the
stretch of the spectrum that gets most of the bits and all of the refiners' work. That is nearly always the
lowest part, but it can move up for a whistle or a hiss.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from vcnac.model.config import ModelConfig
from vcnac.model.state import StreamingState

LEVEL_CONTEXT = 12
LEVEL_FEATURES = 3
MAX_FALL = 8
HOLD_FRAMES = 8
"""Lost frames in a row over which the sound fades out."""


def measure_level(power: Tensor, config: ModelConfig) -> Tensor:
    """The power [batch, frames, bins] of all channels together to a level index [batch, frames]."""
    silence, step = _level_scale(config)
    return ((power.mean(-1).log() - silence) / step).round().clamp(0, config.levels - 1).long()


def _level_scale(config: ModelConfig) -> tuple[float, float]:
    """The log power of level 0, and of a step."""
    step = config.level_step_db * math.log(10) / 10
    return config.lowest_level_db * math.log(10) / 10 - step, step


def held(values: Tensor, counts: Tensor, state: StreamingState) -> tuple[Tensor, Tensor]:
    """For each frame, the last of `values` [batch, frames] to arrive, and how many frames ago that was.

    Values are below 256. The result is 0 if none arrived in the last `HOLD_FRAMES`.
    """
    recent = state.prepend((values + 1) * (counts > 0), HOLD_FRAMES, -1).unfold(-1, HOLD_FRAMES + 1, 1)
    order = torch.arange(HOLD_FRAMES + 1, device=values.device)
    last = (recent + 512 * order * (recent > 0)).amax(-1)
    return (last % 512 - 1).clamp(min=0), HOLD_FRAMES - last // 512


@dataclass
class Level:
    audible: Tensor
    """[batch, 1, frames]: 0 for digital silence, else 1."""
    amplitude: Tensor
    """[batch, 1, frames, 1, 1]: what the frame's spectrum is divided by."""
    below_peak: Tensor
    """[batch, 1, frames, 1, 1]: log power relative to the loudest recent frame, which links neighbours."""
    fall: Tensor
    """[batch, 1, frames, 1, 1]: the previous frame's amplitude over this one's, at most `MAX_FALL`."""
    features: Tensor
    """[batch, 1, frames, LEVEL_FEATURES]"""

    @classmethod
    def from_index(cls, index: Tensor, config: ModelConfig, state: StreamingState) -> "Level":
        silence, step = _level_scale(config)
        now = index[:, None].float() * step
        recent = state.of("level").prepend(now, LEVEL_CONTEXT, -1).unfold(-1, LEVEL_CONTEXT + 1, 1)
        below_peak = (now - recent.amax(-1)).clamp(min=-12)
        rise = now - recent[..., -2]
        # At a stream's start the rise is the absolute level, which must not reach the networks.
        onset = (recent[..., -2] == 0).float()
        return cls(
            audible=(now > 0).float(),
            amplitude=((now + silence) / 2).exp()[..., None, None],
            below_peak=below_peak[..., None, None],
            fall=(-rise / 2).exp().clamp(max=MAX_FALL)[..., None, None],
            features=torch.stack([below_peak / 2, rise.clamp(-4, 4) * (1 - onset), onset], -1),
        )


def choose_focus(power: Tensor, config: ModelConfig) -> Tensor:
    """The power [batch, frames, bins] of all channels together to a place [batch, frames]."""
    held = [
        power.narrow(-1, place * config.focus_stride, config.focus_bins).sum(-1) * preference
        for place, preference in enumerate(config.focus_preferences)
    ]
    return torch.stack(held, -1).argmax(-1)


@dataclass
class Focus:
    """Works on coefficients [batch, channels, frames, subframes, bins]."""

    place: Tensor
    """[batch, 1, frames]"""
    config: ModelConfig

    def take(self, whole: Tensor) -> Tensor:
        if self.config.focus_places == 1:
            return whole[..., : self.config.focus_bins]
        return whole.gather(-1, self._bins(whole))

    def put(self, whole: Tensor, part: Tensor) -> Tensor:
        if self.config.focus_places == 1:
            return torch.cat([part, whole[..., self.config.focus_bins :]], -1)
        return whole.scatter(-1, self._bins(whole), part)

    def _bins(self, whole: Tensor) -> Tensor:
        first = self.place[..., None, None] * self.config.focus_stride
        bins = first + torch.arange(self.config.focus_bins, device=whole.device)
        return bins.expand(*whole.shape[:-1], -1)
