"""Reads any audio that FFmpeg decodes, block by block, with each speaker in its place."""

from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass
from io import BufferedReader
from pathlib import Path
from typing import Self

import av
import numpy as np
from av.container import InputContainer

from vcnac.audio.demuxing import open_parts
from vcnac.audio.gaps import ALLOWANCE_SECONDS, GapFinder, silence
from vcnac.audio.integrity import fault_in
from vcnac.audio.tags import read_tags
from vcnac.dsp.blocks import regroup
from vcnac.layouts import SUPPORTED, Layout, layout_of, layout_with, mix_matrix
from vcnac.storage.folders import find_files
from vcnac.storage.pipes import can_seek

_SOUND = "aac ac3 aif aifc aiff amr ape au bwf caf dts eac3 flac m4a m4b mka mp2 mp3 oga ogg opus"
_SOUND += " rf64 tta w64 wav wma wv"
_FILM = "3gp avi flv m2ts m4v mkv mov mp4 mpeg mpg mts mxf ogv ts vob webm wmv"
AUDIO_SUFFIXES = frozenset(f".{name}" for name in f"{_SOUND} {_FILM}".split())

# Lossy formats count their encoder's start-up and padding in the length that they state.
_LOSSY_SLACK_SECONDS = 0.25


@dataclass(frozen=True)
class ReadOptions:
    track: int = 1  # Counts the file's audio tracks, from 1.
    layout: Layout | None = None  # What the channels are, whatever the file says.
    film_order: bool = False  # The channels are stored as L C R Ls Rs LFE.
    downmix: Layout | None = None
    recover: bool = False  # Skip damage, listing it in `warnings`, instead of raising.


