"""Harmonic combs. Given these, the guide need only name a pitch, not learn every pitch's pattern."""

import torch
from torch import Tensor

from vcnac.model.bands import Bands
from vcnac.model.transforms import BIN_HERTZ

PITCHES = 160
LOWEST_HERTZ, HIGHEST_HERTZ = 70, 500


def combs(bins: int) -> Tensor:
    """[PITCHES, bins]: the log power of each pitch's harmonics, about its local mean."""
    pitch = LOWEST_HERTZ * (HIGHEST_HERTZ / LOWEST_HERTZ) ** torch.linspace(0, 1, PITCHES)[:, None]
    hertz = (torch.arange(bins) + 0.5) * BIN_HERTZ
    distance = hertz - (hertz / pitch).round().clamp(min=1) * pitch
    width = 20 + 0.008 * hertz  # a pitch that moves blurs its high harmonics
    comb = torch.log(torch.exp(-0.5 * (distance / width) ** 2) + 0.03)
    smooth = Bands(bins, 6, bins * BIN_HERTZ, knee_hz=3000)
    return comb - smooth.spread(smooth.mean(comb))
