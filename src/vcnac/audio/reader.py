"""Reads any audio that FFmpeg decodes, block by block, with each speaker in its place."""

from collections.abc import Generator, Iterator
from contextlib import AbstractContextManager, ExitStack, closing
from dataclasses import dataclass
from io import BufferedReader
from itertools import chain, islice
from pathlib import Path

import av
import numpy as np
from av.container import InputContainer
from av.stream import Disposition

from vcnac.audio.demuxing import open_parts
from vcnac.audio.extent import Findings
from vcnac.audio.gaps import GapFiller
from vcnac.audio.length import StatedLength
from vcnac.dsp.samples import check_finite, mixed, peak_of, regroup
from vcnac.layouts import Layout
from vcnac.layouts.labels import stored_layout
from vcnac.layouts.mixing import speaker_map
from vcnac.layouts.names import check_layout_name
from vcnac.storage.paths import can_seek


@dataclass(frozen=True)
class ReadOptions:
    track: int | None = None  # Counts the file's audio tracks, from 1. None takes its default one.
    layout: Layout | str | None = None  # What the channels are, whatever the file says.
    film_order: bool = False  # The channels are stored as L C R Ls Rs LFE.
    downmix: Layout | None = None
    recover: bool = False  # Skip damage, listing it in `warnings`, instead of raising.

    def __post_init__(self) -> None:
        if self.layout and not isinstance(self.layout, Layout):
            check_layout_name(self.layout)


