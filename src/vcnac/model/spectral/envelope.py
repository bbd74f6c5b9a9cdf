"""The guide's error in each band's level, as coefficients for a few detail stages to code.

A learned guide is good at likely spectra and vague about the rest. These stages measure what it got
wrong, so the envelope also holds for sound unlike the training set.
"""

import math
from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor, nn

from vcnac.model.config import ModelConfig
from vcnac.model.layers import Dense, Head, exp, normalised
from vcnac.model.spectral.detail import DetailCodebooks, allocate_bits
from vcnac.model.spectral.guide import Prior
from vcnac.model.spectral.transforms import BINS, SUBFRAMES, Bands, pair_mean

PADDED_BANDS = 192
"""On a smaller grid, many codewords would coincide."""
QUIET = 3e-6
"""Band power, relative to the frame's level, below which errors fade out."""

Code = Callable[[DetailCodebooks, Tensor | None, Tensor, Tensor], Tensor]
"""Takes codebooks, an error, its log variance and its rate to what the tokens say of the error."""


def dct(size: int) -> Tensor:
    """The orthonormal DCT-II, one basis vector a row."""
    index = torch.arange(size)
    return nn.functional.normalize(torch.cos(math.pi / size * (index + 0.5) * index[:, None]))


class Envelope(nn.Module):
    """Coefficients are [batch, channels, frames, subframes, bands]: a DCT over subframes and bands."""

    basis: Tensor

    def __init__(self, config: ModelConfig, stages: int) -> None:
        super().__init__()
        self.config, self.stages = config, stages
        width, bands = config.width, config.envelope_bands
        self.codebooks = DetailCodebooks(config, self.stages, PADDED_BANDS)
        self.bands = Bands(BINS, bands, knee_hz=1500)
        self.doubt = Head(width, SUBFRAMES * bands)
        self.embed = Dense(SUBFRAMES * bands, width, bias=False)
        self.register_buffer("basis", torch.kron(dct(SUBFRAMES), dct(bands)), persistent=False)

    def error(self, prior: Prior, power: Tensor) -> Tensor:
        expected = self.bands.mean(exp(prior.log_variance.detach()))
        masked = QUIET + 0.1 * pair_mean(expected)  # a weak channel hides behind its partner
        error = ((self.bands.mean(power) + masked) / (expected + masked)).log().clamp(max=4)
        return (error.flatten(-2) @ self.basis.T).float().view_as(error)

    def log_variance(self, prior: Prior) -> Tensor:
        """How large the guide expects its own error to be."""
        return (self.doubt(normalised(prior.hidden)).unflatten(-1, (SUBFRAMES, -1)) - 1).clamp(-10, 5)

    def forward(
        self,
        prior: Prior,
        code: Code,
        error: Tensor | None = None,
        live: Tensor | None = None,
        planned: Tensor | int | None = None,
    ) -> Prior:
        """The prior as the envelope tokens correct it. Only the encoder has the `error`.

        `live` [batch, channels, frames, 1, 1] is 0 for channels known to be silent. `planned` is each
        frame's tokens, if they differ.
        """
        log_variance = self.log_variance(prior).detach()
        if live is not None:
            log_variance = log_variance - 20 * (1 - live)
        rate, _ = allocate_bits(log_variance, self.stages if planned is None else planned, self.config)
        error = None if error is None else _padded(error)
        sent = code(self.codebooks, error, _padded(log_variance), _padded(rate))
        correction = (sent[..., : rate.shape[-1]].flatten(-2) @ self.basis).float()
        log_variance = prior.log_variance + self.bands.spread(correction.view_as(rate))
        return replace(prior, log_variance=log_variance, hidden=prior.hidden + self.embed(correction))


def _padded(coefficients: Tensor) -> Tensor:
    return nn.functional.pad(coefficients, (0, PADDED_BANDS - coefficients.shape[-1]))
