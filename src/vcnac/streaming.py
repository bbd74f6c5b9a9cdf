"""Coding in pieces of any size. Whole clips and files go through these two classes as well."""

import numpy as np
import soxr
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from vcnac import rates
from vcnac.chunks import Chunks
from vcnac.codes import checked_tokens
from vcnac.layouts import Layout, mix_matrix
from vcnac.model.base import Model
from vcnac.model.past import Past
from vcnac.rates import FRAME_SAMPLES, SAMPLE_RATE

STEP_SECONDS = 32
"""A longer push is split, so that it is never held at 48 kHz as a whole."""
MAX_PEAK = 16.0
"""24 dB over full scale. The level token reaches no higher."""


class StreamEncoder:
    """Takes audio and gives back the frames that are complete. Made by `Codec.encoder`."""

    def __init__(self, model: Model, sample_rate: int, layout: Layout, codebooks: int, effort: int) -> None:
        sample_rate = rates.check_sample_rate(sample_rate)
        rates.check_codebooks(codebooks, model.max_codebooks)
        rates.check_effort(effort)
        self._model, self._chunks, self._effort = model, Chunks(model.device), effort
        self._sample_rate, self._layout, self._codebooks = sample_rate, layout, codebooks
        self._resampler = _Resampler(sample_rate, SAMPLE_RATE, layout.channels)
        self._pending = np.zeros((layout.channels, model.margin), np.float32)
        self._samples = 0

    def push(self, audio: Tensor | ArrayLike) -> Tensor:
        """Audio [channels, samples], or [samples] for mono, to tokens [codebooks, frames ready]."""
        samples = checked_audio(audio)
        if len(samples) != self._layout.channels:
            raise ValueError(f"{self._layout.name} has {self._layout.channels} channels, not {len(samples)}")
        self._samples += samples.shape[1]
        step = self._sample_rate * STEP_SECONDS
        pieces = np.split(samples, range(step, samples.shape[1], step), 1)
        return torch.cat([self._encode(self._resampler.push(piece)) for piece in pieces], 1)

    def flush(self) -> Tensor:
        """Ends the stream, and returns its last frames."""
        rest = self._resampler.flush()
        frames = rates.frame_count(self._samples, self._sample_rate) - self._chunks.frames_done
        missing = frames * FRAME_SAMPLES + 2 * self._model.margin - self._pending.shape[1] - rest.shape[1]
        return self._encode(np.pad(rest, ((0, 0), (0, missing))))

    def _encode(self, audio: np.ndarray) -> Tensor:
        model, coded, margins = self._model, self._layout.coded, 2 * self._model.margin
        pending = np.concatenate([self._pending, audio], 1)
        frames = max(0, (pending.shape[1] - margins) // FRAME_SAMPLES)
        self._pending = pending[:, frames * FRAME_SAMPLES :].copy()

        def encode(start: int, stop: int, past: Past) -> Tensor:
            chunk = torch.from_numpy(pending[:, start * FRAME_SAMPLES : stop * FRAME_SAMPLES + margins])
            chunk = _rendered(chunk.to(model.device).contiguous(), self._layout, coded)
            return model.encode(chunk[None], self._codebooks, past, self._effort)[0].T.cpu()

        nothing = torch.zeros(self._codebooks, 0, dtype=torch.long)
        return torch.cat([nothing, *self._chunks.run(encode, frames, coded.channels)], 1)


class StreamDecoder:
    """Takes frames of tokens and gives back the audio that is complete. Made by `Codec.decoder`."""

    def __init__(
        self, model: Model, sample_rate: int, layout: Layout, output: Layout, first_frame: int
    ) -> None:
        sample_rate = rates.check_sample_rate(sample_rate)
        self._model, self._chunks = model, Chunks(model.device, first_frame)
        self._sample_rate, self._layout, self._output = sample_rate, layout, output
        self._resampler = _Resampler(SAMPLE_RATE, sample_rate, output.channels)
        self._lead_in = model.latency
        self._codebooks: int | None = None
        self._frames = self._samples = 0

    def push(self, tokens: Tensor | ArrayLike) -> Tensor:
        """Tokens [codebooks, frames] to audio [channels, samples ready]."""
        tokens = checked_tokens(tokens)
        rates.check_codebooks(len(tokens), self._model.max_codebooks)
        if self._codebooks not in (None, len(tokens)):
            raise ValueError(f"this stream has {self._codebooks} codebooks, not {len(tokens)}")
        self._codebooks = len(tokens)
        self._frames += tokens.shape[1]
        step = STEP_SECONDS * rates.FRAME_RATE
        return self._joined([self._resampler.push(self._decode(part)) for part in tokens.split(step, 1)])

    def flush(self) -> Tensor:
        """Ends the stream, and returns the rest of its last frame."""
        silence = torch.zeros(
            self._codebooks or 1, -(-self._model.latency // FRAME_SAMPLES), dtype=torch.long
        )
        rest = self._resampler.push(self._decode(silence)), self._resampler.flush()
        missing = rates.sample_count(self._frames, self._sample_rate) - self._samples
        return self._joined(list(rest))[:, :missing]

    def _decode(self, tokens: Tensor) -> np.ndarray:
        model = self._model
        layout = self._output if model.renders_layouts else self._layout

        def decode(start: int, stop: int, past: Past) -> Tensor:
            chunk = tokens[:, start:stop].T.to(model.device)
            audio = model.decode(chunk[None], layout.coded.channels, past)[0]
            return _rendered(_rendered(audio, layout.coded, layout), layout, self._output).cpu()

        chunks = self._chunks.run(decode, tokens.shape[1], layout.coded.channels)
        audio = torch.cat([torch.zeros(self._output.channels, 0, dtype=torch.float32), *chunks], 1).numpy()
        audio, self._lead_in = audio[:, self._lead_in :], max(self._lead_in - audio.shape[1], 0)
        return audio

    def _joined(self, pieces: list[np.ndarray]) -> Tensor:
        audio = np.concatenate([np.zeros((self._output.channels, 0), np.float32), *pieces], 1)
        self._samples += audio.shape[1]
        return torch.from_numpy(audio)


def checked_audio(audio: Tensor | ArrayLike) -> np.ndarray:
    """`audio` as float32 [channels, samples], if it is audio that can be coded."""
    if isinstance(audio, Tensor):
        audio = (audio.float() if audio.is_floating_point() else audio).numpy(force=True)
    samples = np.asarray(audio)
    if samples.dtype.kind != "f":
        raise ValueError(f"audio must be floating point, with full scale at 1, not {samples.dtype}")
    if samples.ndim not in (1, 2):
        raise ValueError(f"audio must be [samples] or [channels, samples], not {list(samples.shape)}")
    peak = np.maximum(samples.max(initial=0), -samples.min(initial=0))
    if not np.isfinite(peak):
        raise ValueError("the audio holds NaN or infinite samples")
    if peak > MAX_PEAK:
        raise ValueError(
            f"the audio peaks at {peak:g}, but full scale is 1; scale it to at most {MAX_PEAK:g}"
        )
    return np.atleast_2d(samples.astype(np.float32, copy=False))


class _Resampler:
    """soxr, for [channels, samples]."""

    def __init__(self, source_rate: int, target_rate: int, channels: int) -> None:
        self._channels = channels
        self._stream = (
            soxr.ResampleStream(source_rate, target_rate, channels) if source_rate != target_rate else None
        )
        self._ended = False

    def push(self, audio: np.ndarray, last: bool = False) -> np.ndarray:
        if self._ended:
            raise ValueError("this stream has been flushed; start a new one")
        self._ended = last
        return self._stream.resample_chunk(np.ascontiguousarray(audio.T), last).T if self._stream else audio

    def flush(self) -> np.ndarray:
        return self.push(np.zeros((self._channels, 0), np.float32), last=True)


def _rendered(audio: Tensor, source: Layout, target: Layout) -> Tensor:
    return audio if source == target else audio.new_tensor(mix_matrix(source, target)) @ audio
