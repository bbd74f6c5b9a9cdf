"""Coding in pieces of any size. Files go through these two classes as well."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, groupby, zip_longest

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from vcnac.codes import check_decodable, checked_tokens, concatenated
from vcnac.dsp import rates
from vcnac.dsp.samples import MAX_PEAK, as_samples, check_channels, check_peak, peak_of
from vcnac.layouts import Layout
from vcnac.model.base import Model
from vcnac.model.state import POSITION
from vcnac.runtime.batches import BatchItem, CodingBatch, DecodingBatch, EncodingBatch, Route
from vcnac.runtime.joining import History, Part, run_joined
from vcnac.runtime.rate_control import rate_control
from vcnac.runtime.resampling import Stretch
from vcnac.runtime.routes import encoding_items, rendering_of, routes_in

DEFAULT_GATHER = 5
"""Frames that a stream waits for, since much of the cost of a call of the model is fixed."""


def step(streams: Iterable["StreamEncoder | StreamDecoder"]) -> list[Tensor]:
    """What `push` would return for all that each stream has been fed. Like ones share a call of the model."""
    return _advance(list(streams))


def _advance(streams: list["_Stream"], is_last: bool = False) -> list[Tensor]:
    if len(set(streams)) < len(streams) or len({stream._model for stream in streams}) > 1:
        raise ValueError("streams that step together must come from one codec, and be named once each")
    for stream in streams:
        stream._check_open()
    for stream in streams:
        stream._ended = "was interrupted"  # It stays so if the model's history is left half made.
    work = [stream._work(is_last) for stream in streams]
    for turn in zip_longest(*(each.turns for each in work), fillvalue=()):
        run_joined(chain.from_iterable(turn))
    for stream in streams:
        stream._ended = "has been flushed" if is_last else ""
    return [torch.from_numpy(each.result()) for each in work]


@dataclass(frozen=True)
class _Work:
    turns: list[list[Part]]
    """Each must wait for the one before."""
    result: Callable[[], np.ndarray]


class _Stream(ABC):
    def __init__(
        self, model: Model, sample_rate: int, layout: Layout, routes: list[Route], gather: int
    ) -> None:
        rates.check_count("gather", gather)
        self._model, self._layout = model, layout
        self._histories = {
            channels: History({}, groups, range(groups))
            for channels, groups in Counter(route.channels for route in routes).items()
        }
        """Groups with the same number of channels share a batch, and so its state."""
        self._rate, self._gather = rates.check_sample_rate(sample_rate), gather
        self._frames_done = 0
        self._ended = ""
        """Why the stream takes no more, once that is so."""

    def flush(self) -> Tensor:
        """Ends the stream, and returns the rest of its frames or audio."""
        return _advance([self], is_last=True)[0]

    @abstractmethod
    def _work(self, is_last: bool) -> _Work:
        """Takes all that is due from what has been fed."""

    def _check_open(self) -> None:
        if self._ended:
            raise ValueError(f"this stream {self._ended}; start a new one")

    def _turn(self, items: list[BatchItem], frames: int, batch_of: Callable[..., CodingBatch]) -> list[Part]:
        """The batches for the next so many frames."""
        first, self._frames_done = self._frames_done, self._frames_done + frames
        due = range(first, self._frames_done)
        return [
            (batch_of(self._model, [item for item in items if item.route.channels == channels], due), history)
            for channels, history in self._histories.items()
        ]


class _HeldAudio:
    """A stream's audio from the first sample that is still needed."""

    def __init__(self, model: Model, sample_rate: int, layout: Layout) -> None:
        self._model, self._rate = model, sample_rate
        self._pieces = [np.zeros((layout.channels, 0), np.float32)]
        self._samples = 0

    def add(self, samples: np.ndarray) -> None:
        self._pieces.append(samples.astype(np.float32))  # A copy, since the caller may reuse its buffer.
        self._samples += samples.shape[1]

    def frames(self, has_ended: bool = False) -> int:
        """How many can be coded, from the stream's start."""
        if has_ended:
            return rates.frame_count(self._samples, self._rate)
        return EncodingBatch.frames_ready(self._model, self._samples, self._rate)

    def joined(self) -> Stretch:
        held = np.concatenate(self._pieces, 1)
        return Stretch(held, self._rate, self._samples - held.shape[1])

    def keep_from(self, frame: int, audio: Stretch) -> None:
        """Holds only what `frame` and later ones need of the `joined` audio."""
        needed = EncodingBatch.first_sample_needed(self._model, frame, self._rate)
        self._pieces = [audio.part(needed, audio.stop).samples.copy()]


