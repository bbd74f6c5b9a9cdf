"""Tokens, and what is needed to turn them back into audio."""

from dataclasses import dataclass
from numbers import Integral

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from vcnac.dsp import rates
from vcnac.layouts import Layout, layout_named
from vcnac.model.shipped import SHIPPED


@dataclass(frozen=True, init=False, eq=False)
class Codes:
    """One coded clip. Tokens and layout are enough; without the rest it decodes to whole frames at 48 kHz."""

    tokens: Tensor
    """Integers [codebooks, frames]. The first row is below 16384 and the others below 4096."""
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
        tokens = checked_tokens(tokens)
        sample_rate = rates.check_sample_rate(sample_rate)
        frames = tokens.shape[1]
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
            layout=layout_named(layout).name,
            sample_rate=sample_rate,
            samples=int(samples),
            model=model and SHIPPED.get(model, model),
        )

    @property
    def bitrate(self) -> float:
        """In kbit/s, over all channels together."""
        return rates.bitrate_of(len(self.tokens))


def checked_tokens(tokens: Tensor | ArrayLike) -> Tensor:
    """`tokens` as an int64 tensor [codebooks, frames], if every one fits the room that files give it."""
    if not isinstance(tokens, Tensor):
        array = np.asarray(tokens)
        if array.dtype.kind not in "iu":
            raise ValueError(f"tokens must be integers, not {array.dtype}")
        tokens = torch.from_numpy(array.astype(np.int64))
    if tokens.is_floating_point() or tokens.is_complex() or tokens.dtype == torch.bool:
        raise ValueError(f"tokens must be integers, not {tokens.dtype}")
    if tokens.ndim != 2 or not len(tokens):
        raise ValueError(
            f"tokens must be [codebooks, frames] with 1 or more codebooks, not {list(tokens.shape)}"
        )
    tokens = tokens.long()
    check_entries(tokens, rates.codebook_sizes(len(tokens)))
    return tokens


def check_entries(tokens: Tensor, sizes: list[int]) -> None:
    """Tokens [codebooks, frames] must fit codebooks of these sizes, or the first few of them."""
    rates.check_codebooks(len(tokens), len(sizes))
    entries = tokens.new_tensor(sizes[: len(tokens)])
    if len(wrong := ((tokens < 0) | (tokens >= entries[:, None])).nonzero()):
        row, frame = wrong[0].tolist()
        raise ValueError(
            f"token {int(tokens[row, frame])} of frame {frame} is outside codebook {row}, "
            f"which runs from 0 to {int(entries[row]) - 1}"
        )
