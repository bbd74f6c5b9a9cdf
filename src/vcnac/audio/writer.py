"""Writes an audio file block by block, to a file or a pipe."""

from collections.abc import Mapping
from contextlib import suppress
from typing import BinaryIO, Self, cast

import av
import numpy as np

from vcnac.audio.formats import FileFormat
from vcnac.audio.proxies import Outlet
from vcnac.layouts import Kind, Layout
from vcnac.layouts.labels import as_b_format, label_tags

_SAMPLE_FORMATS = {"float": "flt", "16": "s16", "24": "s32", "32": "s32"}
_MUXER_OPTIONS = {"wav": {"rf64": "auto"}, "mp3": {"id3v2_version": "0"}, "m4a": {"brand": "M4A "}}


class AudioWriter:
    """Leaving the `with` block completes the file's header. WAV becomes RF64 when it passes 4 GiB."""

    def __init__(
        self,
        file: BinaryIO,
        sample_rate: int,
        layout: Layout,
        file_format: FileFormat,
        tags: Mapping[str, str] | None = None,
        labelled: bool = True,
    ) -> None:
        """A file that is not `labelled` names no speakers, for channels that are not in WAV order."""
        if not labelled and file_format.name != "wav":
            raise ValueError(f"{file_format.name} has a fixed channel order; write WAV for another")
        if (nearest := file_format.rate_for(sample_rate)) != sample_rate:
            raise ValueError(f"{file_format.name} is not written at {sample_rate} Hz; {nearest} would do")
        self._av_layout = file_format.label_for(layout) if labelled else f"{layout.channels} channels"
        self.clipped_samples = self._samples = 0
        is_amb = (layout.kind, file_format.name) == (Kind.B_FORMAT, "wav")
        self._file = Outlet(file, as_b_format if is_amb else None)
        self._layout, self._format = layout, file_format
        if file_format.name == "m4a" and not self._file.seekable():
            raise ValueError("m4a cannot go to a pipe; name a file")
        # "bitexact" keeps FFmpeg's version out of the tags.
        options = {"fflags": "+bitexact+flush_packets"} | _MUXER_OPTIONS.get(file_format.name, {})
        muxer = "mp4" if file_format.name == "m4a" else file_format.name
        self._container = av.open(self._file, "w", format=muxer, container_options=options)
        self._container.metadata.update({**(tags or {}), **label_tags(layout, file_format.name)})
        # The encoders of MP3 and AAC take each channel in a plane of its own.
        samples = _SAMPLE_FORMATS[file_format.depth] + "p" * (file_format.name in ("mp3", "m4a"))
        bitrate = file_format.channel_bitrate * layout.channels
        stream = self._container.add_stream(
            file_format.encoder, rate=sample_rate, layout=self._av_layout, format=samples, bit_rate=bitrate
        )
        self._stream = cast(av.AudioStream, stream)
        self._start()

    def _start(self) -> None:
        self._container.start_encoding()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *details: object) -> None:
        if failure:
            with suppress(OSError, av.FFmpegError):  # It would hide the failure that came first.
                self._container.close()
        else:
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
