"""Everything that the codec minimises by itself, for one batch. The adversarial terms come on top."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vcnac.dsp.distances import mel_distance
from vcnac.model.base import Model
from vcnac.model.spectral import SpectralModel
from vcnac.model.spectral.panning import rotate
from vcnac.model.waveform import WaveformModel
from vcnac.train.band_loss import BandLoss
from vcnac.train.batches import TrainingBatch
from vcnac.train.config import LossWeights
from vcnac.train.precision import fastest_dtype
from vcnac.train.reconstruction import Reconstruction, reconstruct_waveform
from vcnac.train.spectral_reconstruction import reconstruct_spectral

DAC_LEVEL = 0.12
"""About -16 LUFS, the level that the mel distance's floor was chosen for."""


class Outcome(NamedTuple):
    terms: dict[str, Tensor]
    """Weighted."""
    pair: tuple[Tensor, Tensor] | None
    """Decoded audio and its source, unless only the guide ran."""


class Objective(nn.Module):
    def __init__(self, model: Model, weights: LossWeights, mixed_precision: bool) -> None:
        super().__init__()
        self.model, self.weights = model, weights
        self.dtype = fastest_dtype(model.device) if mixed_precision else torch.float32
        self.band_loss = BandLoss(weights, self.dtype).to(model.device)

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
        terms["distance"] = self._distance(decoded, source)
        terms["noise"] = weights.noise * _log_noise(decoded, source)

        # The two compatibility losses each read a different few clips, to save time.
        channels = source.shape[1]
        if weights.mid_side and channels > 1:
            terms["mid_side"] = weights.mid_side * self._distance(
                *(_mids_and_sides(x[:few]) for x in (decoded, source))
            )
        if weights.downmix and (result.rendered is not None or batch.other_layout.channels < channels):
            mixed = batch.in_other_layout
            rendered = mixed(decoded[-few:]) if result.rendered is None else result.rendered * gain[-few:]
            terms["downmix"] = weights.downmix * self._distance(rendered, mixed(source[-few:]))
        return Outcome(terms, (decoded, source))

    def _reconstruct(self, batch: TrainingBatch) -> Reconstruction:
        if isinstance(self.model, WaveformModel):
            return reconstruct_waveform(self.model, batch, self.weights)
        assert isinstance(self.model, SpectralModel)
        return reconstruct_spectral(self.model, batch, self.weights)

    def _distance(self, decoded: Tensor, source: Tensor) -> Tensor:
        total = self.band_loss(decoded, source)
        if self.weights.dac_mel:
            total = total + self.weights.dac_mel * mel_distance(
                *(DAC_LEVEL * x.flatten(0, 1) for x in (source, decoded))
            )
        return total


def _mids_and_sides(audio: Tensor) -> Tensor:
    return rotate(audio).unflatten(1, (-1, 2))[:, ::2].flatten(1, 2)  # centre and LFE are not a pair


def _log_noise(decoded: Tensor, source: Tensor) -> Tensor:
    """The log error between the two at equal power, much like SI-SDR. Bands alone starve the treble."""
    return (1.005 - F.cosine_similarity(decoded.flatten(1), source.flatten(1))).log().mean()
