"""A training pass through the spectral model, and the losses of its guide and detail stages."""

from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from vcnac.dsp.rates import FRAME_SAMPLES
from vcnac.model.spectral import ClosedLoopModel, OpenLoopModel, SpectralModel
from vcnac.model.spectral.closed_loop.model import Pass
from vcnac.model.spectral.closed_loop.plans import per_frame
from vcnac.model.spectral.closed_loop.post_filter import PULSE_LAG
from vcnac.model.spectral.envelope import QUIET
from vcnac.model.spectral.guide import Prior
from vcnac.model.spectral.header import Level
from vcnac.model.spectral.model import Analysis, Encoding
from vcnac.model.spectral.refiners import Round
from vcnac.model.spectral.transforms import log_power, measure_panning, power_of, rotate
from vcnac.model.state import StreamingState
from vcnac.train.batches import TrainingBatch
from vcnac.train.config import LossWeights
from vcnac.train.pitch_loss import pitch_error
from vcnac.train.reconstruction import Reconstruction

UNUSED_SPEAKER = 1e-5
"""A speaker this far below the frame's level counts as unused."""
FINEST_GAIN = 0.03

type Decoding = tuple[Encoding, Tensor | None, dict[str, Tensor]]
"""A model's encoding, its audio unless only the guide trains, and the losses that only it has."""


def reconstruct_spectral(model: SpectralModel, batch: TrainingBatch, weights: LossWeights) -> Reconstruction:
    audio, codebooks = F.pad(batch.audio, (model.margin, 0)), batch.codebooks
    if batch.guide_only:
        codebooks = min(codebooks, model.config.guide_tokens + model.config.envelope_tokens)
    if isinstance(model, ClosedLoopModel):
        run = _closed_loop if batch.received is None or batch.guide_only else _lossy_link
        encoding, decoded, terms = run(model, audio, codebooks, batch)
    else:
        assert isinstance(model, OpenLoopModel)
        encoding, decoded, terms = _open_loop(model, audio, codebooks, batch)
    analysis, prior = encoding.analysis, encoding.analysis.guide.prior
    terms |= {
        "commitment": analysis.vq_losses[0],
        "codebook": analysis.vq_losses[1],
        "envelope": _envelope_error(model, prior, prior.rotated(analysis.spectrum)),
        "ripple": (prior.ripple - analysis.ripple).abs().mean(),
    }
    if batch.audio.shape[1] > 1:
        terms["panning"] = _panning_error(model, prior, analysis.spectrum)
    if weights.other_layout:
        terms["other_layout"] = _other_layout_error(model, analysis, batch)
    aligned = None if decoded is None else decoded[..., model.latency :]
    return Reconstruction(terms, aligned, has_waveform=_has_waveform(model, batch))


