"""The length that FFmpeg finds stated in a file, against the one that it decodes."""

from collections.abc import Iterator

import av
import numpy as np
from av.container import InputContainer

from vcnac.audio.extent import Findings

_EXACT_FORMATS = ("aiff", "au", "flac", "nistsphere", "tta", "wv")
_FILM_FORMATS = ("asf", "avi", "flv", "mov")  # Their lengths count unfilled gaps, or other streams.
_SLACK_SECONDS = 0.25  # Lossy formats count their encoder's start-up and padding.
_UNKNOWN_AVI_FRAMES = 2**30


def _stated_seconds(kind: str, container: InputContainer, stream: av.AudioStream) -> float:
    """0 where FFmpeg's duration is only a guess from the bitrate."""
    # An FLV that was written to a pipe has no size, and may state any duration.
    if kind == "asf" or (kind == "flv" and container.metadata.get("filesize", "0") != "0"):
        return (container.duration or 0) / av.time_base
    if kind in ("avi", "caf"):
        first = container.streams[0]  # An AVI's count is surest for its picture.
        return first.frames * float(first.time_base or 0) * (first.frames != _UNKNOWN_AVI_FRAMES)
    # An MP3 with a start delay has a header stating its length.
    if kind not in (*_EXACT_FORMATS, "mov", "ogg") and not (kind == "mp3" and stream.start_time):
        return 0
    # FFmpeg gives Ogg Opus the time of its end for a duration, and a recorded broadcast starts late.
    is_end = (kind, stream.codec_context.name) == ("ogg", "opus")
    return ((stream.duration or 0) - (stream.start_time or 0) * is_end) * float(stream.time_base or 0)


class StatedLength:
    def __init__(self, container: InputContainer, stream: av.AudioStream, findings: Findings) -> None:
        self._kind, self._decoder = container.format.name.partition(",")[0], stream.codec_context
        self._container, self._stream, self._findings = container, stream, findings
        self._codec, self._rate = self._decoder.name, self._decoder.sample_rate
        self._stated = round(_stated_seconds(self._kind, container, stream) * self._rate)
        self._end, self._times, self._places, self._last = 0.0, dict[int, int](), set[int](), av.Packet()

    def follow(self, packets: Iterator[av.Packet]) -> Iterator[av.Packet]:
        """The track's packets, out of those of all streams."""
        for packet in packets:
            is_own = packet.stream is self._stream
            if packet.size and packet.pos is not None:
                self._findings.packets_end = max(self._findings.packets_end, packet.pos + packet.size)
            if self._kind in _FILM_FORMATS and packet.dts is not None and (is_own or self._kind != "mov"):
                # A picture that states no duration stays as long as the one before it.
                step = packet.duration or packet.dts - self._times.get(packet.stream_index, packet.dts)
                self._times[packet.stream_index] = packet.dts
                origin = self._stream.start_time or 0 if self._kind == "mov" else 0
                ticks = max(packet.dts, packet.pts or 0) + step - origin
                self._end = max(self._end, ticks * float(packet.time_base or 0))
            if is_own and packet.size:
                self._last = packet
                if len(self._places) < 2:
                    self._places.add(packet.pos or 0)
                # FFmpeg mistimes Vorbis of one page and trims too much. A bare packet is not trimmed.
                yield av.Packet(bytes(packet)) if self._trims_vorbis else packet
            elif is_own and packet.pts is None:  # The untimed empty one flushes the decoder.
                yield packet

    def without_padding(self, pieces: Iterator[np.ndarray]) -> Iterator[np.ndarray]:
        """Vorbis of one page comes untrimmed. If more frames follow, the stated length was wrong."""
        position, held = 0, list[np.ndarray]()
        for piece in pieces:
            yield from held
            wanted = self._stated - position if self._trims_vorbis else 0
            position += piece.shape[1]
            piece, *held = np.split(piece, [wanted], axis=1) if 0 < wanted < piece.shape[1] else [piece]
            yield piece

    def check(self, samples: int) -> None:
        rate, is_mp3 = self._rate, self._kind == "mp3"
        is_exact = self._kind in (*_EXACT_FORMATS, "mp3") or (self._kind, self._codec[:3]) == ("caf", "pcm")
        samples = max(samples, round(self._end * rate))
        missing = self._stated - samples
        if missing <= (0 if is_exact else _SLACK_SECONDS * rate) or (is_mp3 and self._is_guess):
            return
        amount = f"it holds {samples / rate:.2f} s of the {self._stated / rate:.2f} s that it states"
        # A header may count itself, and an editor that drops whole frames may leave it as it was.
        if is_mp3 and (missing <= _SLACK_SECONDS * rate or self._ends_in_a_whole_frame):
            self._findings.warnings.append(f"it was edited or cut off: {amount}")
        else:
            self._findings.note_damage(f"the file is cut off or damaged: {amount}")

    @property
    def _ends_in_a_whole_frame(self) -> bool:
        """Until it is flushed, FFmpeg's parser gives only whole ones."""
        return bool(av.CodecContext.create(self._codec, "r").parse(bytes(self._last)))

    @property
    def _is_guess(self) -> bool:
        """FFmpeg distrusts an MP3's header if much follows the audio, and takes every byte for sound."""
        size = (self._container.size or 0) - min(self._places, default=0)
        return abs(8 * size * self._rate / (self._decoder.bit_rate or 1) - self._stated) <= 1

    @property
    def _trims_vorbis(self) -> bool:
        return self._codec == "vorbis" and self._stated > 0 and len(self._places) == 1
