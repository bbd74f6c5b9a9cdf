"""Writes WAV or FLAC block by block, to a file or a pipe."""

from collections.abc import Mapping
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from typing import BinaryIO, Self, cast

import av
import numpy as np

from vcnac.audio.labels import as_b_format, ffmpeg_layout, label_tags
from vcnac.audio.proxies import Outlet
from vcnac.layouts import Kind, Layout

# Each format's depths and FFmpeg's encoder for them. The first depth, the default, loses the least.
_ENCODERS = {
    "wav": {"float": "pcm_f32le", "16": "pcm_s16le", "24": "pcm_s24le", "32": "pcm_s32le"},
    "flac": {"24": "flac", "16": "flac"},
}
_SAMPLE_FORMATS = {"float": "flt", "16": "s16", "24": "s32", "32": "s32"}
_MOST_FLAC_CHANNELS = 8


@dataclass(frozen=True)
class FileFormat:
    name: str = "wav"
    depth: str = "float"

    @classmethod
    def named(cls, name: str, depth: str | None = None) -> Self:
        """From a format's name or extension."""
        name = name.lower().removeprefix(".")
        name = "wav" if name == "amb" else name
        if name not in _ENCODERS:
            raise ValueError(f"cannot write the format {name!r}; the formats are {', '.join(_ENCODERS)}")
        depths = list(_ENCODERS[name])
        if depth is not None and depth not in depths:
            raise ValueError(f"{name} has no bit depth {depth!r}; its depths are {', '.join(depths)}")
        return cls(name, depth or depths[0])

    @property
    def clips(self) -> bool:
        return self.depth != "float"


class AudioWriter(AbstractContextManager["AudioWriter"]):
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
        if file_format.name == "flac" and layout.channels > _MOST_FLAC_CHANNELS:
            raise ValueError(f"FLAC holds up to {_MOST_FLAC_CHANNELS} channels; write {layout.name} as WAV")
        self._av_layout = (
            ffmpeg_layout(layout, file_format.name) if labelled else f"{layout.channels} channels"
        )
        self.clipped_samples = 0
        outlet = Outlet(
            file, as_b_format if (layout.kind, file_format.name) == (Kind.B_FORMAT, "wav") else None
        )
        self._file, self._layout, self._depth = outlet, layout, file_format.depth
        # "bitexact" keeps FFmpeg's version out of the tags.
        options = {"fflags": "+bitexact+flush_packets"} | (
            {"rf64": "auto"} if file_format.name == "wav" else {}
        )
        self._container = av.open(self._file, "w", format=file_format.name, container_options=options)
        self._container.metadata.update({**(tags or {}), **label_tags(layout, file_format.name)})
        stream = self._container.add_stream(
            _ENCODERS[file_format.name][self._depth],
            rate=sample_rate,
            layout=self._av_layout,
            format=_SAMPLE_FORMATS[self._depth],
        )
        self._stream = cast(av.AudioStream, stream)
        self._container.start_encoding()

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
            frame = av.AudioFrame.from_ndarray(interleaved, _SAMPLE_FORMATS[self._depth], self._av_layout)
            frame.sample_rate = self._stream.codec_context.sample_rate
            self._container.mux(self._stream.encode(frame))
            self._file.flush()

    def _quantised(self, audio: np.ndarray) -> np.ndarray:
        if self._depth == "float":
            return np.ascontiguousarray(audio, np.float32)
        bits = int(self._depth)
        full_scale = 2 ** (bits - 1)
        self.clipped_samples += int(np.count_nonzero(np.abs(audio) > 1))
        steps = np.rint(audio.astype(np.float64) * full_scale).clip(-full_scale, full_scale - 1)
        return steps.astype(np.int16) if bits == 16 else steps.astype(np.int32) << (32 - bits)
