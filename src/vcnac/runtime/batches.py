"""Clips that go through the model together: its input for any of their frames, and where its results go.

The edges, the resampling and the layouts are handled here alone, for whole clips and streams alike.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import torch
from torch import Tensor

from vcnac.dsp.rates import FRAME_SAMPLES, PAD, SAMPLE_RATE, counts_of
from vcnac.model.base import Model
from vcnac.model.state import StreamingState
from vcnac.runtime.resampling import Stretch, convert, first_needed, reach, settled
from vcnac.runtime.threads import Task

NOT_FINITE = "the decoded audio is not finite: the model's weights are damaged or have diverged"


@dataclass(frozen=True, eq=False)
class Route:
    """Between the model's channels and the audio's."""

    channels: int
    """The model's."""
    gains: np.ndarray | None
    """None if each channel stays as it is."""


@dataclass(frozen=True)
class BatchItem:
    """A group of a clip, or of part of a stream. One of `audio` and `tokens` is filled in from the other."""

    audio: Stretch
    tokens: np.ndarray
    """[codebooks, frames], from the batch's first frame on. An encoder finds any PAD already in place."""
    route: Route


@dataclass
class CodingBatch(ABC):
    """Clips with the same numbers of model channels and codebooks. The shorter ones end in silence."""

    model: Model
    clips: list[BatchItem]
    frames: range
    """Counted from the start of the clips."""
    state: dict[str, Tensor] = field(default_factory=dict)
    """What the model left after the frames before these; once they have run, after these."""

    @property
    def channels(self) -> int:
        return self.clips[0].route.channels

    @property
    def codebooks(self) -> int:
        return len(self.clips[0].tokens)

    @abstractmethod
    def blank(self, frames: int, pinned: bool = False) -> Tensor:
        """Room for the model's input."""

    @abstractmethod
    def fill(self, given: np.ndarray, frames: range) -> Iterator[Task]:
        """Tasks that write the input for these frames, in any order."""

    @abstractmethod
    def compute(self, given: Tensor, frames: range, state: StreamingState) -> Tensor:
        """One call of the model."""

    @abstractmethod
    def deliver(self, result: np.ndarray, frames: range) -> Iterator[Task]:
        """Tasks that put the result for these frames in the clips, in any order."""

    def _tokens(self, frames: range) -> Iterator[np.ndarray]:
        """Views [frames, codebooks] of as many of these frames as each clip has."""
        first = self.frames.start
        return (clip.tokens[:, frames.start - first : frames.stop - first].T for clip in self.clips)

    def _counts(self, frames: range, device: torch.device) -> tuple[int, Tensor | None]:
        """The most tokens in these frames, and each one's count [clips, frames] unless all are full."""
        if not any((tokens[:, -1] == PAD).any() for tokens in self._tokens(frames)):
            return self.codebooks, None
        counts = np.ones((len(self.clips), len(frames)), np.int64)  # Past a clip's end, one token of silence.
        for tokens, row in zip(self._tokens(frames), counts, strict=True):
            row[: len(tokens)] = counts_of(tokens.T)
        return max(1, int(counts.max())), torch.from_numpy(counts).to(device)


@dataclass
class EncodingBatch(CodingBatch):
    effort: int = 1

    @staticmethod
    def frames_ready(model: Model, samples: int, rate: int) -> int:
        """The frames that depend on no more than the first `samples` of the audio."""
        return max(0, (settled(samples, rate, SAMPLE_RATE) - model.margin) // FRAME_SAMPLES)

    @staticmethod
    def first_sample_needed(model: Model, frame: int, rate: int) -> int:
        return first_needed(frame * FRAME_SAMPLES - model.margin, rate, SAMPLE_RATE)

    def blank(self, frames: int, pinned: bool = False) -> Tensor:
        samples = frames * FRAME_SAMPLES + 2 * self.model.margin
        return torch.empty(
            len(self.clips), self.channels, samples, dtype=torch.float32, device="cpu", pin_memory=pinned
        )

    def fill(self, given: np.ndarray, frames: range) -> Iterator[Task]:
        for clip, row in zip(self.clips, given, strict=True):
            for piece in Stretch(row, SAMPLE_RATE, frames.start * FRAME_SAMPLES - self.model.margin).pieces():
                yield partial(self._fill_piece, clip, piece)

    @staticmethod
    def _fill_piece(clip: BatchItem, piece: Stretch) -> None:
        # The resampler rings past both ends, and the model restores an edge exactly only next to silence.
        inside = piece.part(0, -(-clip.audio.stop * SAMPLE_RATE // clip.audio.rate))
        convert(clip.audio, inside, clip.route.gains)
        piece.silence_around(inside)

    def compute(self, given: Tensor, frames: range, state: StreamingState) -> Tensor:
        most, counts = self._counts(frames, given.device)
        return self.model.encode(given, most, state, self.effort, counts)

    def deliver(self, result: np.ndarray, frames: range) -> Iterator[Task]:
        def copy() -> None:
            for tokens, row in zip(self._tokens(frames), result, strict=True):
                room = tokens[:, : row.shape[1]]
                np.copyto(room, row[: len(room)], where=room != PAD)

        yield copy


@dataclass
class DecodingBatch(CodingBatch):
    @staticmethod
    def samples_ready(model: Model, frames: int, rate: int) -> int:
        """The samples that depend on no more than the first `frames` of the tokens."""
        return settled(frames * FRAME_SAMPLES - model.latency, SAMPLE_RATE, rate)

    @staticmethod
    def closing_frames(model: Model, rate: int) -> int:
        """The silent frames that bring out the rest of the last real one."""
        return -(-(model.latency + reach(SAMPLE_RATE, rate)) // FRAME_SAMPLES)

    def blank(self, frames: int, pinned: bool = False) -> Tensor:
        return torch.empty(
            len(self.clips), frames, self.codebooks, dtype=torch.long, device="cpu", pin_memory=pinned
        )

    def fill(self, given: np.ndarray, frames: range) -> Iterator[Task]:
        def copy() -> None:
            given.fill(0)
            for tokens, row in zip(self._tokens(frames), given, strict=True):
                row[: len(tokens)] = tokens.clip(min=0)

        yield copy

    def compute(self, given: Tensor, frames: range, state: StreamingState) -> Tensor:
        most, counts = self._counts(frames, given.device)
        audio = self.model.decode(given[..., :most], self.channels, state, counts)
        # The last chunk left off one reach early, and that sample looks back by another, plus rounding.
        overlap = 3 * max(reach(SAMPLE_RATE, clip.audio.rate) for clip in self.clips)
        return state.of("resampler").prepend(audio, overlap, -1) if overlap else audio

    def deliver(self, result: np.ndarray, frames: range) -> Iterator[Task]:
        stop = frames.stop * FRAME_SAMPLES - self.model.latency
        for clip, row in zip(self.clips, result, strict=True):
            made = Stretch(row, SAMPLE_RATE, stop - row.shape[1]).part(0, stop)
            ends = (self.samples_ready(self.model, at, clip.audio.rate) for at in (frames.start, frames.stop))
            for piece in clip.audio.part(*ends).pieces():
                yield partial(self._deliver_piece, made, piece, clip.route.gains)

    @staticmethod
    def _deliver_piece(made: Stretch, piece: Stretch, gains: np.ndarray | None) -> None:
        convert(made, piece, gains)
        if not np.isfinite(piece.samples).all():
            raise ValueError(NOT_FINITE)
