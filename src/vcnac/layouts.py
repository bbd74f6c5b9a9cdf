"""Speaker layouts, and the gains that turn one into another."""

from dataclasses import dataclass

import numpy as np


class ChannelCountError(ValueError):
    """Audio has another number of channels than the layout that it is meant to have."""


class NeedsDownmixError(ValueError):
    """A layout that can be coded only once it is mixed down."""


@dataclass(frozen=True)
class Layout:
    """A set of speakers in WAV order. Layouts and speakers go by FFmpeg's names."""

    name: str
    speakers: tuple[str, ...]

    @property
    def channels(self) -> int:
        return len(self.speakers)

    @property
    def coded(self) -> "Layout":
        """What the model codes this as: any other layout rides in 5.1, with the spare channels silent."""
        return self if self in (MONO, STEREO) else SURROUND

    @property
    def film_order(self) -> list[int]:
        """This layout's channel numbers in the order of film sound: L C R Ls Rs LFE."""
        return [self.speakers.index(speaker) for speaker in _FILM_ORDER if speaker in self.speakers]


MONO = Layout("mono", ("FC",))
STEREO = Layout("stereo", ("FL", "FR"))
SURROUND = Layout("5.1", ("FL", "FR", "FC", "LFE", "BL", "BR"))

LAYOUTS = {
    layout.name: layout
    for layout in (
        MONO,
        STEREO,
        SURROUND,
        Layout("5.1(side)", ("FL", "FR", "FC", "LFE", "SL", "SR")),
        Layout("2.1", ("FL", "FR", "LFE")),
        Layout("3.0", ("FL", "FR", "FC")),
        Layout("3.1", ("FL", "FR", "FC", "LFE")),
        Layout("quad", ("FL", "FR", "BL", "BR")),
        Layout("quad(side)", ("FL", "FR", "SL", "SR")),
        Layout("5.0", ("FL", "FR", "FC", "BL", "BR")),
        Layout("5.0(side)", ("FL", "FR", "FC", "SL", "SR")),
    )
}
SUPPORTED = ", ".join(LAYOUTS)

# What studios call the six mono files of a 5.1 mix, in WAV order, and other names in use for them.
STEM_NAMES = ("L", "R", "C", "LFE", "Ls", "Rs")
_STEM_ALIASES = ("l fl", "r fr", "c fc", "lfe lf", "ls bl sl", "rs br sr")

_USUAL_FOR_COUNT = {1: "mono", 2: "stereo", 3: "3.0", 4: "quad", 5: "5.0", 6: "5.1"}
# These can only be mixed down. FLAC and FFmpeg take seven and eight channels the same way.
_WIDER_FOR_COUNT = {
    7: Layout("6.1", ("FL", "FR", "FC", "LFE", "BC", "SL", "SR")),
    8: Layout("7.1", ("FL", "FR", "FC", "LFE", "BL", "BR", "SL", "SR")),
}
_FILM_ORDER = ("FL", "FC", "FR", "BL", "SL", "BR", "SR", "LFE")
_SAME_SURROUND = {"BL": "SL", "BR": "SR", "SL": "BL", "SR": "BR"}

# Where a speaker's sound goes when the target lacks it, at -3 dB a step. Chaining the steps gives
# ITU-R BS.775: a surround reaches mono by way of its front speaker, at 0.5, and the LFE is dropped.
_STAND_IN_GAIN = 0.5**0.5
_STAND_INS: dict[str, tuple[str, ...]] = {
    "FL": ("FC",),
    "FR": ("FC",),
    "FC": ("FL", "FR"),
    "LFE": (),
    "BL": ("FL",),
    "BR": ("FR",),
    "SL": ("FL",),
    "SR": ("FR",),
    "BC": ("BL", "BR"),
    "FLC": ("FL", "FC"),
    "FRC": ("FR", "FC"),
    "LFE2": ("LFE",),
    "TC": ("FC",),
    **{f"T{below}": (below,) for below in ("FL", "FR", "FC", "BL", "BR", "BC", "SL", "SR")},
    **{f"B{above}": (above,) for above in ("FL", "FR", "FC")},
    **{f"{kind}{side}": (f"F{side}",) for kind in ("W", "D") for side in "LR"},
    **{f"SD{side}": (f"S{side}",) for side in "LR"},
}


