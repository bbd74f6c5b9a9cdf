"""Tokens, and what is needed to turn them back into audio."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from vcnac.dsp import rates
from vcnac.layouts import Layout, groups_of, layout_named
from vcnac.model.base import Model
from vcnac.model.shipped import SHIPPED


@dataclass(frozen=True, init=False, eq=False)
class Codes:
    """One coded clip. Tokens and layout are enough; without the rest it decodes to whole frames at 48 kHz."""

    tokens: Tensor
    """Integers [codebooks, frames], or [groups, codebooks, frames] if the layout has several groups.

    The first codebook is below 16384 and the others below 4096. A frame of fewer tokens ends in PAD.
    """
    layout: str
    sample_rate: int
    samples: int
    model: str | None = None
    """The id of the model that made the tokens. Without one, any codec takes them for its own."""

    def __init__(
        self,
        tokens: Tensor | ArrayLike,
        layout: str | Layout,
        sample_rate: int = rates.SAMPLE_RATE,
        samples: int | None = None,
        model: str | None = None,
    ) -> None:
        layout = layout_named(layout)
        tokens = checked_tokens(tokens, layout)
        sample_rate = rates.check_sample_rate(sample_rate)
        frames = tokens.shape[-1]
        if samples is None:
            samples = rates.sample_count(frames, sample_rate)
        if (
            not isinstance(samples, Integral)
            or samples < 0
            or rates.frame_count(int(samples), sample_rate) != frames
        ):
            raise ValueError(f"{frames} frames cannot hold exactly {samples} samples at {sample_rate} Hz")
        if not isinstance(model, str | None):
            raise ValueError(f"model must be a model's id or a shipped model's name, not {model!r}")
        vars(self).update(
            tokens=tokens,
            layout=layout.name,
            sample_rate=sample_rate,
            samples=int(samples),
            model=model and SHIPPED.get(model, model),
        )

    @property
    def counts(self) -> Tensor:
        """How many tokens each frame has: [frames], or [groups, frames]."""
        counts: Tensor = rates.counts_of(self.tokens)
        return counts

    @property
    def bitrate(self) -> float:
        """In kbit/s, over all channels together, on average."""
        counts = self.counts
        if not counts.shape[-1]:
            return counts.shape[:-1].numel() * rates.bitrate_of(self.tokens.shape[-2])
        return int(rates.frame_bits(counts).sum()) * rates.FRAME_RATE / (1000 * counts.shape[-1])


def as_integers(tokens: Tensor | ArrayLike) -> Tensor:
    if hasattr(tokens, "tokens"):
        raise ValueError(f"this takes bare tokens, not a {type(tokens).__name__}; give its `.tokens`")
    if not isinstance(tokens, Tensor):
        array = np.asarray(tokens)
        if array.dtype.kind not in "iu":
            raise ValueError(f"tokens must be integers, not {array.dtype}")
        tokens = torch.from_numpy(array.astype(np.int64))
    if tokens.is_floating_point() or tokens.is_complex() or tokens.dtype == torch.bool:
        raise ValueError(f"tokens must be integers, not {tokens.dtype}")
    return tokens.long()


def checked_tokens(tokens: Tensor | ArrayLike, layout: Layout) -> Tensor:
    """`tokens` as an int64 tensor of the layout's shape, if every one fits the room that files give it."""
    tokens = as_integers(tokens)
    groups = rates.token_shape(len(groups_of(layout)), 0, 0)[:-2]
    if tokens.ndim < 2 or tokens.shape[:-2] != groups or not tokens.shape[-2]:
        raise ValueError(
            f"tokens must be [{f'{groups[0]} groups, ' if groups else ''}codebooks, frames] "
            f"for {layout.name}, with 1 or more codebooks, not {list(tokens.shape)}"
        )
    check_entries(tokens, rates.codebook_sizes(tokens.shape[-2]))
    return tokens


def check_decodable(tokens: Tensor, model: Model) -> None:
    rates.check_codebooks(tokens.shape[-2], model.max_codebooks)
    if not model.varies_counts and (tokens == rates.PAD).any():
        raise ValueError(
            f"these frames vary in their counts of tokens, or hold PAD ({rates.PAD}); v1 takes neither"
        )
    check_entries(tokens, model.config.codebook_sizes)


def check_entries(tokens: Tensor, sizes: list[int]) -> None:
    """Each token must fit its codebook, or be PAD with nothing but PAD after it in its frame."""
    array = tokens.numpy(force=True)  # A live stream checks each frame, and NumPy's calls cost less.
    outside = (array < 0) | (array >= np.array(sizes[: array.shape[-2]])[:, None])
    if not outside.any():
        return
    is_token = np.arange(array.shape[-2])[:, None] < rates.counts_of(array)[..., None, :]
    if len(wrong := np.argwhere(is_token & outside)):
        *_, row, frame = place = tuple(wrong[0])
        raise ValueError(
            f"token {array[place]} of frame {frame} is outside codebook {row}, "
            f"which runs from 0 to {sizes[row] - 1}"
        )


def widened(tokens: np.ndarray, codebooks: int) -> np.ndarray:
    """Tokens [..., codebooks, frames] with rows of PAD added."""
    wide = np.full((*tokens.shape[:-2], codebooks, tokens.shape[-1]), rates.PAD, np.int64)
    wide[..., : tokens.shape[-2], :] = tokens
    return wide


def concatenated(pieces: Sequence[np.ndarray]) -> np.ndarray:
    """One after the other in time, as wide as the widest."""
    codebooks = max(piece.shape[-2] for piece in pieces)
    return np.concatenate([widened(piece, codebooks) for piece in pieces], -1)
