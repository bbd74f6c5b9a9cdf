"""Everything that training minimises, for one batch."""

from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vcnac.layouts import MONO, STEREO, layout_of, mix_matrix
from vcnac.model.bands import log_power
from vcnac.model.belief import CODED_BINS, Belief
from vcnac.model.panning import measure_panning, turn
from vcnac.model.past import Past
from vcnac.model.spectral import Encoding, Round, SpectralModel
from vcnac.model.transforms import power_of
from vcnac.train.config import LossWeights
from vcnac.train.spectral_loss import SpectralLoss

UNUSED_SPEAKER = 1e-5
"""A speaker this far below the frame's level counts as unused."""


class Objective(nn.Module):
    def __init__(self, model: SpectralModel, weights: LossWeights, mixed_precision: bool) -> None:
        super().__init__()
        self.model, self.weights, self.mixed_precision = model, weights, mixed_precision
        self.spectral = SpectralLoss(weights, torch.bfloat16 if mixed_precision else torch.float32)

    def forward(self, audio: Tensor, codebooks: int, guide_only: bool = False) -> dict[str, Tensor]:
        """The weighted terms for audio [batch, channels, whole frames plus one margin]."""
        model, weights, past = self.model, self.weights, Past()
        guide_tokens = model.config.guide_tokens + model.config.envelope_tokens
        with torch.autocast(audio.device.type, torch.bfloat16, self.mixed_precision):
            padded = F.pad(audio, (model.margin, 0))
            encoding = model.encode(padded, min(codebooks, guide_tokens) if guide_only else codebooks, past)
            terms = self._guide_terms(encoding)
            if guide_only:
                return terms
            belief = _open_to_allocation(model.finisher(encoding.belief, encoding.level, past), encoding)
            decoded, unused = model.synthesise(belief, encoding.corrected, encoding.level, past)
        decoded = decoded[..., model.latency :]
        source = audio[..., : decoded.shape[-1]]
        gain = (source.square().mean((1, 2), keepdim=True) + 1e-12).rsqrt()
        decoded, source = decoded * gain, source * gain
        terms["spectral"] = self.spectral(decoded, source)
        terms["noise"] = weights.noise * _log_noise(decoded, source)
        terms["unused"] = weights.unused * _unused_error(unused, encoding)
        return terms | (self._compatibility(decoded, source) if audio.shape[1] > 1 else {})

    def _guide_terms(self, encoding: Encoding) -> dict[str, Tensor]:
        model, weights = self.model, self.weights
        rounds = encoding.rounds or [model.plan(encoding.belief, sum(model.config.plans[0]))]
        terms = {
            "commitment": weights.commitment * encoding.commitment,
            "envelope": weights.envelope * self._envelope_error(encoding),
            "doubt": weights.doubt
            * _gaussian_misfit(encoding.envelope_error, model.envelope.log_variance(encoding.forecast)),
            "ripple": weights.ripple * (encoding.forecast.ripple - encoding.ripple).abs().mean(),
            "code_length": weights.code_length
            * _code_length(rounds, encoding.target[..., :CODED_BINS].detach()),
        }
        if encoding.spectrum.shape[1] > 1:
            terms["panning"] = weights.panning * self._panning_error(encoding)
        return terms

    def _compatibility(self, decoded: Tensor, source: Tensor) -> dict[str, Tensor]:
        """The mid/side and BS.775 losses. Each reads a different quarter of the batch, to save time."""
        clips, layout = -(-len(source) // 4), layout_of(source.shape[1])
        downmix = source.new_tensor(mix_matrix(layout, MONO if layout == STEREO else STEREO))
        pairs = [0, 1] if layout == STEREO else [0, 1, 4, 5]
        return {
            "mid_side": self.weights.mid_side
            * self.spectral(*(turn(x[:clips])[:, pairs] for x in (decoded, source))),
            "downmix": self.weights.downmix
            * self.spectral(*(downmix @ x[-clips:] for x in (decoded, source))),
        }

    def _envelope_error(self, encoding: Encoding) -> Tensor:
        """Teaches the guide the bands that get no detail bits, where the code length is blind."""
        bands = self.model.stream_decoder.bands
        wanted = log_power(bands.mean(power_of(encoding.target.detach()) / 2) + 3e-6)
        got = log_power(bands.mean(encoding.forecast.log_variance.exp()) + 3e-6)
        return (got - wanted).abs().mean()

    def _panning_error(self, encoding: Encoding) -> Tensor:
        mid_side = turn(encoding.spectrum)
        angle, directness, power = measure_panning(
            mid_side, power_of(mid_side) / 2, self.model.stream_decoder.pan_bands
        )
        weight = power**0.3
        return ((encoding.forecast.band_angle - angle).abs() * directness * weight).sum() / (2 * weight.sum())


def _open_to_allocation(belief: Belief, encoding: Encoding) -> Belief:
    """Changes no value, but gives the allocation a gradient: more nats move the mean towards the truth."""
    error = (encoding.target.real[..., :CODED_BINS] - belief.mean).detach()
    return replace(belief, mean=torch.addcmul(belief.mean, belief.spent - belief.spent.detach(), error))


def _code_length(rounds: list[Round], target: Tensor) -> Tensor:
    """Nats a frame to code each round's error at its water level, given the variances believed."""
    lengths = []
    for index, round_ in enumerate(rounds):
        # Before any detail the quadrature part is as good a sample of the error, and halves the noise.
        error = (target.real - round_.before.mean).square() if index else power_of(target) / 2
        noise = round_.log_distortion.clamp(min=-20).exp() / 2
        believed = round_.before.log_variance.exp() + noise
        ratio = (error + noise) / believed
        misfit = (
            ratio.clamp(max=10) + 10 * (ratio / 10).clamp(min=1).log()
        )  # an outlier costs only its logarithm
        lengths.append(((believed / noise).log() + misfit - 1).sum((1, 3, 4)) / 2)
    # The logarithm keeps a few hopeless frames from steering the whole batch.
    return (300 * torch.log1p(torch.stack(lengths).relu() / 300)).mean() * 2


def _log_noise(decoded: Tensor, source: Tensor) -> Tensor:
    """The log share of the decoded power that is not the source. Mel bands alone starve the treble of bits."""
    return (1.01 - F.cosine_similarity(decoded.flatten(1), source.flatten(1)).square()).log().mean()


def _gaussian_misfit(error: Tensor, log_variance: Tensor) -> Tensor:
    return (log_variance + (error.square() + 0.02) * (-log_variance).exp()).mean()


def _unused_error(log_odds: Tensor, encoding: Encoding) -> Tensor:
    power = power_of(encoding.spectrum).mean((-1, -2)) / 2
    # The shaper's cells straddle this frame and the one before it.
    unused = F.max_pool1d(F.pad(power, (1, 0)), 2, 1) < UNUSED_SPEAKER
    return F.binary_cross_entropy_with_logits(log_odds, unused.float())