class AudioReader(AbstractContextManager["AudioReader"]):
    """One audio track of a file or pipe. Whatever is wrong with its content raises ValueError."""

    def __init__(self, source: Path | BufferedReader, options: ReadOptions | None = None) -> None:
        options = options or ReadOptions()
        self._findings, self._track = Findings(options.recover), options.track
        self.warnings = self._findings.warnings
        self.source, self._samples, self.peak = source, 0, 0.0  # The peak is of the blocks so far.
        self._peeked: Iterator[av.Packet] = iter(())
        self.is_pipe = not (source.is_file() if isinstance(source, Path) else can_seek(source))
        with ExitStack() as resources:
            self._parts = resources.enter_context(closing(open_parts(source, self._findings)))
            try:
                self._begin(next(self._parts))
            except av.FFmpegError as error:
                raise ValueError(
                    f"not an audio file, or one that is damaged or cut off ({error.strerror})"
                ) from error
            decoder = self.stream.codec_context
            self._channels = decoder.channels
            self.sample_rate: int = decoder.sample_rate
            speakers = tuple(each.name for each in decoder.layout.channels)
            labels = self.container.format.name, self.container.metadata, self._findings.wav_header
            found = stored_layout(decoder.layout.name, speakers, *labels)
            self.layout, self._gains = speaker_map(found, options.layout, options.film_order, options.downmix)
            self._gaps = GapFiller(self.container, self.stream, self._findings)
            # An estimate, good enough for a progress bar.
            self.seconds = self.container.duration / av.time_base if self.container.duration else None
            self._resources = resources.pop_all()

    def __exit__(self, *exception: object) -> None:
        self._resources.close()

    def peek(self, count: int) -> list[av.Packet]:
        """The first packets of any stream. Call it once, before `blocks`."""
        packets = list(islice(self.container.demux(), count))
        self._peeked = iter(packets)
        return packets

    def blocks(self, seconds: float = 10) -> Generator[np.ndarray, None, None]:
        """The whole track as float32 [channels, samples], `seconds` at a time; the last may be shorter."""
        try:
            for block in regroup(self._checked_pieces(), round(seconds * self.sample_rate)):
                block = mixed(self._gains, block)
                self.peak = max(self.peak, check_finite(peak_of(block)))
                yield block
        finally:  # Also for a caller that wants only the start.
            if filled := self._gaps.seconds:
                self.warnings.append(f"{filled:.2f} s of gaps in the audio were filled with silence")

    def _begin(self, part: InputContainer) -> None:
        tracks = part.streams.audio
        flagged = (n for n, track in enumerate(tracks, 1) if track.disposition & Disposition.default)
        number = next(flagged, 1) if self._track is None else self._track
        if not 1 <= number <= len(tracks):
            raise ValueError(f"there is no audio track {number}: the file has {len(tracks) or 'none'}")
        if self._track is None and len(tracks) > 1:
            self.warnings.append(
                f"audio track {number} of {len(tracks)} was taken; the track option picks another"
            )
        self.container, self.stream = part, tracks[number - 1]
        if (decoder := self.stream.codec_context) is None:
            raise ValueError("FFmpeg has no decoder for this codec or bit depth")
        if not (decoder.sample_rate and decoder.channels):
            raise ValueError("not an audio file, or one that is damaged or cut off (it has no sample rate)")
        self._length, self._spare_bytes = StatedLength(part, self.stream, self._findings), 0

    def _checked_pieces(self) -> Iterator[np.ndarray]:
        while True:
            start = self._samples
            for piece in self._length.without_padding(self._decoded_pieces()):
                self._samples += piece.shape[1]
                yield piece
            if self._samples:
                self._length.check(self._samples - start)
            try:
                self._begin(next(self._parts))
            except StopIteration:
                break
            except av.FFmpegError:
                self._findings.note_damage(self._fault)
                break
        if not self._samples:
            raise ValueError("the file holds no samples")

    def _decoded_pieces(self) -> Iterator[np.ndarray]:
        fault = None
        # Its threads would last until it is collected, and hang a forked process that collects it.
        to_float = av.AudioResampler("flt", threads=1)
        self.stream.codec_context.options = {"err_detect": "crccheck+explode"}
        for packet in self._packets():
            try:
                pieces = self._decode(packet, to_float)
            except av.FFmpegError:
                fault = self._fault
                continue
            for piece in pieces:
                if fault:
                    self._findings.note_damage(fault)
                fault = None
                yield piece
        if fault and self.container.format.name != "mp3":  # Taggers append all sorts of things to MP3.
            self._findings.note_damage(fault)

    def _packets(self) -> Iterator[av.Packet]:
        # Ogg allows empty packets. FFmpeg raises an error at one, but can go on after it.
        may_resume = False
        while True:
            try:
                for packet in self._length.follow(chain(self._peeked, self.container.demux())):
                    may_resume = self.container.format.name == "ogg"
                    yield packet
                return
            except av.FFmpegError as error:
                if self.is_pipe and not self._samples and "mp4" in self.container.format.name:
                    raise ValueError(
                        "it is damaged, or an MP4 that cannot come through a pipe; name the file"
                    ) from error
                if isinstance(error, av.InvalidDataError) and self.container.format.name == "wv":
                    return  # It trips over a pipe's closing tag. Anything worse shows among the leftovers.
                if not may_resume:
                    return self._findings.note_damage(f"{self._fault} ({error.strerror})")
                may_resume = False

    def _decode(self, packet: av.Packet, to_float: av.AudioResampler) -> list[np.ndarray]:
        decoder = self.stream.codec_context
        if decoder.name == "pcm_f24le":
            return [_padded_24_bit(bytes(packet), self._channels)]
        pieces = []
        for frame in self.stream.decode(packet):
            if (frame.sample_rate, frame.layout.nb_channels) != (self.sample_rate, self._channels):
                raise ValueError(
                    f"the audio changes at {self._samples / self.sample_rate:.2f} s to {frame.layout.name}"
                    f" at {frame.sample_rate} Hz; split it there, or convert it to one layout and sample rate"
                )
            if self._spare_bytes:  # FFmpeg dropped them, and this packet starts in the middle of a frame.
                raise ValueError("the header is inconsistent: its frame size does not suit its samples")
            if decoder.name.startswith("pcm") and self.container.format.name in ("wav", "w64"):
                self._spare_bytes = packet.size % frame.samples
            pieces += self._gaps.before(frame.pts, frame.samples)
            for part in to_float.resample(frame):
                plane = memoryview(part.planes[0])  # `to_ndarray` would copy.
                pieces.append(np.ndarray((part.samples, self._channels), np.float32, plane).T)
        return pieces

    @property
    def _fault(self) -> str:
        return f"the audio is damaged or cut off at {self._samples / self.sample_rate:.2f} s"


def _padded_24_bit(packet: bytes, channels: int) -> np.ndarray:
    """24-bit WAV with four bytes a sample, which FFmpeg mistakes for an obsolete float format."""
    words = np.frombuffer(packet, "<i4", len(packet) // (4 * channels) * channels)
    # The standard leaves the low byte empty. ALSA and some libraries leave the high one.
    words = words << 8 if (words & 0xFF).any() else words
    return (words / 2**31).astype(np.float32).reshape(-1, channels).T
