"""How far decoded audio is from its source, in mel bands at several time scales."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vcnac.model.spectral.transforms import Bands
from vcnac.train.config import LossWeights

SCALES = ((400, 28), (1350, 72), (3072, 176))
"""Window length and bands. If a hop divided the frame, errors could hide between the windows."""
FLOOR = 4e-6
"""Band power, relative to a white signal of the clip's power, below which differences stop counting."""
LOUDNESS_EXPONENT = 0.23
TERMS = ("mel", "loudness", "waveform", "structure", "balance", "level", "disturbance")
VOICE_BANDS = 52
"""Of the middle scale's, those below 8 kHz."""


class MelPower(nn.Module):
    window: Tensor
    averages: Tensor

    def __init__(self, size: int, bands: int, precision: torch.dtype) -> None:
        super().__init__()
        self.register_buffer("averages", Bands(size // 2 + 1, bands, knee_hz=500).averages.T.to(precision))
        self.register_buffer("window", torch.hann_window(size) / (0.375 * size) ** 0.5, persistent=False)

    def forward(self, audio: Tensor) -> Tensor:
        """[..., samples] to [..., steps, bands]."""
        return _BandPower.apply(audio, self.window, self.averages)


class _BandPower(torch.autograd.Function):
    """With autograd's own backward pass, the loss of a stereo batch takes a CPU core 198 ms, not 117."""

    @staticmethod
    def forward(ctx: Any, audio: Tensor, window: Tensor, averages: Tensor) -> Tensor:
        hop = len(window) // 2
        spectrum = torch.view_as_real(torch.fft.rfft(audio.unfold(-1, len(window), hop) * window))
        ctx.save_for_backward(spectrum, window, averages)
        ctx.hop, ctx.samples = hop, audio.shape[-1]
        return (spectrum.to(averages.dtype).square().flatten(-2) @ averages.repeat_interleave(2, 0)).float()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        spectrum, window, averages = ctx.saved_tensors
        # The inverse FFT counts every bin twice but the first and the last.
        weights = averages * len(window)
        weights[:: len(weights) - 1] *= 2
        spectrum = spectrum * (gradient.to(weights.dtype) @ weights.repeat_interleave(2, 0).T).view_as(
            spectrum
        )
        windows = (torch.fft.irfft(torch.view_as_complex(spectrum)) * window).split(ctx.hop, -1)
        audio = gradient.new_zeros(*gradient.shape[:-2], ctx.samples)
        for index, part in enumerate(windows):
            audio.narrow(-1, index * ctx.hop, part.shape[-2] * ctx.hop).view_as(part).add_(part)
        return audio, None, None


class BandLoss(nn.Module):
    def __init__(self, weights: LossWeights, precision: torch.dtype) -> None:
        super().__init__()
        self.weights = weights
        self.short, self.middle, self.long = (MelPower(size, bands, precision) for size, bands in SCALES)

    def forward(self, decoded: Tensor, source: Tensor, error: Tensor) -> Tensor:
        """All are [batch, channels, samples]. Each source clip has a power of about 1."""
        weights = self.weights
        # A quiet channel counts for more than its power, but for less than a loud one.
        scale = (source.square().mean(-1)[..., None, None] + 1e-3).rsqrt()
        total = source.new_zeros(())
        if not any(getattr(weights, name) for name in TERMS):
            return total
        for mel, share in ((self.short, 1), (self.middle, 4), (self.long, 1)):
            wanted_power = mel(source)
            got, wanted = (mel(decoded) * scale + FLOOR).log(), (wanted_power * scale + FLOOR).log()
            loudness_error = (LOUDNESS_EXPONENT * got).exp() - (LOUDNESS_EXPONENT * wanted).exp()
            total = total + weights.mel * (got - wanted).abs().mean() / 7
            total = total + weights.loudness * share * _root_mean(loudness_error.square())
            if mel is self.middle:
                total = total + weights.balance * _imbalance(got, wanted)
                masking = (wanted_power + 3e-3) ** 0.6
                total = total + weights.waveform * _root_mean(mel(error) / masking)
                if weights.structure:
                    total = total + weights.structure * _dissimilarity(got, wanted)
                if weights.level:
                    total = total + weights.level * _level_error(got, wanted)
                if weights.disturbance:
                    total = total + weights.disturbance * _disturbance(got, wanted)
        return total


def _root_mean(x: Tensor) -> Tensor:
    return (x.mean((1, 2, 3)) + 1e-8).sqrt().mean()


def _imbalance(got: Tensor, wanted: Tensor) -> Tensor:
    """The error in each band's level over a clip's loud moments. The other terms let the treble dull."""
    got, wanted = (x.mul(2).logsumexp(-2) / 2 for x in (got, wanted))
    # Wide bands hold more of the sound than their power in each bin suggests.
    width = torch.linspace(0, 4, got.shape[-1], device=got.device)
    return ((got - wanted).abs() * (0.5 * (wanted + width)).softmax(-1)).sum(-1).mean()


def _level_error(got: Tensor, wanted: Tensor) -> Tensor:
    """The error in each speaker's energy, in groups of bands about an octave wide."""
    got, wanted = (x.unflatten(-1, (-1, 8)).logsumexp((-3, -1)) for x in (got, wanted))
    return ((got - wanted).abs() * (0.25 * wanted).softmax(-1)).sum(-1).mean()


def _disturbance(got: Tensor, wanted: Tensor) -> Tensor:
    """Loudness errors as ITU-T P.862 weighs them: small ones are masked, and added sound annoys most.

    So do the worst moments, where the other terms take a mean.
    """
    got, wanted = got[..., :VOICE_BANDS], wanted[..., :VOICE_BANDS]
    width = torch.linspace(0, 2.8, VOICE_BANDS, device=got.device)
    heard, meant = ((LOUDNESS_EXPONENT * (x + width)).exp() for x in (got, wanted))
    audible = ((heard - meant).abs() - 0.25 * heard.minimum(meant)).relu()
    excess = 1.2 * (((got + width).exp() + 1e-3) / ((wanted + width).exp() + 1e-3)).log()
    added = excess.clamp(max=2.5).exp() * (4 * (excess - 1.1)).sigmoid()
    moments = torch.stack([(audible.square().mean(-1) + 1e-8).sqrt(), 0.3 * (audible * added).mean(-1)])
    return ((moments.pow(4).mean((2, 3)) + 1e-12) ** 0.25).sum(0).mean()


def _dissimilarity(got: Tensor, wanted: Tensor) -> Tensor:
    """One minus the local correlation of two log spectrograms. Unlike a distance, it does not reward blur."""
    stacked = torch.cat([got, wanted, got * got, wanted * wanted, got * wanted], 1)
    x, y, xx, yy, xy = F.avg_pool2d(stacked, (6, 4), (3, 2)).chunk(5, 1)
    spread = (((xx - x * x).relu() + 0.02) * ((yy - y * y).relu() + 0.02)).sqrt()
    return 1 - ((xy - x * y + 0.02) / spread).mean()
