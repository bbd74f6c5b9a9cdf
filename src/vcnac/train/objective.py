"""Everything that the codec minimises by itself, for one batch. The adversarial terms come on top."""

import math
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vcnac.dsp.distances import mel_distance
from vcnac.layouts import layout_of
from vcnac.model.base import Model
from vcnac.model.spectral import SpectralModel
from vcnac.model.spectral.transforms import rotate
from vcnac.model.waveform import WaveformModel
from vcnac.train.band_loss import BandLoss
from vcnac.train.batches import LAYOUTS, TrainingBatch
from vcnac.train.config import TrainConfig
from vcnac.train.optimiser import fastest_dtype
from vcnac.train.reconstruction import Reconstruction, reconstruct_waveform
from vcnac.train.spectral_reconstruction import reconstruct_spectral
from vcnac.train.speech_features import SpeechFeatures

DAC_LEVEL = 0.12
"""About -16 LUFS, the level that the mel distance's floor was chosen for."""
FEW_TOKENS = 8


class Outcome(NamedTuple):
    terms: dict[str, Tensor]
    """Weighted."""
    pair: tuple[Tensor, Tensor] | None
    """Decoded audio and its source, unless only the guide ran."""


class Objective(nn.Module):
    def __init__(self, model: Model, config: TrainConfig) -> None:
        super().__init__()
        self.model, self.weights, self.adversarial_share = model, config.loss, config.adversarial_share
        self.speech_model_shares = dict(zip(LAYOUTS, config.speech_model_shares, strict=True))
        self.dtype = fastest_dtype(model.device) if config.mixed_precision else torch.float32
        self.band_loss = BandLoss(self.weights, self.dtype).to(model.device)
        if self.weights.speech_features:
            self.speech_features = SpeechFeatures(config.speech_model).to(model.device)

    def autocast(self) -> torch.autocast:
        mixed = self.dtype == torch.bfloat16
        return torch.autocast(self.model.device.type, torch.bfloat16, mixed, cache_enabled=False)

    def forward(self, batch: TrainingBatch) -> Outcome:
        weights = self.weights
        with self.autocast():
            result = self._reconstruct(batch)
        terms = {name: getattr(weights, name) * term for name, term in result.terms.items()}
        if result.decoded is None:
            return Outcome(terms, None)

        source = batch.audio[..., : result.decoded.shape[-1]]
        gain = (source.square().mean((1, 2), keepdim=True) + 1e-12).rsqrt()
        decoded, source, few = result.decoded * gain, source * gain, batch.few
        judged = decoded
        if self.adversarial_share:  # The more tokens a clip has, the less should be made up.
            tokens = batch.codebooks if batch.counts is None else batch.counts.float().mean(-1)[:, None, None]
            share = self.adversarial_share * (FEW_TOKENS / (tokens * torch.ones_like(gain))).clamp(max=1)
            decoded, judged = _Balanced.apply(decoded, share)
        error = decoded - source
        if result.has_waveform is not None:  # Elsewhere, silence would have the least error.
            error = error * result.has_waveform[..., : error.shape[-1]]
        signals = decoded, source, error
        terms["distance"] = self._distance(*signals)
        terms["noise"] = weights.noise * _log_noise(source + error, source)
        channels = source.shape[1]
        clips = math.ceil(self.speech_model_shares[layout_of(channels)] * len(source))
        if weights.speech_features and batch.speech_model_listens and clips:
            with self.autocast():
                heard = self.speech_features(decoded[:clips], source[:clips])
            terms["speech_features"] = weights.speech_features * heard

        # The two compatibility losses each read a different few clips, to save time.
        if weights.mid_side and channels > 1:
            terms["mid_side"] = weights.mid_side * self._distance(
                *(_mids_and_sides(x[:few]) for x in signals)
            )
        if weights.downmix and (result.rendered is not None or batch.other_layout.channels < channels):
            mixed = batch.in_other_layout
            rendered = mixed(decoded[-few:]) if result.rendered is None else result.rendered * gain[-few:]
            wanted = mixed(source[-few:])
            terms["downmix"] = weights.downmix * self._distance(rendered, wanted, rendered - wanted)
        return Outcome(terms, (judged, source))

    def _reconstruct(self, batch: TrainingBatch) -> Reconstruction:
        if isinstance(self.model, WaveformModel):
            return reconstruct_waveform(self.model, batch, self.weights)
        assert isinstance(self.model, SpectralModel)
        return reconstruct_spectral(self.model, batch, self.weights)

    def _distance(self, decoded: Tensor, source: Tensor, error: Tensor) -> Tensor:
        total = self.band_loss(decoded, source, error)
        if self.weights.dac_mel:
            total = total + self.weights.dac_mel * mel_distance(
                *(DAC_LEVEL * x.flatten(0, 1) for x in (source, decoded))
            )
        return total


class _Balanced(torch.autograd.Function):
    """Two copies of the audio. Clip by clip, the second one's gradient is scaled to `share` of the first's.

    A discriminator's pull grows as it learns, so no fixed weight suits the whole run.
    """

    @staticmethod
    def forward(ctx: Any, audio: Tensor, share: Tensor) -> tuple[Tensor, Tensor]:
        ctx.save_for_backward(share)
        return audio.view_as(audio), audio.view_as(audio)

    @staticmethod
    def backward(ctx: Any, first: Tensor, second: Tensor) -> tuple[Tensor, None]:
        (share,) = ctx.saved_tensors
        wanted, size = (x.norm(dim=(1, 2), keepdim=True) for x in (first, second))
        return first + second * (share * wanted / (size + 1e-12)), None


def _mids_and_sides(audio: Tensor) -> Tensor:
    return rotate(audio).unflatten(1, (-1, 2))[:, ::2].flatten(1, 2)  # centre and LFE are not a pair


def _log_noise(decoded: Tensor, source: Tensor) -> Tensor:
    """The log error between the two at equal power, much like SI-SDR. Bands alone starve the treble."""
    return (1.005 - F.cosine_similarity(decoded.flatten(1), source.flatten(1))).log().mean()