class StreamEncoder(_Stream):
    """Takes audio and gives back the frames that are complete. Made by `Codec.encoder`."""

    def __init__(
        self, model: Model, sample_rate: int, layout: Layout, rate: rates.Rate, effort: int, gather: int
    ) -> None:
        self._control = rate_control(model, layout, rate)
        self._control_start = 0
        """The frame from which it has been in charge."""
        rates.check_effort(effort)
        super().__init__(model, sample_rate, layout, routes_in(layout), gather)
        self._effort = effort
        self._held = _HeldAudio(model, self._rate, layout)
        self._is_vbr = rate.vbr

    @property
    def codebooks(self) -> int:
        """The rows of what it returns."""
        return self._control.codebooks

    @property
    def varies(self) -> bool:
        """Whether frames may end early, in PAD."""
        return self._control.varies

    def set_rate(self, codebooks: int | None = None, *, bitrate: float | None = None) -> None:
        """For every frame that has not been returned yet."""
        if self._is_vbr:
            raise ValueError("a variable rate is planned far ahead, and cannot be changed; leave out vbr")
        self._control = rate_control(self._model, self._layout, rates.Rate(bitrate, codebooks))
        self._control_start = self._frames_done

    def survey(self, blocks: Iterable[np.ndarray]) -> None:
        """Hears the whole stream before the first `push`. A variable rate then need not look ahead."""
        held, done = _HeldAudio(self._model, self._rate, self._layout), 0
        for block in chain(blocks, [None]):
            if block is not None:
                held.add(block.clip(-MAX_PEAK, MAX_PEAK))
            frames = range(done, done := held.frames(has_ended=block is None))
            self._control.survey(audio := held.joined(), frames)
            held.keep_from(frames.stop, audio)

    def push(self, audio: Tensor | ArrayLike) -> Tensor:
        """Audio [channels, samples], or [samples] for mono, to the frames ready, shaped as in `Codes`."""
        self.feed(audio)
        return step([self])[0]

    def feed(self, audio: Tensor | ArrayLike) -> None:
        """Takes audio as `push` does, and keeps it for `step`."""
        self._check_open()
        samples = as_samples(audio)
        check_channels(samples, self._layout)
        check_peak(peak_of(samples))
        self._held.add(samples)

    def _work(self, is_last: bool) -> _Work:
        heard = self._held.frames(has_ended=is_last)
        ready = heard if is_last else heard - self._control.look_ahead
        if not is_last and ready - self._frames_done < self._gather:
            shape = rates.token_shape(self._control.groups, self.codebooks, 0)
            return _Work([], lambda: np.zeros(shape, np.int64))
        audio, start = self._held.joined(), self._control_start
        since = replace(audio, start=audio.start - rates.sample_count(start, self._rate))
        tokens = self._control.allot(since, range(self._frames_done - start, ready - start), heard - start)
        items = encoding_items(audio, tokens, self._layout)
        turn = self._turn(items, tokens.shape[-1], partial(EncodingBatch, effort=self._effort))
        self._held.keep_from(self._frames_done, audio)
        return _Work([turn] if tokens.size else [], lambda: tokens.reshape(rates.token_shape(*tokens.shape)))


