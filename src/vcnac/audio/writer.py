"""Writes an audio file block by block, to a file or a pipe."""

import io
from contextlib import suppress
from typing import BinaryIO, Self, cast

import av
import numpy as np

from vcnac.audio.formats import CHANNEL_BITRATES, FileFormat
from vcnac.layouts import Kind, Layout
from vcnac.layouts.labels import as_b_format, ffmpeg_layout, label_tags
from vcnac.storage.paths import can_seek

_SAMPLE_FORMATS = {"float": "flt", "16": "s16", "24": "s32", "32": "s32"}
_MUXER_OPTIONS = {"wav": {"rf64": "auto"}, "mp3": {"id3v2_version": "0"}, "m4a": {"brand": "M4A "}}


class _Outlet:
    """Holds FFmpeg's writes until `flush`. After an error FFmpeg would go on, and PyAV print tracebacks."""

    def __init__(self, file: BinaryIO, is_amb: bool) -> None:
        self._file, self._needs_guid, self._waiting = file, is_amb, list[tuple[int, bytes]]()
        self._origin, self._position = file.tell() if can_seek(file) else None, 0

    def write(self, data: bytes) -> None:
        self._waiting.append((self._position, as_b_format(data) if self._needs_guid else data))
        self._position, self._needs_guid = self._position + len(data), False  # A header comes in one piece.

    def seek(self, position: int, whence: int) -> int:
        if whence != io.SEEK_SET:  # FFmpeg is asking for the size, and can do without.
            return -1
        self._position = position
        return position

    def tell(self) -> int:
        return self._position

    def seekable(self) -> bool:
        return self._origin is not None

    def flush(self) -> None:
        for position, data in [*self._waiting, (self._position, b"")]:
            if self._origin is not None:  # FFmpeg counts from where the file stood.
                self._file.seek(self._origin + position)
            self._file.write(data)
        self._waiting.clear()
        self._file.flush()


class AudioWriter:
    """Leaving the `with` block completes the file's header. WAV becomes RF64 when it passes 4 GiB."""

    def __init__(
        self, file: BinaryIO, sample_rate: int, layout: Layout, file_format: FileFormat, labelled: bool = True
    ) -> None:
        """A file that is not `labelled` names no speakers, for channels that are not in WAV order."""
        name = file_format.name
        if not labelled and name != "wav":
            raise ValueError(f"{name} has a fixed channel order; write WAV for another")
        if (nearest := file_format.rate_for(sample_rate)) != sample_rate:
            raise ValueError(f"{name} is not written at {sample_rate} Hz; {nearest} would do")
        self._av_layout = ffmpeg_layout(layout, name) if labelled else f"{layout.channels} channels"
        self.clipped_samples = self._samples = 0
        self._file = _Outlet(file, is_amb=(layout.kind, name) == (Kind.B_FORMAT, "wav"))
        self._layout, self._format = layout, file_format
        if name == "m4a" and not self._file.seekable():
            raise ValueError("m4a cannot go to a pipe; name a file")
        # "bitexact" keeps FFmpeg's version out of the tags.
        options = {"fflags": "+bitexact+flush_packets"} | _MUXER_OPTIONS.get(name, {})
        self._container = av.open(
            self._file, "w", "mp4" if name == "m4a" else name, container_options=options
        )
        self._container.metadata.update(label_tags(layout, name))
        # The encoders of MP3 and AAC take each channel in a plane of its own.
        samples = _SAMPLE_FORMATS[file_format.depth] + "p" * (name in ("mp3", "m4a"))
        bitrate = CHANNEL_BITRATES.get(file_format.encoder, 0) * layout.channels
        stream = self._container.add_stream(
            file_format.encoder, rate=sample_rate, layout=self._av_layout, format=samples, bit_rate=bitrate
        )
        self._stream = cast(av.AudioStream, stream)
        if name == "mp3":  # At a constant rate, LAME 4 holds back more than FFmpeg can take at the end.
            self._stream.codec_context.options = {"abr": "1"}
        elif file_format.encoder == "libopus" and layout.channels > 2:  # FFmpeg's own muddles 5.0 and 6.1.
            self._stream.codec_context.options = {"mapping_family": "1"}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *details: object) -> None:
        if failure:
            with suppress(av.FFmpegError):  # It would hide the failure that came first.
                self._container.close()
        else:
            self._container.start_encoding()  # Even with no audio, a file has its header.
            self._container.mux(self._stream.encode(None))
            self._container.close()
            self._file.flush()

    def write(self, audio: np.ndarray) -> None:
        """Append float audio [channels, samples]."""
        if audio.ndim != 2 or len(audio) != self._layout.channels:
            raise ValueError(f"{self._layout.name} audio must be [{self._layout.channels}, samples]")
        if audio.size:
            interleaved = self._quantised(np.asarray(audio).T.reshape(1, -1))
            frame = av.AudioFrame.from_ndarray(
                interleaved, _SAMPLE_FORMATS[self._format.depth], self._av_layout
            )
            frame.sample_rate, frame.pts = self._stream.codec_context.sample_rate, self._samples
            self._samples += audio.shape[1]
            self._container.mux(self._stream.encode(frame))
            self._file.flush()

    def _quantised(self, audio: np.ndarray) -> np.ndarray:
        if self._format.clips:
            self.clipped_samples += int(np.count_nonzero(np.abs(audio) > 1))
        if self._format.depth == "float":
            return np.ascontiguousarray(audio.clip(-1, 1) if self._format.clips else audio, np.float32)
        bits = int(self._format.depth)
        full_scale = 2 ** (bits - 1)
        steps = np.rint(audio.astype(np.float64) * full_scale).clip(-full_scale, full_scale - 1)
        return steps.astype(np.int16) if bits == 16 else steps.astype(np.int32) << (32 - bits)
