"""What the first token says of a frame outright: its level, and its focus.

The level is coded explicitly, so the networks see the same input at any gain. The focus, or core band, is the
stretch of the spectrum that gets most of the bits and all of the refiners' work. That is nearly always the
lowest part, but it can move up for a whistle or a hiss.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from vcnac.model.state import StreamingState

LEVELS = 32
"""Level 0 is digital silence; the others run from -104 to +16 dB of full scale, all channels together."""
LOWEST_DB, STEP_DB = -104, 4
LEVEL_CONTEXT = 12
LEVEL_FEATURES = 3
MAX_FALL = 8

_STEP = STEP_DB * math.log(10) / 10
_SILENCE = LOWEST_DB * math.log(10) / 10 - _STEP

FOCUS_BINS, STRIDE = 192, 160
PREFERENCE = (1.0, 0.8, 0.3, 0.3)
"""What each place's power counts for. The lowest holds the pitch, so a higher one must be louder."""
PLACES = len(PREFERENCE)
CODED_BINS = FOCUS_BINS + (PLACES - 1) * STRIDE
"""Detail tokens reach 16.8 kHz. Above that only the envelope is sent."""


def measure_level(power: Tensor) -> Tensor:
    """The power [batch, frames, bins] of all channels together to a level index [batch, frames]."""
    return ((power.mean(-1).log() - _SILENCE) / _STEP).round().clamp(0, LEVELS - 1).long()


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
    def from_index(cls, index: Tensor, state: StreamingState) -> "Level":
        now = index[:, None] * _STEP
        recent = state.of("level").prepend(now, LEVEL_CONTEXT, -1).unfold(-1, LEVEL_CONTEXT + 1, 1)
        below_peak = (now - recent.amax(-1)).clamp(min=-12)
        rise = now - recent[..., -2]
        # At a stream's start the rise is the absolute level, which must not reach the networks.
        onset = (recent[..., -2] == 0).float()
        return cls(
            audible=(now > 0).float(),
            amplitude=((now + _SILENCE) / 2).exp()[..., None, None],
            below_peak=below_peak[..., None, None],
            fall=(-rise / 2).exp().clamp(max=MAX_FALL)[..., None, None],
            features=torch.stack([below_peak / 2, rise.clamp(-4, 4) * (1 - onset), onset], -1),
        )


def choose_focus(power: Tensor) -> Tensor:
    """The power [batch, frames, bins] of all channels together to a place [batch, frames]."""
    starts = range(0, PLACES * STRIDE, STRIDE)
    held = [
        power[..., start : start + FOCUS_BINS].sum(-1) * preference
        for start, preference in zip(starts, PREFERENCE, strict=True)
    ]
    return torch.stack(held, -1).argmax(-1)


@dataclass
class Focus:
    """Works on coefficients [batch, channels, frames, subframes, bins]."""

    place: Tensor
    """[batch, 1, frames]"""

    def take(self, whole: Tensor) -> Tensor:
        return whole.gather(-1, self._bins(whole))

    def put(self, whole: Tensor, part: Tensor) -> Tensor:
        return whole.scatter(-1, self._bins(whole), part)

    def _bins(self, whole: Tensor) -> Tensor:
        bins = self.place[..., None, None] * STRIDE + torch.arange(FOCUS_BINS, device=whole.device)
        return bins.expand(*whole.shape[:-1], -1)
