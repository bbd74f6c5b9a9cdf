"""The kinds of audio file that can be written, and what each can hold."""

from dataclasses import dataclass
from typing import Self

import av

from vcnac.layouts import Kind, Layout, layout_named
from vcnac.layouts.labels import ffmpeg_layout

# Each format's depths and FFmpeg's encoder for them. The first depth, the default, loses the least.
_LOSSLESS = {
    "wav": {"float": "pcm_f32le", "16": "pcm_s16le", "24": "pcm_s24le", "32": "pcm_s32le"},
    "flac": {"24": "flac", "16": "flac"},
}
_MOST_FLAC_CHANNELS = 8
_OPUS = "libopus", 64_000, "mono stereo 3.0 quad 5.0 5.1 6.1 7.1"
# The encoder, its bits a second for each channel, and its layouts. PyAV has no libvorbis, so Ogg holds Opus.
_LOSSY = {
    "mp3": ("libmp3lame", 96_000, "mono stereo"),
    "opus": _OPUS,
    "ogg": _OPUS,
    "m4a": ("aac", 96_000, "mono stereo 3.0 5.0 5.1 7.1"),
}
FORMATS = [*_LOSSLESS, *_LOSSY]
# Opus plays at 48 kHz whatever it is given. Below 32 kHz, PyAV 19's MP3 plays 529 samples late.
_RATES = {"libopus": [48_000], "libmp3lame": [32_000, 44_100, 48_000]}


class FormatLayoutError(ValueError):
    """The format could hold a downmix."""


@dataclass(frozen=True)
class FileFormat:
    name: str = "wav"
    depth: str = "float"

    @classmethod
    def named(cls, name: str, depth: str | None = None) -> Self:
        """From a format's name or extension."""
        name = name.lower().removeprefix(".")
        name = "wav" if name == "amb" else name
        if name not in FORMATS:
            raise ValueError(f"cannot write the format {name!r}; the formats are {', '.join(FORMATS)}")
        depths = list(_LOSSLESS.get(name, ["float"]))
        if depth is not None and depth not in depths:
            raise ValueError(f"{name} has no bit depth {depth!r}; its depths are {', '.join(depths)}")
        return cls(name, depth or depths[0])

    @property
    def clips(self) -> bool:
        """Lossy formats can pass full scale, but most players then clip."""
        return self.depth != "float" or self.name in _LOSSY

    @property
    def encoder(self) -> str:
        return _LOSSY[self.name][0] if self.name in _LOSSY else _LOSSLESS[self.name][self.depth]

    @property
    def channel_bitrate(self) -> int:
        return _LOSSY[self.name][1] if self.name in _LOSSY else 0

    def rate_for(self, rate: int) -> int:
        """The lowest sample rate that it is written at from `rate` up, or else its highest."""
        rates = _RATES.get(self.encoder) or av.Codec(self.encoder, "w").audio_rates
        return min((each for each in rates if each >= rate), default=max(rates)) if rates else rate

    def label_for(self, layout: Layout) -> str:
        """FFmpeg's name for the layout in this format. Lossy ones have one label for both kinds of 5.1."""
        if self.name == "flac" and layout.channels > _MOST_FLAC_CHANNELS:
            raise ValueError(f"FLAC holds up to {_MOST_FLAC_CHANNELS} channels; write {layout.name} as WAV")
        if self.name not in _LOSSY:
            return ffmpeg_layout(layout, self.name)
        if (name := layout.name.removesuffix("(side)")) not in (names := _LOSSY[self.name][2].split()):
            error = ValueError if layout.kind == Kind.DISCRETE else FormatLayoutError
            raise error(f"{self.name} cannot hold {layout.name}, only {', '.join(names)}")
        return layout_named(name).ffmpeg_name
