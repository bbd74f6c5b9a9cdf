"""The balance token, which trims each speaker of 5.1 to its level in a frame with peaks.

The level token holds only the speakers' sum, and a few gain tokens are spread too thinly to hold lone tones.
"""

import math

import torch
from torch import Tensor, nn

from vcnac.model.config import ClosedLoopConfig
from vcnac.model.layers import exp
from vcnac.model.spectral.closed_loop.gains import Shaping
from vcnac.model.spectral.closed_loop.plans import FrameTokens
from vcnac.model.spectral.envelope import QUIET
from vcnac.model.spectral.transforms import Bands

SPEAKERS = 6


class Balance(nn.Module):
    band_widths: Tensor
    log_trims: Tensor
    digits: Tensor

    def __init__(self, loop: ClosedLoopConfig, bands: Bands) -> None:
        super().__init__()
        self.loud_share, widths = loop.balance_share, bands.triangles.sum(0)
        trims = torch.tensor([0, *loop.balance_db])  # Token 0 stands for none, and must change nothing.
        self.register_buffer("band_widths", widths / widths.sum(), persistent=False)
        self.register_buffer("log_trims", trims * math.log(10) / 20, persistent=False)
        self.register_buffer("digits", len(trims) ** torch.arange(SPEAKERS)[:, None], persistent=False)

    @torch.no_grad()
    def forward(self, shaping: Shaping, coder: FrameTokens, sent: Tensor) -> Tensor:
        """A log gain [batch, SPEAKERS, frames, 1, bands], from each frame's next token if it is `sent`."""
        reached = self._by_band(shaping.power * exp(shaping.log_gain, 2))
        share = reached / (reached + self.loud_share * reached.sum((1, 4), keepdim=True) + QUIET)
        found = None
        if shaping.wanted is not None:
            tried = (reached * exp(share * self.log_trims[:, None], 2)).sum(-1) + QUIET
            missed = (self._by_band(shaping.wanted).sum(-1) / tried).log()
            found = ((-missed.abs()).argmax(-1) * self.digits).sum(1)[..., None]
        trims = coder.exchange(sent, found)[:, None, :, 0] // self.digits % len(self.log_trims)
        return self.log_trims[trims][..., None, None] * share

    def _by_band(self, power: Tensor) -> Tensor:
        """What each band adds to its speaker's power over the frame."""
        return power.mean(-2, keepdim=True) * self.band_widths
