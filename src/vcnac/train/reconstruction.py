"""One training pass through a model, and the losses that only its kind has."""

from dataclasses import dataclass

from torch import Tensor

from vcnac.dsp.rates import FRAME_SAMPLES
from vcnac.model.state import StreamingState
from vcnac.model.waveform import WaveformModel
from vcnac.train.batches import TrainingBatch
from vcnac.train.config import LossWeights


@dataclass
class Reconstruction:
    terms: dict[str, Tensor]
    """The model's own losses, by the names of their weights."""
    decoded: Tensor | None = None
    """Aligned with the batch's audio, and perhaps a little shorter. None while only the guide trains."""
    rendered: Tensor | None = None
    """The last clips of the batch in its other layout, if the model itself renders layouts."""
    has_waveform: Tensor | None = None
    """[clips, 1, samples]: 0 where the tokens say nothing of the waveform, if that is anywhere."""


def reconstruct_waveform(model: WaveformModel, batch: TrainingBatch, weights: LossWeights) -> Reconstruction:
    audio = batch.audio[..., : batch.audio.shape[-1] // FRAME_SAMPLES * FRAME_SAMPLES]
    latent = model.skeleton.fuse(model.analyse(audio), StreamingState())
    _, latent, (commitment, codebook) = model.skeleton.quantiser(latent, batch.codebooks)

    def decoded(latent: Tensor, channels: int) -> Tensor:
        return model.synthesise(model.split(latent, channels, StreamingState()), channels)

    rendered = decoded(latent[-batch.few :], batch.other_layout.channels) if weights.downmix else None
    return Reconstruction(
        {"commitment": commitment, "codebook": codebook}, decoded(latent, audio.shape[1]), rendered
    )
