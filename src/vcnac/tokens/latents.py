"""The vectors behind the tokens.

Only the stages of the residual quantiser have them: every codebook of the waveform presets, but only the
first `guide_tokens` of the default model. What its later tokens add depends on the tokens before them.
"""

import copy
from itertools import chain
from typing import cast

import numpy as np
import torch
from torch import Tensor

from vcnac.codec import Audio, Codec
from vcnac.codes import Codes
from vcnac.dsp.rates import PAD
from vcnac.dsp.samples import as_samples
from vcnac.layouts import Layout, groups_of, layout_named, layout_of
from vcnac.model.rvq import ResidualQuantiser, Stage
from vcnac.model.skeleton import Skeleton


def codebook_vectors(codec: Codec) -> list[Tensor]:
    """A table [entries, width], indexed by token, for each leading codebook that has vectors.

    A spectral model's first token also holds the level, which has none: its table repeats.
    """
    sizes = codec.model.config.codebook_sizes[: len(_quantiser(codec).stages)]
    return [_vectors(codec, codebook, torch.arange(size)) for codebook, size in enumerate(sizes)]


def quantised_latent(codec: Codec, codes: Codes) -> Tensor:
    """[frames, width]: the sum of the tokens' vectors, over the codebooks that have them; for each group."""
    if not isinstance(codes, Codes):
        raise ValueError("quantised_latent takes Codes; for bare tokens, pass vcnac.Codes(tokens, layout)")
    codec = codec.for_model(codes.model or codec.model_id)
    rows = codes.tokens.unbind(-2)[: len(_quantiser(codec).stages)]
    vectors = (_vectors(codec, book, row) * (row != PAD).cpu()[..., None] for book, row in enumerate(rows))
    return sum(vectors, next(vectors))


def continuous_latent(
    codec: Codec, audio: Audio, sample_rate: int, *, layout: str | Layout | None = None
) -> Tensor:
    """[frames, width]: what the encoder hands to the quantiser."""
    samples = as_samples(audio)
    if not samples.size:
        raise ValueError("the audio has no samples")
    layout = layout_named(layout or layout_of(len(samples)), len(samples))
    if len(groups_of(layout)) > 1:
        raise ValueError(f"continuous_latent takes a layout of one group, and {layout.name} has several")
    codec = _private_copy(codec)
    encoder = codec.encoder(sample_rate, layout, codebooks=1)
    pieces: list[Tensor] = []
    with _quantiser(codec).register_forward_pre_hook(lambda _, inputs: pieces.append(inputs[0][0].cpu())):
        # More than a second would be split into chunks, which reach the quantiser in any order.
        for second in np.split(samples, range(sample_rate, samples.shape[1], sample_rate), 1):
            encoder.push(second)
        encoder.flush()
    return torch.cat(pieces).float()


def _private_copy(codec: Codec) -> Codec:
    """New modules around the same tensors, so that a hook on one sees no other thread's audio."""
    shared = {id(tensor): tensor for tensor in chain(codec.model.parameters(), codec.model.buffers())}
    return Codec(copy.deepcopy(codec.model, shared), codec.model_id)


@torch.no_grad()
def _vectors(codec: Codec, codebook: int, tokens: Tensor) -> Tensor:
    stage = cast(Stage, _quantiser(codec).stages[codebook])
    return stage.vector(tokens.to(codec.model.device) % len(stage.codebook)).cpu()


def _quantiser(codec: Codec) -> ResidualQuantiser:
    return cast(Skeleton, codec.model.skeleton).quantiser