def _has_waveform(model: SpectralModel, batch: TrainingBatch) -> Tensor | None:
    counts = batch.counts if batch.received is None else batch.received
    if counts is None or not isinstance(model, ClosedLoopModel):
        return None
    bare = (counts <= model.plans.first(batch.audio.shape[1])).float()[:, None]
    # The MDCT's windows reach a quarter of a frame into its neighbours.
    return 1 - F.max_pool1d(bare.repeat_interleave(4, -1), 3, 1, 1).repeat_interleave(FRAME_SAMPLES // 4, -1)


def _open_loop(model: OpenLoopModel, audio: Tensor, codebooks: int, batch: TrainingBatch) -> Decoding:
    state = StreamingState()
    encoding, prior, detail = model.analyse(audio, codebooks, state)
    rounds = encoding.rounds or [model.rounds.narrow.plan(detail.focused, sum(model.config.plans[0]))[0]]
    terms = {
        "doubt": _gaussian_nll(
            encoding.envelope_error, model.envelope.log_variance(encoding.analysis.guide.prior)
        ).mean(),
        "code_length": _code_length(rounds, encoding),
    }
    if batch.guide_only:
        return encoding, None, terms
    decoded, unused = model.synthesise(encoding.analysis.guide, prior, detail, state)
    return encoding, decoded, terms | {"unused": _unused_error(unused, encoding.analysis)}


def _closed_loop(model: ClosedLoopModel, audio: Tensor, codebooks: int, batch: TrainingBatch) -> Decoding:
    state = StreamingState()
    encoding, result = model.analyse(audio, codebooks, state, counts=batch.counts, planned=batch.planned)
    doubt = _gaussian_nll(encoding.envelope_error, model.envelope.log_variance(encoding.analysis.guide.prior))
    if result.second_envelope_error is not None:
        expected = model.second_envelope.log_variance(result.envelopes.prior)
        doubt = doubt + _gaussian_nll(result.second_envelope_error, expected) / 2
    whole, grouped = encoding.rounds[: len(model.refiners)], encoding.rounds[len(model.refiners) :]
    # No network runs between the grouped rounds, so a few stand for them all.
    rounds = whole + grouped[::3]
    terms = {
        "doubt": (doubt * result.envelopes.live).mean(),
        "code_length": _code_length(rounds, encoding) * len(rounds) / len(whole),
    }
    if batch.guide_only:
        return encoding, None, terms
    gains = result.shaping.errors
    assert gains
    # Errors far below any water level cost nothing to code, however wrong their variance.
    nll = _gaussian_nll(gains.error, (gains.log_variance.exp() + FINEST_GAIN).log(), FINEST_GAIN)
    decoded, heard = _synthesised(model, result, state, batch)
    return encoding, decoded, terms | heard | {"gain_doubt": (nll * gains.live).mean()}


def _lossy_link(model: ClosedLoopModel, audio: Tensor, codebooks: int, batch: TrainingBatch) -> Decoding:
    """The decoder gets only what was `received`, and must still work out the encoder's variances."""
    with torch.no_grad():
        sent, _ = model.analyse(audio, codebooks, StreamingState())
    state = StreamingState()
    result = model.read(
        sent.tokens, audio.shape[1], state, batch.received, plans=model.plans.up_to(codebooks)
    )
    # A lost frame's level is only a guess, and the losses are relative to it.
    scale = (sent.analysis.guide.level.amplitude / result.guide.level.amplitude).clamp(max=10)
    analysis = replace(sent.analysis, guide=result.guide, spectrum=sent.analysis.spectrum * scale[..., None])
    has_detail = per_frame(result.unfiltered.counts > model.plans.first(audio.shape[1]))
    errors = []
    for ours, theirs in zip(result.rounds, sent.rounds, strict=True):
        bits = (
            sum((x.before.log_variance.detach() - x.log_distortion).relu() for x in (ours, theirs))
            * has_detail
        )
        missed = (ours.before.log_variance - theirs.before.log_variance).abs()
        errors.append((missed * bits).sum() / (bits.sum() + 1))
    decoded, heard = _synthesised(model, result, state, batch)
    return replace(sent, analysis=analysis), decoded, heard | {"agreement": torch.stack(errors).mean()}


def _synthesised(
    model: ClosedLoopModel, result: Pass, state: StreamingState, batch: TrainingBatch
) -> tuple[Tensor, dict[str, Tensor]]:
    decoded, pitch = model.synthesise(result, state)
    return decoded, {"pitch": pitch_error(pitch, batch.audio, SpectralModel.latency + PULSE_LAG)}


def _envelope_error(model: SpectralModel, prior: Prior, target: Tensor) -> Tensor:
    """Teaches the guide the bands that get no detail bits, where the code length is blind."""
    bands = model.stream_decoder.bands
    wanted = log_power(bands.mean(power_of(target)) + QUIET)
    got = log_power(bands.mean(prior.log_variance.exp()) + QUIET)
    return (got - wanted).abs().mean()


def _panning_error(model: SpectralModel, prior: Prior, spectrum: Tensor) -> Tensor:
    mid_side = rotate(spectrum)
    bands, widest = model.stream_decoder.pan_bands, model.config.widest_panning_degrees
    angle, directness, power = measure_panning(mid_side, power_of(mid_side), bands, widest)
    weight = power**0.3
    return ((prior.band_angle - angle).abs() * directness * weight).sum() / (2 * weight.sum())


def _other_layout_error(model: SpectralModel, analysis: Analysis, batch: TrainingBatch) -> Tensor:
    """Decoded as another layout, the guide tokens should describe the BS.775 mix for that layout."""
    few, channels, guide = batch.few, batch.other_layout.channels, analysis.guide
    level = Level(**{name: x[:few] for name, x in vars(guide.level).items()})
    prior = model.prior(
        guide.latent[:few],
        channels,
        level,
        replace(guide.focus, place=guide.focus.place[:few]),
        StreamingState(),
    )
    with torch.autocast(batch.audio.device.type, enabled=False):
        spectrum = batch.in_other_layout(analysis.spectrum[:few])
    error = _envelope_error(model, prior, prior.rotated(spectrum))
    return error + 10 * _panning_error(model, prior, spectrum) if channels > 1 else error


def _code_length(rounds: list[Round], encoding: Encoding) -> Tensor:
    """Nats a frame to code each round's error at its water level, given the variances predicted."""
    focus = encoding.analysis.guide.focus
    lengths, target = [], encoding.target[..., : focus.config.coded_bins]
    for index, round_ in enumerate(rounds):
        # Before any detail the quadrature part is as good a sample of the error, and halves the noise.
        wanted = target[..., 0, :, :] if index else power_of(target)
        wanted = focus.take(wanted) if round_.focused else wanted
        error = (wanted - round_.before.mean).square() if index else wanted
        noise = round_.log_distortion.clamp(min=-20).exp() / 2
        predicted = round_.before.log_variance.exp() + noise
        ratio = (error + noise) / predicted
        # An outlier costs only its logarithm.
        nll = ratio.clamp(max=10) + 10 * (ratio / 10).clamp(min=1).log()
        lengths.append(((predicted / noise).log() + nll - 1).sum((1, 3, 4)) / 2)
    # The logarithm keeps a few hopeless frames from steering the whole batch.
    return (300 * torch.log1p(torch.stack(lengths).relu() / 300)).mean() * 2


def _gaussian_nll(error: Tensor, log_variance: Tensor, floor: float = 0.02) -> Tensor:
    return log_variance + (error.square() + floor) * (-log_variance).exp()


def _unused_error(log_odds: Tensor, analysis: Analysis) -> Tensor:
    power = power_of(analysis.spectrum).mean((-1, -2))
    # The shaper's cells straddle this frame and the one before it.
    unused = F.max_pool1d(F.pad(power, (1, 0)), 2, 1) < UNUSED_SPEAKER
    return F.binary_cross_entropy_with_logits(log_odds, unused.float())
