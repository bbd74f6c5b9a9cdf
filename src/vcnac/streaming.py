"""Coding in pieces of any size. Files go through these two classes as well."""

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from vcnac.codes import check_entries, checked_tokens
from vcnac.dsp import rates
from vcnac.dsp.samples import as_samples, check_channels, check_peak, peak_of
from vcnac.layouts import Layout
from vcnac.model.base import Model
from vcnac.model.state import POSITION
from vcnac.runtime import chunks
from vcnac.runtime.batches import BatchItem, CodingBatch, DecodingBatch, EncodingBatch, route_in, route_out
from vcnac.runtime.resampling import Stretch

DEFAULT_GATHER = 5
"""Frames that a stream waits for, since much of the cost of a call of the model is fixed."""


class _Stream:
    def __init__(
        self, model: Model, sample_rate: int, gather: int, state: dict[str, Tensor], effort: int = 1
    ) -> None:
        if not isinstance(gather, int | np.integer) or gather < 1:
            raise ValueError(f"gather must be a whole number of frames, 1 or more, not {gather!r}")
        self._model, self._state = model, state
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

    def _run(self, batch: CodingBatch) -> None:
        self._ended = "was interrupted"  # It stays so if the model's history is left half made.
        chunks.run([batch], self._chunk_size, self._model.device)
        self._state, self._frames_done, self._ended = dict(batch.state), batch.frames.stop, ""


class StreamEncoder(_Stream):
    """Takes audio and gives back the frames that are complete. Made by `Codec.encoder`."""

    def __init__(
        self, model: Model, sample_rate: int, layout: Layout, codebooks: int, effort: int, gather: int
    ) -> None:
        rates.check_codebooks(codebooks, model.max_codebooks)
        rates.check_effort(effort)
        super().__init__(model, sample_rate, gather, {}, effort)
        self._layout, self._codebooks, self._effort = layout, codebooks, effort
        self._held = [np.zeros((layout.channels, 0), np.float32)]
        self._samples = 0

    def push(self, audio: Tensor | ArrayLike) -> Tensor:
        """Audio [channels, samples], or [samples] for mono, to tokens [codebooks, frames ready]."""
        self._check_open()
        samples = as_samples(audio)
        check_channels(samples, self._layout)
        check_peak(peak_of(samples))
        self._samples += samples.shape[1]
        ready = EncodingBatch.frames_ready(self._model, self._samples, self._rate)
        if ready - self._frames_done < self._gather:
            self._held.append(samples.copy())  # The caller may reuse its buffer.
            return torch.zeros(self._codebooks, 0, dtype=torch.long, device="cpu")
        self._held.append(samples)
        return self._encode_to(ready)

    def flush(self) -> Tensor:
        """Ends the stream, and returns its last frames."""
        self._check_open()
        tokens = self._encode_to(rates.frame_count(self._samples, self._rate))
        self._end()
        return tokens

    def _encode_to(self, frame: int) -> Tensor:
        held = np.concatenate(self._held, 1, dtype=np.float32)
        audio = Stretch(held, self._rate, self._samples - held.shape[1])
        frames = range(self._frames_done, frame)
        clip = BatchItem(audio, np.empty((self._codebooks, len(frames)), np.int64), route_in(self._layout))
        self._run(EncodingBatch(self._model, [clip], frames, self._state, self._effort))
        needed = EncodingBatch.first_sample_needed(self._model, frame, self._rate)
        self._held = [audio.part(needed, audio.stop).samples.copy()]
        return torch.from_numpy(clip.tokens)


class StreamDecoder(_Stream):
    """Takes frames of tokens and gives back the audio that is complete. Made by `Codec.decoder`."""

    def __init__(
        self, model: Model, sample_rate: int, layout: Layout, output: Layout, first_frame: int, gather: int
    ) -> None:
        if not isinstance(first_frame, int | np.integer) or not 0 <= first_frame < 2**40:
            raise ValueError(f"the first frame must be a whole number from 0 to 2**40, not {first_frame!r}")
        position = torch.tensor([int(first_frame)], device=model.device)
        super().__init__(model, sample_rate, gather, {POSITION: position})
        self._route, self._channels = route_out(layout, output, model.renders_layouts), output.channels
        self._held: np.ndarray | None = None

    def push(self, tokens: Tensor | ArrayLike) -> Tensor:
        """Tokens [codebooks, frames] to audio [channels, samples ready]."""
        self._check_open()
        tokens = checked_tokens(tokens)
        check_entries(tokens, self._model.config.codebook_sizes)
        new = tokens.numpy(force=True)
        held = new[:, :0] if self._held is None else self._held
        if len(held) != len(new):
            raise ValueError(f"this stream has {len(held)} codebooks, not {len(new)}")
        self._held = held = np.concatenate([held, new], 1)
        if held.shape[1] < self._gather:
            return self._no_audio()
        frame = self._frames_done + held.shape[1]
        return self._decode_to(held, frame, DecodingBatch.samples_ready(self._model, frame, self._rate))

    def flush(self) -> Tensor:
        """Ends the stream, and returns the rest of its audio."""
        self._check_open()
        audio = self._no_audio()
        if self._held is not None:
            frames = self._frames_done + self._held.shape[1]
            closed = frames + DecodingBatch.closing_frames(self._model, self._rate)
            audio = self._decode_to(self._held, closed, rates.sample_count(frames, self._rate))
        self._end()
        return audio

    def _decode_to(self, tokens: np.ndarray, frame: int, sample: int) -> Tensor:
        done = DecodingBatch.samples_ready(self._model, self._frames_done, self._rate)
        audio = Stretch(np.empty((self._channels, sample - done), np.float32), self._rate, done)
        clip = BatchItem(audio, tokens, self._route)
        self._run(DecodingBatch(self._model, [clip], range(self._frames_done, frame), self._state))
        self._held = tokens[:, :0]
        return torch.from_numpy(audio.samples)

    def _no_audio(self) -> Tensor:
        return torch.zeros(self._channels, 0, dtype=torch.float32, device="cpu")