class AudioReader:
    """One audio track of a file or pipe. Whatever is wrong with its content raises ValueError."""

    def __init__(self, source: Path | BufferedReader, options: ReadOptions | None = None) -> None:
        options = options or ReadOptions()
        self.warnings: list[str] = []
        self._recover, self._track = options.recover, options.track
        self._samples = self._gap_samples = 0
        self._is_pipe = not (source.is_file() if isinstance(source, Path) else can_seek(source))
        if isinstance(source, Path) and not self._is_pipe and (fault := fault_in(source)):
            self._damaged(fault)
        with ExitStack() as resources:
            self._parts = resources.enter_context(closing(open_parts(source)))
            try:
                self._begin(next(self._parts))
            except av.FFmpegError as error:
                raise ValueError(
                    f"not an audio file, or one that is damaged or cut off ({error.strerror})"
                ) from error
            self._channels = self._stream.codec_context.channels
            self.sample_rate: int = self._stream.codec_context.sample_rate
            self.layout, self._matrix = _speaker_map(self._stream.codec_context.layout, options)
            self.tags = read_tags(self._container, self._stream)
            # An estimate, good enough for a progress bar.
            self.seconds = self._container.duration / av.time_base if self._container.duration else None
            self._resources = resources.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._resources.close()

    def blocks(self, seconds: float = 10) -> Iterator[np.ndarray]:
        """The whole track as float32 [channels, samples], `seconds` at a time; the last may be shorter."""
        for block in regroup(self._checked_pieces(), round(seconds * self.sample_rate)):
            if not np.isfinite(block).all():
                raise ValueError("the audio has NaN or infinite samples")
            yield self._matrix @ block

    def _begin(self, part: InputContainer) -> None:
        self._container, self._stream = part, _audio_track(part, self._track)
        self._gaps = GapFinder(part, self._stream)
        self._end_time = 0

    def _checked_pieces(self) -> Iterator[np.ndarray]:
        yield from self._part_pieces()
        try:
            for part in self._parts:
                self._begin(part)
                yield from self._part_pieces()
        except av.FFmpegError:
            self._damaged(f"the audio is damaged or cut off at {self._time}")
        if not self._samples:
            raise ValueError("the file holds no samples")
        if self._gap_samples:
            seconds = self._gap_samples / self.sample_rate
            self.warnings.append(f"{seconds:.2f} s of gaps in the audio were filled with silence")

    def _part_pieces(self) -> Iterator[np.ndarray]:
        start, pieces = self._samples, self._decoded_pieces()
        stated = self._stated_samples()
        if stated and self._stream.codec_context.name == "aac":
            pieces = _without_padding(pieces, stated)
        for piece in pieces:
            self._samples += piece.shape[1]
            yield piece
        if stated and self._samples:
            yield self._shortfall(self._samples - start, stated)

    def _decoded_pieces(self) -> Iterator[np.ndarray]:
        fault = None
        to_float = av.AudioResampler("flt")
        self._stream.codec_context.options = {"err_detect": "crccheck+explode"}
        for packet in self._packets():
            try:
                pieces = self._decode(packet, to_float)
            except av.FFmpegError:
                fault = f"the audio is damaged or cut off at {self._time}"
                continue
            for piece in pieces:
                if fault:
                    self._damaged(fault)
                fault = None
                yield piece
        if fault and self._container.format.name != "mp3":  # Taggers append all sorts of things to MP3.
            self._damaged(fault)

    def _packets(self) -> Iterator[av.Packet]:
        try:
            for packet in self._container.demux(self._stream):
                if packet.pts is not None:
                    self._end_time = packet.pts + (packet.duration or 0)
                # Ogg allows empty packets, but a decoder takes only the untimed one that flushes it.
                if packet.size or packet.pts is None:
                    yield packet
        except av.FFmpegError as error:
            if self._is_pipe and not self._samples:
                raise ValueError(
                    "it is damaged, or in a format such as MP4 that cannot come through a pipe; name the file"
                ) from error
            self._damaged(f"the file is damaged at {self._time} ({error.strerror})")

    def _decode(self, packet: av.Packet, to_float: av.AudioResampler) -> list[np.ndarray]:
        if self._stream.codec_context.name == "pcm_f24le":
            return [_padded_24_bit(bytes(packet), self._channels)]
        pieces = []
        for frame in self._stream.decode(packet):
            if (frame.sample_rate, frame.layout.nb_channels) != (self.sample_rate, self._channels):
                raise ValueError(
                    f"the audio changes at {self._time} to {frame.layout.name} at {frame.sample_rate} Hz;"
                    " split it there, or convert it to one layout and sample rate"
                )
            if gap := self._gaps.samples_before(frame):
                pieces += self._filling(gap)
            pieces += [part.to_ndarray().reshape(-1, self._channels).T for part in to_float.resample(frame)]
        return pieces

    def _filling(self, gap: int) -> list[np.ndarray]:
        audio = self._samples - self._gap_samples
        if self._gap_samples + gap > audio + ALLOWANCE_SECONDS * self.sample_rate:
            self._damaged(f"a gap of {gap / self.sample_rate:.0f} s at {self._time} is too much to fill")
            return []
        self._gap_samples += gap
        return silence(self._channels, gap, self.sample_rate)

    def _stated_samples(self) -> int | None:
        stream, kind, codec = self._stream, self._container.format.name, self._stream.codec_context.name
        # Elsewhere the length is a guess from the bitrate. An MP3 with a start delay has a header stating it.
        is_stated = kind in ("aiff", "flac", "ogg") or "mp4" in kind or (kind == "mp3" and stream.start_time)
        if not (is_stated and stream.duration and stream.time_base):
            return None
        # FFmpeg gives Ogg Opus the time of its end for a duration, and a recorded broadcast starts late.
        ticks = stream.duration - ((stream.start_time or 0) if (kind, codec) == ("ogg", "opus") else 0)
        return round(ticks * stream.time_base * self.sample_rate)

    def _shortfall(self, samples: int, stated: int) -> np.ndarray:
        """Check the length against the one that the file states, and return any silence that is owed."""
        kind, codec = self._container.format.name, self._stream.codec_context.name
        slack = 0 if kind in ("aiff", "flac") else _LOSSY_SLACK_SECONDS * self.sample_rate
        if "mp4" in kind and self._stream.time_base:  # Its length counts the gaps that stay unfilled too.
            ticks = self._end_time - (self._stream.start_time or 0)
            samples = max(samples, round(ticks * self._stream.time_base * self.sample_rate))
        if stated - samples > slack:
            self._damaged(
                f"the file is cut off or damaged: it holds {samples / self.sample_rate:.2f} s"
                f" of the {stated / self.sample_rate:.2f} s that it states"
            )
        # Vorbis primes with a packet before time 0. If it all fits in one Ogg page, FFmpeg puts that packet
        # at 0 instead, and so trims a few milliseconds too many from the end.
        overtrimmed = codec == "vorbis" and 0 < stated - samples <= slack
        return np.zeros((self._channels, stated - samples if overtrimmed else 0), np.float32)

    @property
    def _time(self) -> str:
        return f"{self._samples / self.sample_rate:.2f} s"

    def _damaged(self, problem: str) -> None:
        if not self._recover:
            raise ValueError(f"{problem}; --recover encodes what can be read")
        self.warnings.append(problem)


