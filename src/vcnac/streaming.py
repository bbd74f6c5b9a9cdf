"""Coding in pieces of any size. Files go through these two classes as well."""

from collections import Counter
from collections.abc import Callable, Iterable
from functools import partial
from itertools import chain

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from vcnac.codes import check_decodable, checked_tokens
from vcnac.dsp import rates
from vcnac.dsp.samples import MAX_PEAK, as_samples, check_channels, check_peak, peak_of
from vcnac.layouts import Layout
from vcnac.model.base import Model
from vcnac.model.state import POSITION
from vcnac.runtime import chunks
from vcnac.runtime.batches import BatchItem, CodingBatch, DecodingBatch, EncodingBatch
from vcnac.runtime.rate_control import rate_control
from vcnac.runtime.resampling import Stretch
from vcnac.runtime.routes import encoding_items, rendering_of

DEFAULT_GATHER = 5
"""Frames that a stream waits for, since much of the cost of a call of the model is fixed."""


class _Stream:
    def __init__(self, model: Model, sample_rate: int, gather: int, effort: int = 1) -> None:
        if not isinstance(gather, int | np.integer) or gather < 1:
            raise ValueError(f"gather must be a whole number of frames, 1 or more, not {gather!r}")
        self._model = model
        self._states: dict[int, dict[str, Tensor]] = {}
        """Groups with the same number of channels share a batch, and so its state."""
        self._rate, self._gather = rates.check_sample_rate(sample_rate), gather
        self._chunk_size = chunks.chunk_size(model, effort)
        self._frames_done = 0
        self._ended = ""
        """Why the stream takes no more, once that is so."""

    def _check_open(self) -> None:
        if self._ended:
            raise ValueError(f"this stream {self._ended}; start a new one")

    def _end(self) -> None:
        self._ended = "has been flushed"

    def _run(self, items: list[BatchItem], frame: int, batch_of: Callable[..., CodingBatch]) -> None:
        self._ended = "was interrupted"  # It stays so if the model's history is left half made.
        frames, batches = range(self._frames_done, frame), {}
        for channels in {item.route.channels for item in items}:
            alike = [item for item in items if item.route.channels == channels]
            batches[channels] = batch_of(self._model, alike, frames, self._states.get(channels, {}))
        chunks.run(batches.values(), self._chunk_size, self._model.device)
        self._states = {channels: dict(batch.state) for channels, batch in batches.items()}
        self._frames_done, self._ended = frame, ""


class _HeldAudio:
    """A stream's audio from the first sample that is still needed."""

    def __init__(self, model: Model, sample_rate: int, layout: Layout) -> None:
        self._model, self._rate = model, sample_rate
        self._pieces = [np.zeros((layout.channels, 0), np.float32)]
        self._samples = 0

    def add(self, samples: np.ndarray) -> None:
        self._pieces.append(samples)
        self._samples += samples.shape[1]

    def keep_last(self) -> None:
        """The caller may reuse its buffer."""
        self._pieces[-1] = self._pieces[-1].copy()

    def frames(self, has_ended: bool = False) -> int:
        """How many can be coded, from the stream's start."""
        if has_ended:
            return rates.frame_count(self._samples, self._rate)
        return EncodingBatch.frames_ready(self._model, self._samples, self._rate)

    def take_to(self, frame: int) -> Stretch:
        """All that is held. Afterwards, only what `frame` and later ones need is."""
        held = np.concatenate(self._pieces, 1, dtype=np.float32)
        audio = Stretch(held, self._rate, self._samples - held.shape[1])
        needed = EncodingBatch.first_sample_needed(self._model, frame, self._rate)
        self._pieces = [audio.part(needed, audio.stop).samples.copy()]
        return audio


