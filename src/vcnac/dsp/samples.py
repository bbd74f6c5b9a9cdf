"""Audio as arrays [..., time]: what can be coded, and streams of them that are never held whole."""

import math
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from vcnac.layouts import Layout

if TYPE_CHECKING:
    from torch import Tensor

MAX_PEAK = 16.0
"""24 dB over full scale. The level token reaches no higher."""


class TooLoudError(ValueError):
    def __init__(self, peak: float) -> None:
        super().__init__(peak)
        self.peak = peak

    def __str__(self) -> str:
        return f"the audio peaks at {self.peak:g}, but full scale is 1; scale it to at most {MAX_PEAK:g}"


def as_samples(audio: "Tensor | ArrayLike") -> np.ndarray:
    """`audio` as floats [channels, samples], without a copy where that is possible."""
    from torch import Tensor, bfloat16  # Not at the top: reading a file needs no PyTorch.

    if isinstance(audio, Tensor):
        audio = (audio.float() if audio.dtype == bfloat16 else audio).numpy(force=True)
    samples = np.asarray(audio)
    if samples.dtype.kind != "f":
        raise ValueError(f"audio must be floating point, with full scale at 1, not {samples.dtype}")
    if samples.ndim not in (1, 2):
        raise ValueError(f"audio must be [samples] or [channels, samples], not {list(samples.shape)}")
    return np.atleast_2d(samples)


def check_channels(samples: "Tensor | np.ndarray", layout: Layout) -> None:
    if len(samples) != layout.channels:
        raise ValueError(f"{layout.name} has {layout.channels} channels, not {len(samples)}")


def peak_of(samples: np.ndarray) -> float:
    """NaN if any sample is."""
    return float(np.maximum(samples.max(initial=0), -samples.min(initial=0)))


def check_finite(peak: float) -> float:
    if not math.isfinite(peak):
        raise ValueError("the audio holds NaN or infinite samples")
    return peak


def check_peak(peak: float) -> None:
    if check_finite(peak) > MAX_PEAK:
        raise TooLoudError(peak)


def mixed(gains: np.ndarray, samples: np.ndarray) -> np.ndarray:
    """`gains @ samples`, but not by BLAS, which would start threads beside the model's."""
    if np.array_equal(gains, np.eye(len(samples))):
        return np.ascontiguousarray(samples)
    used = gains.any(0)  # A group may take one channel of 64.
    return np.einsum("ts,sn->tn", gains[:, used], samples[used], order="C")


def regroup(pieces: Iterable[np.ndarray], length: int) -> Iterator[np.ndarray]:
    """The same stream in blocks of `length`; the last may be shorter."""
    held: list[np.ndarray] = []
    count = 0
    for piece in pieces:
        held.append(piece)
        count += piece.shape[-1]
        if count >= length:
            joined = np.concatenate(held, axis=-1)
            whole, count = divmod(count, length)
            *blocks, rest = np.split(joined, length * np.arange(1, whole + 1), axis=-1)
            yield from blocks
            held = [rest]
    if count:
        yield np.concatenate(held, axis=-1)


def excerpt(pieces: Iterable[np.ndarray], start: int, stop: int | None) -> Iterator[np.ndarray]:
    """The stream's `[start:stop]`, reading no further than that needs."""
    position = 0
    for piece in pieces:
        wanted = piece[..., max(0, start - position) : None if stop is None else stop - position]
        if wanted.size:
            yield wanted
        position += piece.shape[-1]
        if stop is not None and position >= stop:
            return
