"""Each frame's level. It is coded explicitly, so the networks see the same input at any gain."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from vcnac.model.past import Past

LEVELS = 32
"""Level 0 is digital silence; the others run from -104 to +16 dB of full scale, all channels together."""
LOWEST_DB, STEP_DB = -104, 4
CONTEXT_FRAMES = 12
LEVEL_FEATURES = 3
MAX_FALL = 8

_STEP = STEP_DB * math.log(10) / 10
_SILENCE = LOWEST_DB * math.log(10) / 10 - _STEP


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
    def from_index(cls, index: Tensor, past: Past) -> "Level":
        now = index[:, None] * _STEP
        recent = past.prepend(now, CONTEXT_FRAMES, -1).unfold(-1, CONTEXT_FRAMES + 1, 1)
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