class StreamEncoder(_Stream):
    """Takes audio and gives back the frames that are complete. Made by `Codec.encoder`."""

    def __init__(
        self, model: Model, sample_rate: int, layout: Layout, rate: rates.Rate, effort: int, gather: int
    ) -> None:
        self._control = rate_control(model, layout, rate)
        rates.check_effort(effort)
        super().__init__(model, sample_rate, gather, effort)
        self._layout, self._effort = layout, effort
        self._held = _HeldAudio(model, self._rate, layout)
        self.codebooks, self.varies = self._control.codebooks, self._control.varies
        """The codebooks in what it returns, and whether frames may end early, in PAD."""

    def survey(self, blocks: Iterable[np.ndarray]) -> None:
        """Hears the whole stream before the first `push`. A variable rate then need not look ahead."""
        held, done = _HeldAudio(self._model, self._rate, self._layout), 0
        for block in chain(blocks, [None]):
            if block is not None:
                held.add(block.clip(-MAX_PEAK, MAX_PEAK))
            frames = range(done, done := held.frames(has_ended=block is None))
            self._control.survey(held.take_to(frames.stop), frames)

    def push(self, audio: Tensor | ArrayLike) -> Tensor:
        """Audio [channels, samples], or [samples] for mono, to the frames ready, shaped as in `Codes`."""
        self._check_open()
        samples = as_samples(audio)
        check_channels(samples, self._layout)
        check_peak(peak_of(samples))
        self._held.add(samples)
        heard = self._held.frames()
        if (ready := heard - self._control.look_ahead) - self._frames_done < self._gather:
            self._held.keep_last()
            shape = rates.token_shape(self._control.groups, self.codebooks, 0)
            return torch.zeros(shape, dtype=torch.long, device="cpu")
        return self._encode_to(ready, heard)

    def flush(self) -> Tensor:
        """Ends the stream, and returns its last frames."""
        self._check_open()
        frames = self._held.frames(has_ended=True)
        tokens = self._encode_to(frames, frames)
        self._end()
        return tokens

    def _encode_to(self, frame: int, heard: int) -> Tensor:
        self._ended = "was interrupted"
        audio = self._held.take_to(frame)
        tokens = self._control.allot(audio, range(self._frames_done, frame), heard)
        self._run(
            encoding_items(audio, tokens, self._layout), frame, partial(EncodingBatch, effort=self._effort)
        )
        return torch.from_numpy(tokens).squeeze(0)


class StreamDecoder(_Stream):
    """Takes frames of tokens and gives back the audio that is complete. Made by `Codec.decoder`."""

    def __init__(
        self, model: Model, sample_rate: int, layout: Layout, output: Layout, first_frame: int, gather: int
    ) -> None:
        if not isinstance(first_frame, int | np.integer) or not 0 <= first_frame < 2**40:
            raise ValueError(f"the first frame must be a whole number from 0 to 2**40, not {first_frame!r}")
        super().__init__(model, sample_rate, gather)
        self._layout, self._channels = layout, output.channels
        self._rendering = rendering_of(layout, output, model.renders_layouts)
        for channels, groups in Counter(route.channels for route in self._rendering.routes).items():
            self._states[channels] = {POSITION: torch.full((groups,), int(first_frame), device=model.device)}
        self._held: np.ndarray | None = None

    def push(self, tokens: Tensor | ArrayLike) -> Tensor:
        """Tokens, shaped as in `Codes`, to audio [channels, samples ready]."""
        self._check_open()
        tokens = checked_tokens(tokens, self._layout)
        check_decodable(tokens, self._model)
        new = tokens.numpy(force=True)
        held = new[..., :0] if self._held is None else self._held
        if held.shape[-2] != new.shape[-2]:
            raise ValueError(f"this stream has {held.shape[-2]} codebooks, not {new.shape[-2]}")
        self._held = held = np.concatenate([held, new], -1)
        if held.shape[-1] < self._gather:
            return self._no_audio()
        frame = self._frames_done + held.shape[-1]
        return self._decode_to(held, frame, DecodingBatch.samples_ready(self._model, frame, self._rate))

    def flush(self) -> Tensor:
        """Ends the stream, and returns the rest of its audio."""
        self._check_open()
        audio = self._no_audio()
        if self._held is not None:
            frames = self._frames_done + self._held.shape[-1]
            closed = frames + DecodingBatch.closing_frames(self._model, self._rate)
            audio = self._decode_to(self._held, closed, rates.sample_count(frames, self._rate))
        self._end()
        return audio

    def _decode_to(self, tokens: np.ndarray, frame: int, sample: int) -> Tensor:
        done = DecodingBatch.samples_ready(self._model, self._frames_done, self._rate)
        room = self._rendering.blank(self._rate, done, sample - done)
        self._run(self._rendering.items(room, tokens), frame, DecodingBatch)
        self._held = tokens[..., :0]
        return torch.from_numpy(self._rendering.output(room))

    def _no_audio(self) -> Tensor:
        return torch.zeros(self._channels, 0, dtype=torch.float32, device="cpu")
