"""The guide's error in each band's level, as coefficients for a few detail stages to code.

A learned guide is good at likely spectra and vague about the rest. These stages measure what it got
wrong, so the envelope also holds for sound unlike the training set.
"""

import math
from dataclasses import replace

import torch
from torch import Tensor, nn

from vcnac.model.allocation import share_out
from vcnac.model.bands import Bands
from vcnac.model.config import ModelConfig
from vcnac.model.detail import DetailCodebooks
from vcnac.model.guide import Forecast
from vcnac.model.layers import Dense, Head, exp, normalised
from vcnac.model.link import Link
from vcnac.model.panning import pair_mean
from vcnac.model.transforms import BINS, SUBFRAMES

BANDS = 32
PADDED_BANDS = 192
"""On a smaller grid, many codewords would coincide."""
QUIET = 3e-6
"""Band power, relative to the frame's level, below which errors fade out."""


def dct(size: int) -> Tensor:
    """The orthonormal DCT-II, one basis vector a row."""
    index = torch.arange(size)
    return nn.functional.normalize(torch.cos(math.pi / size * (index + 0.5) * index[:, None]))


class Envelope(nn.Module):
    """Coefficients are [batch, channels, frames, subframes, BANDS]: a DCT over subframes and bands."""

    basis: Tensor

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        width, self.stages, self.stage_nats = config.width, config.envelope_tokens, config.stage_nats
        self.codebooks = DetailCodebooks(self.stages, PADDED_BANDS)
        self.bands = Bands(BINS, BANDS, knee_hz=1500)
        self.doubt = Head(width, SUBFRAMES * BANDS)
        self.embed = Dense(SUBFRAMES * BANDS, width, bias=False)
        self.register_buffer("basis", torch.kron(dct(SUBFRAMES), dct(BANDS)), persistent=False)

    def error(self, forecast: Forecast, power: Tensor) -> Tensor:
        expected = self.bands.mean(exp(forecast.log_variance.detach()))
        masked = QUIET + 0.1 * pair_mean(expected)  # a weak stream hides behind its partner
        error = ((self.bands.mean(power) + masked) / (expected + masked)).log().clamp(max=4)
        return (error.flatten(-2) @ self.basis.T).float().view_as(error)

    def log_variance(self, forecast: Forecast) -> Tensor:
        """How large the guide expects its own error to be."""
        return (self.doubt(normalised(forecast.state)).unflatten(-1, (SUBFRAMES, BANDS)) - 1).clamp(-10, 5)

    def forward(self, forecast: Forecast, link: Link, error: Tensor | None = None) -> Forecast:
        """The forecast as the envelope tokens correct it. Only the encoder has the `error`."""
        if not link.left:
            return forecast
        log_variance = self.log_variance(forecast).detach()
        rate, _ = share_out(log_variance, self.stages, self.stage_nats)
        error = None if error is None else _padded(error)
        sent = link.carry(self.codebooks, error, _padded(log_variance), _padded(rate), self.stages)
        correction = (sent[..., :BANDS].flatten(-2) @ self.basis).float()
        log_variance = forecast.log_variance + self.bands.spread(correction.view_as(rate))
        return replace(forecast, log_variance=log_variance, state=forecast.state + self.embed(correction))


def _padded(coefficients: Tensor) -> Tensor:
    return nn.functional.pad(coefficients, (0, PADDED_BANDS - BANDS))
