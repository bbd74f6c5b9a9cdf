"""Bit allocation: which coefficients get the bits. Both ends work this out, so it is never sent."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vcnac.model.config import ModelConfig
from vcnac.model.layers import exp
from vcnac.model.spectral.transforms import BIN_HERTZ, Bands, log_power

SOFTNESS = 0.15

_FRAME = (1, 3, 4)


class MaskingRule(nn.Module):
    """How much an error in each coefficient matters, as a log weight.

    A fixed rule: weights learned from the losses crowded the bits into the bass, and scored no better.
    """

    tilt: Tensor

    def __init__(self, config: ModelConfig, bins: int) -> None:
        super().__init__()
        self.exponent, self.across_channels = config.masking_exponent, config.masking_across_channels
        top_hz = BIN_HERTZ * bins
        self.bands = Bands(bins, 1 + round(config.masking_bands_per_neper * math.log1p(top_hz / 700)), top_hz)
        density = -torch.log1p(self.bands.mean(torch.linspace(0, top_hz, bins)) / 700)
        self.register_buffer("tilt", config.masking_tilt * density, persistent=False)

    def forward(self, mean: Tensor, log_variance: Tensor) -> Tensor:
        loudness = self.bands.mean(torch.addcmul(exp(log_variance), mean, mean))
        loudness = (1 - self.across_channels) * loudness + self.across_channels * loudness.mean(
            1, keepdim=True
        )
        return self.bands.spread(self.tilt - self.exponent * log_power(loudness))


def allocate_bits(
    importance: Tensor, stages: Tensor | float, config: ModelConfig, stage_nats: float | None = None
) -> tuple[Tensor, Tensor]:
    """The nats that each of so many stages spends on each coefficient, and the water level."""
    nats, water = water_fill(importance, stages * (stage_nats or config.stage_nats))
    return nats.div_(stages).clamp_(max=config.max_stage_nats), water


def water_fill(importance: Tensor, nats: Tensor | float) -> tuple[Tensor, Tensor]:
    """Reverse water-filling: each coefficient gets half the height of its log importance above the water.

    Returns rates that sum to `nats` in each frame, and the water level. Both are smooth in `importance`,
    so machines that round differently still agree on them.
    """
    water = _rough_level(importance, 2 * nats)
    # One Newton step removes the roughness.
    height = (importance - water).relu_()
    area = height.clamp(max=SOFTNESS).sum(_FRAME, keepdim=True) / SOFTNESS
    water = water + (height.sum(_FRAME, keepdim=True) - 2 * nats) / (area + 1e-3)
    height = F.softplus((importance - water).clamp_(min=-20 * SOFTNESS), beta=1 / SOFTNESS)
    return height.mul_(nats / height.sum(_FRAME, keepdim=True)), water


def _rough_level(importance: Tensor, volume: Tensor | float, step: float = 0.25, steps: int = 192) -> Tensor:
    """The level with `volume` above it, from a histogram, which is much cheaper than sorting."""
    top = importance.amax(_FRAME, keepdim=True)
    depth = (top - importance).mul_(1 / step).nan_to_num_().clamp_(max=steps - 1).long().flatten(-2)
    counts = top.new_zeros(*depth.shape[:-1], steps).scatter_add_(
        -1, depth, top.new_ones(()).expand_as(depth)
    )
    counts = counts.sum(1, keepdim=True)[..., None, :]
    depths = (torch.arange(steps, dtype=top.dtype, device=top.device) + 0.5) * step
    # The top k alone would put the level at (their sum - volume) / k. The true level is the highest.
    below_top = (((counts * depths).cumsum(-1) + volume) / counts.cumsum(-1)).amin(-1, keepdim=True)
    return top - below_top