def find_audio(folder: str | Path) -> list[Path]:
    """Every audio file and film under `folder`, going by extension, sorted."""
    return find_files(Path(folder), AUDIO_SUFFIXES)


def _audio_track(container: InputContainer, track: int) -> av.AudioStream:
    tracks = container.streams.audio
    if not 1 <= track <= len(tracks):
        raise ValueError(f"there is no audio track {track}: the file has {len(tracks) or 'none'}")
    stream = tracks[track - 1]
    if stream.codec_context is None:
        raise ValueError("FFmpeg has no decoder for this codec or bit depth")
    if not (stream.codec_context.sample_rate and stream.codec_context.channels):
        raise ValueError("not an audio file, or one that is damaged or cut off (it has no sample rate)")
    return stream


def _speaker_map(stored: av.AudioLayout, options: ReadOptions) -> tuple[Layout, np.ndarray]:
    """The layout to deliver, and the matrix that takes the stored channels to it."""
    found = Layout(stored.name, tuple(channel.name for channel in stored.channels))
    if options.layout:
        if options.layout.channels != found.channels:
            raise ValueError(
                f"{options.layout.name} has {options.layout.channels} channels and the audio has"
                f" {found.channels}; --layout names the channels, --downmix mixes them"
            )
        found = options.layout
    elif found.channels <= 2 or "NONE" in found.speakers:
        found = layout_of(found.channels)
    layout = layout_with(found.speakers)
    if layout and options.film_order:
        found = Layout("film order", tuple(layout.speakers[i] for i in layout.film_order))
    elif options.film_order:
        raise ValueError(f"there is no film order for {found.name}")
    layout = options.downmix or layout
    if not layout:
        raise ValueError(
            f"layout {found.name} is not supported; --downmix 5.1 mixes it down. The layouts are {SUPPORTED}"
        )
    return layout, mix_matrix(found, layout)


def _without_padding(pieces: Iterator[np.ndarray], stated: int) -> Iterator[np.ndarray]:
    """FFmpeg delivers all of AAC's last frame. If more frames follow, the stated length was wrong."""
    position = 0
    held: list[np.ndarray] = []
    for piece in pieces:
        yield from held
        wanted = stated - position
        position += piece.shape[1]
        piece, *held = np.split(piece, [wanted] if 0 < wanted < piece.shape[1] else [], axis=1)
        yield piece


def _padded_24_bit(packet: bytes, channels: int) -> np.ndarray:
    """24-bit WAV with four bytes a sample, which FFmpeg mistakes for an obsolete float format."""
    words = np.frombuffer(packet, "<i4", len(packet) // (4 * channels) * channels)
    # The standard leaves the low byte empty. ALSA and some libraries leave the high one.
    words = words << 8 if (words & 0xFF).any() else words
    return (words / 2**31).astype(np.float32).reshape(-1, channels).T
