"""The kinds of audio file that can be written."""

from dataclasses import dataclass
from typing import Self

import av

# Each format's depths and FFmpeg's encoder for them. The first depth, the default, loses the least.
FORMATS = {
    "wav": {"float": "pcm_f32le", "16": "pcm_s16le", "24": "pcm_s24le", "32": "pcm_s32le"},
    "flac": {"24": "flac", "16": "flac"},
    "mp3": {"float": "libmp3lame"},
    "opus": {"float": "libopus"},
    "ogg": {"float": "libopus"},  # PyAV has no libvorbis.
    "m4a": {"float": "aac"},
}
CHANNEL_BITRATES = {"libmp3lame": 96_000, "libopus": 64_000, "aac": 96_000}
"""Of the lossy encoders."""
# Opus plays at 48 kHz whatever it is given. Below 32 kHz, PyAV 19's MP3 plays 529 samples late.
_RATES = {"libopus": [48_000], "libmp3lame": [32_000, 44_100, 48_000]}


@dataclass(frozen=True)
class FileFormat:
    name: str = "wav"
    depth: str = "float"

    @classmethod
    def named(cls, name: str, depth: str | None = None) -> Self:
        """From a format's name or extension."""
        name = "wav" if name.lower() == ".amb" else name.lower().removeprefix(".")
        if name not in FORMATS:
            raise ValueError(f"cannot write the format {name!r}; the formats are {', '.join(FORMATS)}")
        depths = list(FORMATS[name])
        if depth is not None and depth not in depths:
            raise ValueError(f"{name} has no bit depth {depth!r}; its depths are {', '.join(depths)}")
        return cls(name, depth or depths[0])

    @property
    def clips(self) -> bool:
        """Lossy formats can pass full scale, but most players then clip."""
        return self.depth != "float" or self.encoder in CHANNEL_BITRATES

    @property
    def encoder(self) -> str:
        return FORMATS[self.name][self.depth]

    def rate_for(self, rate: int) -> int:
        """The lowest sample rate that it is written at from `rate` up, or else its highest."""
        rates = _RATES.get(self.encoder) or av.Codec(self.encoder, "w").audio_rates
        return min((each for each in rates if each >= rate), default=max(rates)) if rates else rate
