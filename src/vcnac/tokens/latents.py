"""The vectors behind the tokens.

Only the stages of the residual quantiser have them: every codebook of the waveform presets, but only the
first `guide_tokens` of the default model. What its later tokens add depends on the tokens before them.
"""

from collections.abc import Callable
from typing import NamedTuple, cast

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from vcnac.codec import Audio, Codec
from vcnac.codes import Codes, as_integers, check_entries
from vcnac.dsp.rates import PAD, SAMPLE_RATE, check_sample_rate
from vcnac.dsp.samples import as_samples
from vcnac.layouts import Layout, layout_of
from vcnac.model.rvq import Stage
from vcnac.model.skeleton import Skeleton
from vcnac.model.state import StreamingState
from vcnac.runtime.padded import Lengths, PaddedAudio, map_frames
from vcnac.runtime.resampling import Stretch, convert


class LatentBatch(NamedTuple):
    tokens: Tensor
    """[batch, codebooks, frames]: those that have vectors. A spectral model's first also holds the level."""
    latent: Tensor
    """[batch, frames, width]"""


def codebook_vectors(codec: Codec) -> list[Tensor]:
    """A table [entries, width], indexed by token, for each leading codebook that has vectors.

    A spectral model's first token also holds the level, which has none: its table repeats.
    """
    stages = zip(_stages(codec), codec.model.config.codebook_sizes, strict=False)
    return [_vectors(stage, torch.arange(size, device=codec.model.device)).cpu() for stage, size in stages]


def quantised_latent(codec: Codec, codes: Codes | Tensor) -> Tensor:
    """[..., frames, width]: the sum of the tokens' vectors, over the codebooks that have them. PAD adds none.

    The codec takes bare tokens [..., codebooks, frames] for its own, and leaves their latent on its device.
    """
    if isinstance(codes, Codes):
        return quantised_latent(codec.for_model(codes.model or codec.model_id), codes.tokens).cpu()
    tokens, stages = as_integers(codes).to(codec.model.device), _stages(codec)
    if tokens.ndim < 2 or not tokens.shape[-2]:
        raise ValueError(f"tokens must be Codes or [..., codebooks, frames], not {list(tokens.shape)}")
    check_entries(tokens[..., : len(stages), :], codec.model.config.codebook_sizes)
    rows = zip(stages, tokens.unbind(-2), strict=False)
    vectors = (_vectors(stage, row) * (row != PAD)[..., None] for stage, row in rows)
    return sum(vectors, next(vectors))


def encode_latents(
    codec: Codec,
    audio: Audio,
    sample_rate: int,
    lengths: Lengths = None,
    *,
    layout: str | Layout | None = None,
) -> LatentBatch:
    """As `Codec.encode_batch`, with the latent that the quantiser would give if it did not round."""

    def unrounded(latent: Tensor) -> Tensor:
        # The decoder knows only sums of the stages' outputs, and the encoder's latent lies far from those.
        total = torch.zeros_like(latent)
        for stage in _stages(codec):
            total += stage.up(F.normalize(stage.down(latent - total), dim=-1) * stage.scale)
        return total

    return _encoded(codec, PaddedAudio.checked(audio, sample_rate, lengths, layout, codec.model), unrounded)


def continuous_latent(
    codec: Codec, audio: Audio, sample_rate: int, *, layout: str | Layout | None = None
) -> Tensor:
    """[frames, width]: what the encoder hands to the quantiser. `encode_latents` gives one that decodes."""
    source = Stretch(as_samples(audio), check_sample_rate(sample_rate))
    if not source.samples.size:
        raise ValueError("the audio has no samples")
    channels, samples = len(source.samples), -(-source.stop * SAMPLE_RATE // source.rate)
    resampled = Stretch(np.empty((channels, samples), np.float32), SAMPLE_RATE)
    convert(source, resampled)  # On the host, which takes any rate.
    layout = layout or layout_of(channels)
    batch = PaddedAudio.checked(resampled.samples[None], SAMPLE_RATE, None, layout, codec.model)
    return _encoded(codec, batch, lambda latent: latent).latent[0].cpu()


def _encoded(codec: Codec, audio: PaddedAudio, finish: Callable[[Tensor], Tensor]) -> LatentBatch:
    """The tokens, and what `finish` makes of the quantiser's input."""

    def encode(chunk: Tensor, state: StreamingState) -> Tensor:
        tokens, latent = codec.model.encode_latent(chunk, state)
        return torch.cat([tokens, finish(latent)], -1)  # A float holds any token exactly.

    tokens, latent = map_frames(codec.model, audio, encode).tensor_split([len(_stages(codec))], 1)
    return LatentBatch(tokens.long(), latent.where(tokens[:, :1] != PAD, 0).mT.contiguous())


@torch.no_grad()
def _vectors(stage: Stage, tokens: Tensor) -> Tensor:
    with torch.autocast(tokens.device.type, enabled=False):
        return stage.vector(tokens % len(stage.codebook))


def _stages(codec: Codec) -> list[Stage]:
    return cast(list[Stage], list(cast(Skeleton, codec.model.skeleton).quantiser.stages))
