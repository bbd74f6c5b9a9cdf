"""The length that FFmpeg finds stated in a file, against the one that it decodes."""

from collections.abc import Iterator

import av
import numpy as np
from av.container import InputContainer

from vcnac.audio.extent import Findings

_EXACT_FORMATS = ("aiff", "au", "flac", "nistsphere", "tta", "wv")
_SLACK_SECONDS = 0.25  # Lossy formats count their encoder's start-up and padding.
_UNKNOWN_AVI_FRAMES = 2**30


class StatedLength:
    def __init__(self, container: InputContainer, stream: av.AudioStream, findings: Findings) -> None:
        kind, codec = container.format.name.partition(",")[0], stream.codec_context.name
        self._kind, self._codec, self._stream, self._places = kind, codec, stream, set[int]()
        self._findings, self._end, self._times = findings, 0.0, dict[int, int]()
        self._container, self._last_packet = container, av.Packet()
        # An AVI's count is surest for its first stream, the picture.
        clock = container.streams[0] if kind == "avi" else stream
        ticks = 0  # Elsewhere FFmpeg's duration is a guess from the bitrate.
        if kind == "caf" or (kind == "avi" and clock.frames != _UNKNOWN_AVI_FRAMES):
            ticks = clock.frames
        # An MP3 with a start delay has a header stating its length.
        elif kind in (*_EXACT_FORMATS, "mov", "ogg") or (kind == "mp3" and stream.start_time):
            # FFmpeg gives Ogg Opus the time of its end for a duration, and a recorded broadcast starts late.
            ticks = (stream.duration or 0) - (stream.start_time or 0) * ((kind, codec) == ("ogg", "opus"))
        seconds = ticks * float(clock.time_base or 0)
        # An FLV that was written to a pipe has no size, and may state any duration.
        if kind == "asf" or (kind == "flv" and container.metadata.get("filesize", "0") != "0"):
            seconds = (container.duration or 0) / av.time_base
        self._stated = round(seconds * stream.codec_context.sample_rate)

    def follow(self, packets: Iterator[av.Packet]) -> Iterator[av.Packet]:
        """The track's packets, out of those of all streams."""
        for packet in packets:
            if packet.size and packet.pos is not None:
                self._findings.packets_end = max(self._findings.packets_end, packet.pos + packet.size)
            if packet.dts is not None and (packet.stream is self._stream or self._kind != "mov"):
                # A picture that states no duration stays as long as the one before it.
                step = packet.duration or packet.dts - self._times.get(packet.stream_index, packet.dts)
                self._times[packet.stream_index] = packet.dts
                self._end = max(
                    self._end, float((max(packet.dts, packet.pts or 0) + step) * (packet.time_base or 0))
                )
            if packet.stream is self._stream:
                self._last_packet = packet if packet.size else self._last_packet
                if packet.size and len(self._places) < 2:
                    self._places.add(packet.pos or 0)
                # FFmpeg mistimes Vorbis of one page and trims too much. A bare packet is not trimmed.
                yield av.Packet(bytes(packet)) if packet.size and self._trims_vorbis else packet

    def without_padding(self, pieces: Iterator[np.ndarray]) -> Iterator[np.ndarray]:
        """FFmpeg delivers all of AAC's last frame. If more frames follow, the stated length was wrong."""
        position = 0
        held: list[np.ndarray] = []
        for piece in pieces:
            yield from held
            wanted = self._stated - position if self._codec == "aac" or self._trims_vorbis else 0
            position += piece.shape[1]
            piece, *held = np.split(piece, [wanted] if 0 < wanted < piece.shape[1] else [], axis=1)
            yield piece

    def check(self, samples: int) -> None:
        rate = self._stream.codec_context.sample_rate
        is_exact = self._kind in (*_EXACT_FORMATS, "mp3") or (
            self._kind == "caf" and self._codec.startswith("pcm")
        )
        if self._kind in ("asf", "avi", "flv", "mov"):  # Their lengths count unfilled gaps, or other streams.
            start = float((self._stream.start_time or 0) * (self._stream.time_base or 0)) * (
                self._kind == "mov"
            )
            samples = max(samples, round((self._end - start) * rate))
        missing = self._stated - samples
        amount = f"it holds {samples / rate:.2f} s of the {self._stated / rate:.2f} s that it states"
        if missing <= (0 if is_exact else _SLACK_SECONDS * rate) or (self._kind == "mp3" and self._is_guess):
            return
        # A header may count itself, and an editor that drops whole frames may leave it as it was.
        if self._kind == "mp3" and (missing <= _SLACK_SECONDS * rate or self._ends_in_a_whole_frame):
            self._findings.warnings.append(f"it was edited or cut off: {amount}")
        else:
            self._findings.note_damage(f"the file is cut off or damaged: {amount}")

    @property
    def _ends_in_a_whole_frame(self) -> bool:
        """Until it is flushed, FFmpeg's parser gives only whole ones."""
        return bool(av.CodecContext.create(self._codec, "r").parse(bytes(self._last_packet)))

    @property
    def _is_guess(self) -> bool:
        """FFmpeg distrusts an MP3's header if much follows the audio, and takes every byte for sound."""
        size = (self._container.size or 0) - min(self._places, default=0)
        decoder = self._stream.codec_context
        return abs(8 * size * decoder.sample_rate / (decoder.bit_rate or 1) - self._stated) <= 1

    @property
    def _trims_vorbis(self) -> bool:
        return self._codec == "vorbis" and self._stated > 0 and len(self._places) == 1
