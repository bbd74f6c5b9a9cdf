"""The 4.8 kHz of a frame's spectrum that get most of the bits, and all of the refiners' work.

That is nearly always the lowest part. The first token can move it up, for a whistle or a hiss.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

FOCUS_BINS, STRIDE = 192, 160
PREFERENCE = (1.0, 0.8, 0.3, 0.3)
"""What each place's power counts for. The lowest holds the pitch, so a higher one must be louder."""
PLACES = len(PREFERENCE)
CODED_BINS = FOCUS_BINS + (PLACES - 1) * STRIDE
"""Detail tokens reach 16.8 kHz. Above that only the envelope is sent."""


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