class StreamDecoder(_Stream):
    """Takes frames of tokens and gives back the audio that is complete. Made by `Codec.decoder`."""

    def __init__(
        self, model: Model, sample_rate: int, layout: Layout, output: Layout, first_frame: int, gather: int
    ) -> None:
        if not rates.is_whole(first_frame) or not 0 <= first_frame < 2**40:
            raise ValueError(f"the first frame must be a whole number from 0 to 2**40, not {first_frame!r}")
        self._channels = output.channels
        self._rendering = rendering_of(layout, output, model.renders_layouts)
        super().__init__(model, sample_rate, layout, self._rendering.routes, gather)
        for history in self._histories.values():
            history.state[POSITION] = torch.full((history.clips,), int(first_frame), device=model.device)
        self._held: list[np.ndarray] = []
        self._stand_in = np.zeros(self._shape(1), np.int64)
        """What a model that cannot conceal is given for a lost frame: the last one once, and then silence."""

    def push(self, tokens: Tensor | ArrayLike) -> Tensor:
        """Tokens, shaped as in `Codes` and of any number of codebooks, to audio [channels, samples ready]."""
        self.feed(tokens)
        return step([self])[0]

    def conceal(self, frames: int = 1) -> Tensor:
        """In place of `push`, for frames that never came."""
        self.feed_lost(frames)
        return step([self])[0]

    def feed(self, tokens: Tensor | ArrayLike) -> None:
        """Takes tokens as `push` does, and keeps them for `step`."""
        self._check_open()
        tokens = checked_tokens(tokens, self._layout).cpu()
        runs = [tokens] if self._model.varies_counts else _even_runs(tokens)
        for run in runs:
            if run.shape[-2]:
                check_decodable(run, self._model)
        for run in runs:
            self._hold(run.numpy().copy())

    def feed_lost(self, frames: int = 1) -> None:
        """Takes lost frames as `conceal` does, and keeps them for `step`."""
        rates.check_count("frames", frames, least=0)
        self.feed(np.full(self._shape(frames), rates.PAD))

    def _hold(self, run: np.ndarray) -> None:
        if not run.shape[-1]:
            return
        if run.shape[-2]:
            self._stand_in = run[..., -1:]
        else:
            silence = np.zeros_like(self._stand_in)
            run = np.concatenate([self._stand_in, silence.repeat(run.shape[-1] - 1, -1)], -1)
            self._stand_in = silence
        self._held.append(run)

    def _work(self, is_last: bool) -> _Work:
        frames = self._frames_done + sum(run.shape[-1] for run in self._held)
        if not is_last and frames - self._frames_done < self._gather:
            return _Work([], lambda: np.zeros((self._channels, 0), np.float32))
        ready = partial(DecodingBatch.samples_ready, self._model, rate=self._rate)
        start = ready(self._frames_done)
        stop = rates.sample_count(frames, self._rate) if is_last else ready(frames)
        room = self._rendering.blank(self._rate, start, stop - start)

        held, self._held = self._held or [self._stand_in[..., :0]], []
        alike = groupby(held, lambda run: self._model.varies_counts or run.shape[-2])
        runs = [concatenated(list(pieces)) for _, pieces in alike]
        lengths = [run.shape[-1] for run in runs]
        if is_last:
            lengths[-1] += DecodingBatch.closing_frames(self._model, self._rate)
        turns = [
            self._turn(self._rendering.items(room, run), length, DecodingBatch)
            for run, length in zip(runs, lengths, strict=True)
        ]
        return _Work(turns, partial(self._rendering.output, room))

    def _shape(self, frames: int) -> tuple[int, ...]:
        return rates.token_shape(len(self._rendering.routes), 1, frames)


def _even_runs(tokens: Tensor) -> list[Tensor]:
    """Each stretch of frames with one count, without its PAD. Lost frames have no rows."""
    counts = torch.atleast_2d(rates.counts_of(tokens)).amax(0)
    counts, lengths = counts.unique_consecutive(return_counts=True)
    return [
        run[..., :count, :] for count, run in zip(counts, tokens.split(lengths.tolist(), -1), strict=True)
    ]
