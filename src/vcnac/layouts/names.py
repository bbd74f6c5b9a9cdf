"""The layouts, and what they are called."""

from collections.abc import Collection
from dataclasses import dataclass
from enum import StrEnum

MAX_CHANNELS = 64
MAX_ORDER = 3

# Each speaker's bit in a channel mask, as in WAV and FFmpeg. Channels come in the order of their bits.
SPEAKER_BITS = {
    speaker: bit
    for first, speakers in [
        (0, "FL FR FC LFE BL BR FLC FRC BC SL SR TC TFL TFC TFR TBL TBC TBR"),
        (29, "DL DR WL WR SDL SDR LFE2 TSL TSR BFC BFL BFR"),
    ]
    for bit, speaker in enumerate(speakers.split(), first)
}


class ChannelCountError(ValueError):
    """Audio has another number of channels than the layout that it is meant to have."""


class Kind(StrEnum):
    SPEAKERS = "speakers"
    DISCRETE = "discrete"
    AMBISONIC = "ambisonic"
    """AmbiX: ACN order and SN3D weights."""
    B_FORMAT = "b-format"
    """Ambisonics in Furse-Malham order and weights, as in .amb files."""


@dataclass(frozen=True)
class Layout:
    """Channels in WAV order. Speakers and their layouts go by FFmpeg's names."""

    name: str
    speakers: tuple[str, ...]
    kind: Kind = Kind.SPEAKERS

    @property
    def channels(self) -> int:
        return len(self.speakers)

    @property
    def coded(self) -> "Layout":
        """Which of mono, stereo and 5.1 holds the most of it."""
        return self if self in (MONO, STEREO) else SURROUND

    @property
    def ffmpeg_name(self) -> str:
        """By its speakers, since FFmpeg's versions differ on what some names mean."""
        return "+".join(self.speakers) if self.kind == Kind.SPEAKERS else f"{self.channels} channels"

    @property
    def film_order(self) -> list[int]:
        """This layout's channel numbers in the order of film sound: L C R, the sides, the backs, LFE."""
        if not set(self.speakers) <= set(_FILM_ORDER):
            raise ValueError(f"there is no film order for {self.name}")
        return [self.speakers.index(speaker) for speaker in _FILM_ORDER if speaker in self.speakers]


_SPEAKERS = {
    "mono": "FC",
    "stereo": "FL FR",
    "5.1": "FL FR FC LFE BL BR",
    "5.1(side)": "FL FR FC LFE SL SR",
    "2.1": "FL FR LFE",
    "3.0": "FL FR FC",
    "3.1": "FL FR FC LFE",
    "quad": "FL FR BL BR",
    "quad(side)": "FL FR SL SR",
    "5.0": "FL FR FC BL BR",
    "5.0(side)": "FL FR FC SL SR",
    "6.1": "FL FR FC LFE BC SL SR",
    "7.1": "FL FR FC LFE BL BR SL SR",
    "5.1.2": "FL FR FC LFE SL SR TFL TFR",
    "5.1.4": "FL FR FC LFE SL SR TFL TFR TBL TBR",
    "7.1.2": "FL FR FC LFE BL BR SL SR TFL TFR",
    "7.1.4": "FL FR FC LFE BL BR SL SR TFL TFR TBL TBR",
}
LAYOUTS = {name: Layout(name, tuple(speakers.split())) for name, speakers in _SPEAKERS.items()}
"""The sets of speakers that have a name. Any other is called like "FL+FR+BC"."""
MONO, STEREO, SURROUND = LAYOUTS["mono"], LAYOUTS["stereo"], LAYOUTS["5.1"]

_B_FORMATS = "WXY WXYZ WXYUV WXYZUV WXYUVPQ WXYZUVPQ WXYZRSTUV WXYZRSTUVPQ WXYZRSTUVKLMNOPQ"
_BY_CHANNELS = {
    Kind.DISCRETE: {
        n: Layout(f"discrete {n}", ("NONE",) * n, Kind.DISCRETE) for n in range(1, MAX_CHANNELS + 1)
    },
    Kind.AMBISONIC: {
        n: Layout(f"ambisonic {order}", tuple(f"AMBI{acn}" for acn in range(n)), Kind.AMBISONIC)
        for order in range(1, MAX_ORDER + 1)
        for n in [(order + 1) ** 2]
    },
    Kind.B_FORMAT: {
        len(letters): Layout(f"b-format {len(letters)}", tuple(letters), Kind.B_FORMAT)
        for letters in _B_FORMATS.split()
    },
}
_BY_NAME = LAYOUTS | {layout.name: layout for alike in _BY_CHANNELS.values() for layout in alike.values()}
_SUPPORTED = ", ".join([*LAYOUTS, *_BY_CHANNELS])

# What studios call the six mono files of a 5.1 mix, in WAV order, and other names in use for them.
STEM_NAMES = ("L", "R", "C", "LFE", "Ls", "Rs")
_STEM_ALIASES = ("l fl", "r fr", "c fc", "lfe lf", "ls bl sl", "rs br sr")

# FLAC and FFmpeg take seven and eight channels the same way.
_USUAL_FOR_COUNT = {1: "mono", 2: "stereo", 3: "3.0", 4: "quad", 5: "5.0", 6: "5.1", 7: "6.1", 8: "7.1"}
_FILM_ORDER = ("FL", "FC", "FR", "SL", "SR", "BL", "BR", "LFE")


def layout_named(name: str | Layout, channels: int | None = None) -> Layout:
    """A kind's name, such as "ambisonic", stands for its layout of so many `channels`."""
    name = name.name if isinstance(name, Layout) else name
    check_layout_name(name)
    if name not in _BY_CHANNELS:
        return _BY_NAME.get(name) or layout_with(name.split("+"))
    alike = _BY_CHANNELS[Kind(name)]
    if channels is None:
        raise ValueError(f"say which {name} layout it is, as in {alike[4].name!r}")
    if channels not in alike:
        if name == Kind.DISCRETE:  # No other layout would fit either.
            raise ValueError(f"audio can have up to {MAX_CHANNELS} channels, not {channels}")
        raise ChannelCountError(f"{name} audio has {', '.join(map(str, alike))} channels, not {channels}")
    return alike[channels]


def check_layout_name(name: object) -> None:
    if not isinstance(name, str) or not (name in _BY_NAME or name in _BY_CHANNELS or _is_in_order(name)):
        raise ValueError(
            f"layout {name!r} is not supported; the layouts are {_SUPPORTED}, "
            "and speakers in WAV order, as in FL+FR+BC"
        )


def _is_in_order(name: str) -> bool:
    speakers = name.split("+")
    return speakers == [speaker for speaker in SPEAKER_BITS if speaker in speakers]


def layout_with(speakers: Collection[str]) -> Layout:
    """The layout of these known speakers, in whatever order they come."""
    ordered = tuple(speaker for speaker in SPEAKER_BITS if speaker in speakers)
    named = (layout for layout in LAYOUTS.values() if layout.speakers == ordered)
    return next(named, Layout("+".join(ordered), ordered))


def layout_of(channels: int) -> Layout:
    """The usual layout for audio that does not name its speakers."""
    return layout_named(_USUAL_FOR_COUNT.get(channels, Kind.DISCRETE), channels)


def stem_channel(name: str) -> int | None:
    """The channel of 5.1 that a stem name such as "Ls" stands for."""
    return next((i for i, aliases in enumerate(_STEM_ALIASES) if name.lower() in aliases.split()), None)
