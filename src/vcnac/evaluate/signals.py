"""A piece of audio in memory, and the parts of it that are judged separately."""

import hashlib
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import soxr
from scipy.signal import correlate, correlation_lags

from vcnac.audio import AudioReader, ReadOptions
from vcnac.dsp.rates import SAMPLE_RATE
from vcnac.layouts import STEREO, SURROUND, Kind, Layout, mix_matrix, stem_channel

SILENCE_DB = -70
MAX_DELAY_SECONDS = 0.1
MIN_CORRELATION = 0.5
_GROUPS = {"front": ("L", "R"), "centre": ("C",), "rear": ("Ls", "Rs"), "LFE": ("LFE",)}


@dataclass(frozen=True)
class Signal:
    audio: np.ndarray  # [channels, samples]
    sample_rate: int
    layout: Layout
    warnings: tuple[str, ...] = ()  # What was chosen or mended in reading it.

    @classmethod
    def read(cls, path: Path, seconds: float | None = None, options: ReadOptions | None = None) -> Self:
        """The whole file, or its first `seconds`."""
        with AudioReader(path, options) as reader, closing(reader.blocks(seconds or 10)) as blocks:
            audio = next(blocks) if seconds else np.concatenate(list(blocks), axis=1)
        return cls(audio, reader.sample_rate, reader.layout, tuple(reader.warnings))

    @property
    def seconds(self) -> float:
        return self.audio.shape[1] / self.sample_rate

    def digest(self) -> str:
        description = f"{self.sample_rate} {self.layout.name}".encode()
        return hashlib.sha256(description + self.audio.tobytes()).hexdigest()

    def at(self, sample_rate: int) -> np.ndarray:
        return resampled(self.audio, self.sample_rate, sample_rate)

    def with_audio(self, audio: np.ndarray, sample_rate: int) -> "Signal":
        """`audio` brought to this clip's rate and length."""
        audio = fitted(resampled(audio, sample_rate, self.sample_rate), self.audio.shape[1])
        return Signal(audio, self.sample_rate, self.layout)

    def parts(self) -> dict[str, np.ndarray]:
        """At 48 kHz: "all" channels, and beyond stereo also each speaker group and the "downmix"."""
        audio = self.at(SAMPLE_RATE)
        if self.layout.coded != SURROUND:
            return {"all": audio}
        groups = {name: audio[channels] for name, channels in speaker_groups(self.layout).items()}
        if self.layout.kind != Kind.DISCRETE:
            groups["downmix"] = mix_matrix(self.layout, STEREO) @ audio
        return {"all": audio, **groups}


@dataclass(frozen=True)
class Original:
    name: str  # The path within the input folder.
    signal: Signal
    wav: Path  # Holds exactly `signal`.
    limit: float | None  # The seconds that were read of the file, if not all.


def speaker_groups(layout: Layout) -> dict[str, list[int]]:
    """The channel numbers of each group that the layout has."""
    if layout.kind != Kind.SPEAKERS:
        return {}
    heights = [channel for channel, speaker in enumerate(layout.speakers) if speaker.startswith("T")]
    places = mix_matrix(layout, SURROUND).argmax(axis=0)
    places[heights] = -1
    groups = {
        name: [channel for channel, place in enumerate(places) if place in map(stem_channel, stems)]
        for name, stems in _GROUPS.items()
    } | {"height": heights}
    return {name: channels for name, channels in groups.items() if channels}


def resampled(audio: np.ndarray, source_rate: int, target_rate: int) -> np.ndarray:
    if source_rate == target_rate:
        return audio
    return np.ascontiguousarray(soxr.resample(audio.T, source_rate, target_rate).T)


def fitted(audio: np.ndarray, samples: int) -> np.ndarray:
    """Cut, or padded with silence."""
    return np.pad(audio[:, :samples], ((0, 0), (0, max(0, samples - audio.shape[1]))))


def aligned(copy: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """`copy` at the reference's length, with all channels moved by the one delay at which they match it best.

    Both are at 48 kHz. A copy that resembles the waveform at no delay stays, since its best would be chance.
    """
    lags = correlation_lags(copy.shape[1], reference.shape[1])
    near = np.abs(lags) <= MAX_DELAY_SECONDS * SAMPLE_RATE
    match = np.abs(sum(map(correlate, copy, reference)))[near]
    is_alike = match.max() > MIN_CORRELATION * np.linalg.norm(copy) * np.linalg.norm(reference)
    delay = lags[near][match.argmax()] if is_alike else 0
    moved = copy[:, delay:] if delay >= 0 else np.pad(copy, ((0, 0), (-delay, 0)))
    return fitted(moved, reference.shape[1])


def is_silent(audio: np.ndarray) -> bool:
    return bool(np.square(audio).mean() < 10 ** (SILENCE_DB / 10))
