"""Peak tokens, each of which names a partial that the guide missed: its speaker, frequency and level.

The guide knows only the spectra that it was trained on. These tokens bring any other tone into the prior,
where the detail tokens find it. Most frames have none.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vcnac.dsp.rates import TOKEN_BITS
from vcnac.model.config import ClosedLoopConfig, ModelConfig
from vcnac.model.layers import exp
from vcnac.model.spectral.guide import Prior
from vcnac.model.spectral.transforms import BINS, rotated_power

SKIRT = 2
"""Bins to each side over which the MDCT spreads a tone."""

# Only the encoder reads these. A peak is sent if the prior falls short of it by this log ratio.
LOW_MISS, HIGH_MISS, WEAK_PENALTY, STRONG_SHARE, LEAST_SHARE = 3.5, 1.6, 1.5, 0.1, 1e-3
MONO_COMPANY, COMPANY = 1.5, 2.5
"""One peak lowers the bar for more by this. Peaks get the bits first, and would starve a tone left out.
In mono the gains can make up for that."""


class Peaks(nn.Module):
    def __init__(self, config: ModelConfig, loop: ClosedLoopConfig) -> None:
        super().__init__()
        self.bins, self.focus_bins, self.most = config.coded_bins, config.focus_bins, loop.max_peaks
        self.levels, self.loudest, self.step = loop.peak_levels, loop.loudest_peak, loop.peak_step

    @torch.no_grad()
    def find(self, power: Tensor, prior: Prior) -> tuple[Tensor, Tensor]:
        """The speakers' power to tokens [batch, frames, most], the worst miss first, and how many to send."""

        def share(x: Tensor) -> Tensor:
            x = F.pad(torch.add(*x[..., : self.bins].unbind(-2)), (1, 1))
            return (x[..., :-2] + x[..., 1:-1]).add_(x[..., 2:]).mul_(0.5 / BINS)

        actual, expected = share(power), share(rotated_power(exp(prior.log_variance), prior.angle))
        summit = actual >= F.max_pool1d(actual.flatten(1, 2), 2 * SKIRT + 1, 1, SKIRT).view_as(actual)
        bins = torch.arange(self.bins, device=power.device)
        log_share = actual.clamp(min=1e-12).log_()
        miss = (
            log_share
            - expected.clamp(min=1e-12).log_()
            - torch.where(bins < self.focus_bins, LOW_MISS, HIGH_MISS)
        )
        miss += WEAK_PENALTY * (log_share - math.log(STRONG_SHARE)).clamp_(max=0)
        miss = miss.where(summit & (actual > LEAST_SHARE), -torch.inf).transpose(1, 2).flatten(-2)
        worst, where = miss.topk(self.most)
        worst = worst + (COMPANY if power.shape[1] > 1 else MONO_COMPANY) * (worst[..., :1] > 0)
        step = (self.loudest - log_share.transpose(1, 2).flatten(-2).gather(-1, where)) / self.step
        places = self._places(power.shape[1])
        place = where // self.bins * places + (2 * (where % self.bins) + 1) * places // (2 * self.bins)
        return place * self.levels + step.round().clamp(0, self.levels - 1).long(), (worst > 0).sum(-1)

    def forward(self, prior: Prior, tokens: Tensor, sent: Tensor) -> tuple[Tensor, Tensor]:
        """The least log variance that the peaks call for, and 1 for their coefficients."""
        channels, device = prior.hidden.shape[1], tokens.device
        places = self._places(channels)
        place, width = tokens // self.levels, -(-self.bins // places) + 2 * SKIRT
        first = place % places * self.bins // places - SKIRT
        bins = (first[..., None] + torch.arange(width, device=device)).clamp(0, BINS - 1)
        # The few tokens past the last speaker's are never found, but must decode.
        where = (place // places % channels)[..., None] * BINS + bins
        variance = exp(self.loudest - self.step * (tokens % self.levels).float()) * (BINS / width) * sent
        floor = variance.new_zeros(*tokens.shape[:2], channels * BINS)
        floor = floor.scatter_add(-1, where.flatten(-2), variance.repeat_interleave(width, -1))
        floor = rotated_power(floor.unflatten(-1, (channels, 1, BINS)).transpose(1, 2), prior.angle.detach())
        return floor.clamp(min=1e-12).log(), (floor[..., : self.bins] * 100).clamp(max=1)

    def _places(self, channels: int) -> int:
        return 2**TOKEN_BITS // (self.levels * channels)
