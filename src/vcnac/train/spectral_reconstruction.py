"""A training pass through the spectral model, and the losses of its guide and detail stages."""

from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from vcnac.model.spectral import SpectralModel
from vcnac.model.spectral.detail import Round
from vcnac.model.spectral.envelope import QUIET
from vcnac.model.spectral.guide import Prior
from vcnac.model.spectral.header import Level
from vcnac.model.spectral.model import Encoding
from vcnac.model.spectral.panning import measure_panning, rotate
from vcnac.model.spectral.transforms import log_power, power_of
from vcnac.model.state import StreamingState
from vcnac.train.batches import TrainingBatch
from vcnac.train.config import LossWeights
from vcnac.train.reconstruction import Reconstruction

UNUSED_SPEAKER = 1e-5
"""A speaker this far below the frame's level counts as unused."""


def reconstruct_spectral(model: SpectralModel, batch: TrainingBatch, weights: LossWeights) -> Reconstruction:
    state, codebooks = StreamingState(), batch.codebooks
    if batch.guide_only:
        codebooks = min(codebooks, model.config.guide_tokens + model.config.envelope_tokens)
    encoding = model.analyse(F.pad(batch.audio, (model.margin, 0)), codebooks, state)
    detail, prior = encoding.detail, encoding.prior
    rounds = detail.rounds or [model.rounds.narrow.plan(detail.focused, sum(model.config.plans[0]))]
    terms = {
        "commitment": encoding.vq_losses[0],
        "codebook": encoding.vq_losses[1],
        "envelope": _envelope_error(model, prior, encoding.target),
        "doubt": _gaussian_misfit(encoding.envelope_error, model.envelope.log_variance(prior)),
        "ripple": (prior.ripple - encoding.ripple).abs().mean(),
        "code_length": _code_length(rounds, encoding),
    }
    if batch.audio.shape[1] > 1:
        terms["panning"] = _panning_error(model, prior, encoding.spectrum)
    if weights.other_layout:
        terms["other_layout"] = _other_layout_error(model, encoding, batch)
    if batch.guide_only:
        return Reconstruction(terms)
    decoded, unused = model.synthesise(detail, encoding.corrected, encoding.level, encoding.focus, state)
    return Reconstruction(terms | {"unused": _unused_error(unused, encoding)}, decoded[..., model.latency :])


def _envelope_error(model: SpectralModel, prior: Prior, target: Tensor) -> Tensor:
    """Teaches the guide the bands that get no detail bits, where the code length is blind."""
    bands = model.stream_decoder.bands
    wanted = log_power(bands.mean(power_of(target)) + QUIET)
    got = log_power(bands.mean(prior.log_variance.exp()) + QUIET)
    return (got - wanted).abs().mean()


def _panning_error(model: SpectralModel, prior: Prior, spectrum: Tensor) -> Tensor:
    mid_side = rotate(spectrum)
    angle, directness, power = measure_panning(mid_side, power_of(mid_side), model.stream_decoder.pan_bands)
    weight = power**0.3
    return ((prior.band_angle - angle).abs() * directness * weight).sum() / (2 * weight.sum())


def _other_layout_error(model: SpectralModel, encoding: Encoding, batch: TrainingBatch) -> Tensor:
    """Decoded as another layout, the guide tokens should describe the BS.775 mix for that layout."""
    few, channels = batch.few, batch.other_layout.channels
    level = Level(**{name: x[:few] for name, x in vars(encoding.level).items()})
    prior = model.prior(
        encoding.latent[:few],
        channels,
        level,
        replace(encoding.focus, place=encoding.focus.place[:few]),
        StreamingState(),
    )
    with torch.autocast(batch.audio.device.type, enabled=False):
        spectrum = batch.in_other_layout(encoding.spectrum[:few])
    error = _envelope_error(model, prior, prior.rotated(spectrum))
    return error + 10 * _panning_error(model, prior, spectrum) if channels > 1 else error


def _code_length(rounds: list[Round], encoding: Encoding) -> Tensor:
    """Nats a frame to code each round's error at its water level, given the variances believed."""
    lengths, target = [], encoding.target[..., : encoding.focus.config.coded_bins]
    for index, round_ in enumerate(rounds):
        # Before any detail the quadrature part is as good a sample of the error, and halves the noise.
        wanted = target[..., 0, :, :] if index else power_of(target)
        wanted = encoding.focus.take(wanted) if round_.focused else wanted
        error = (wanted - round_.before.mean).square() if index else wanted
        noise = round_.log_distortion.clamp(min=-20).exp() / 2
        believed = round_.before.log_variance.exp() + noise
        ratio = (error + noise) / believed
        # An outlier costs only its logarithm.
        misfit = ratio.clamp(max=10) + 10 * (ratio / 10).clamp(min=1).log()
        lengths.append(((believed / noise).log() + misfit - 1).sum((1, 3, 4)) / 2)
    # The logarithm keeps a few hopeless frames from steering the whole batch.
    return (300 * torch.log1p(torch.stack(lengths).relu() / 300)).mean() * 2


def _gaussian_misfit(error: Tensor, log_variance: Tensor) -> Tensor:
    return (log_variance + (error.square() + 0.02) * (-log_variance).exp()).mean()


def _unused_error(log_odds: Tensor, encoding: Encoding) -> Tensor:
    power = power_of(encoding.spectrum).mean((-1, -2))
    # The shaper's cells straddle this frame and the one before it.
    unused = F.max_pool1d(F.pad(power, (1, 0)), 2, 1) < UNUSED_SPEAKER
    return F.binary_cross_entropy_with_logits(log_odds, unused.float())