def layout_named(name: str | Layout) -> Layout:
    name = name.name if isinstance(name, Layout) else name
    if not isinstance(name, str) or name not in LAYOUTS:
        raise ValueError(f"layout {name!r} is not supported; the layouts are {SUPPORTED}")
    return LAYOUTS[name]


def layout_of(channels: int) -> Layout:
    """The usual layout for audio that does not name its speakers."""
    if channels not in _USUAL_FOR_COUNT:
        raise ValueError(f"{channels} channels are not supported; the layouts are {SUPPORTED}")
    return LAYOUTS[_USUAL_FOR_COUNT[channels]]


def stored_layout(name: str, speakers: tuple[str, ...]) -> Layout:
    """What a file's channels are taken for, given FFmpeg's names for them."""
    if len(speakers) > 2 and "NONE" not in speakers:
        return Layout(name, speakers)
    if len(speakers) > max(_WIDER_FOR_COUNT):
        raise ValueError(f"it does not say which speakers its {len(speakers)} channels are for; keep up to 6")
    return _WIDER_FOR_COUNT.get(len(speakers)) or layout_of(len(speakers))


def layout_with(speakers: tuple[str, ...]) -> Layout | None:
    """The supported layout of exactly these speakers, in whatever order, if there is one."""
    return next((layout for layout in LAYOUTS.values() if sorted(layout.speakers) == sorted(speakers)), None)


def speaker_map(
    found: Layout, named: Layout | None, film_order: bool, downmix: Layout | None
) -> tuple[Layout, np.ndarray]:
    """The layout to deliver a file in, and the matrix that takes its channels to it."""
    if named and named.channels != found.channels:
        raise ChannelCountError(
            f"{named.name} has {named.channels} channels and the audio has {found.channels}"
        )
    found = named or found
    layout = layout_with(found.speakers)
    if layout and film_order:
        found = Layout("film order", tuple(layout.speakers[i] for i in layout.film_order))
    elif film_order:
        raise ValueError(f"there is no film order for {found.name}")
    layout = downmix or layout
    matrix = mix_matrix(found, layout or SURROUND)  # First, so as to advise only a downmix that works.
    if not layout:
        raise NeedsDownmixError(f"layout {found.name} is not supported (the layouts are {SUPPORTED})")
    return layout, matrix


def stem_channel(name: str) -> int | None:
    """The channel of 5.1 that a stem name such as "Ls" stands for."""
    return next((i for i, aliases in enumerate(_STEM_ALIASES) if name.lower() in aliases.split()), None)


def mix_matrix(source: Layout, target: Layout) -> np.ndarray:
    """Gains [target.channels, source.channels] that play `source` on `target`'s speakers."""
    if unknown := [speaker for speaker in source.speakers if speaker not in _STAND_INS]:
        raise ValueError(f"there is no rule to downmix the speakers {', '.join(unknown)} of {source.name}")
    return np.stack([_gains(speaker, target) for speaker in source.speakers], axis=1)


def pick_matrix(carrier: Layout, rider: Layout) -> np.ndarray:
    """Gains that take back a layout that was placed in `carrier`, and drop the spare channels."""
    return np.ascontiguousarray(mix_matrix(rider, carrier).T)


def _gains(speaker: str, target: Layout) -> np.ndarray:
    gains = np.zeros(target.channels, np.float32)
    for equivalent in (speaker, _SAME_SURROUND.get(speaker)):
        if equivalent in target.speakers:
            gains[target.speakers.index(equivalent)] = 1
            return gains
    for stand_in in _STAND_INS[speaker]:
        gains += _STAND_IN_GAIN * _gains(stand_in, target)
    return gains
