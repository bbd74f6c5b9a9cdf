"""The gains that take a file's channels to a layout, and that play one layout on another."""

import numpy as np

from vcnac.layouts.ambisonics import from_ambix, order_of
from vcnac.layouts.names import (
    SPEAKER_BITS,
    STEREO,
    ChannelCountError,
    Kind,
    Layout,
    layout_named,
    layout_with,
)

_FIELDS = (Kind.AMBISONIC, Kind.B_FORMAT)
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
# From W and Y: cardioids that face left and right.
_FIELD_TO_STEREO = np.array([[0.5, 0.5], [0.5, -0.5]])


def output_layout(source: Layout, asked: str | Layout | None) -> Layout:
    """What `source` is decoded to. A kind's name alone keeps its channels, or its ambisonic order."""
    if asked in _FIELDS and source.kind not in _FIELDS:
        raise ValueError(f"there is no rule to mix {source.name} to {asked}")
    channels = (order_of(source) + 1) ** 2 if source.kind in _FIELDS else source.channels
    return layout_named(asked, channels) if asked and asked != source.kind else source


def mix_matrix(source: Layout, target: Layout) -> np.ndarray:
    """Gains [target.channels, source.channels] that play `source` on `target`."""
    if source == target:
        return np.eye(source.channels, dtype=np.float32)
    if source.kind in _FIELDS and target.kind != Kind.DISCRETE:
        to_ambix = np.linalg.pinv(from_ambix(source))
        gains = (
            from_ambix(target) if target.kind in _FIELDS else mix_matrix(STEREO, target) @ _FIELD_TO_STEREO
        )
        return (gains @ np.eye(gains.shape[1], len(to_ambix)) @ to_ambix).astype(np.float32)
    has_front = "FC" in target.speakers or {"FL", "FR"} <= set(target.speakers)
    if not (has_front and set(source.speakers) <= _STAND_INS.keys()):
        raise ValueError(f"there is no rule to mix {source.name} to {target.name}")
    return np.stack([_gains(speaker, target) for speaker in source.speakers], axis=1)


def _gains(speaker: str, target: Layout) -> np.ndarray:
    gains = np.zeros(target.channels, np.float32)
    for equivalent in (speaker, _SAME_SURROUND.get(speaker)):
        if equivalent in target.speakers:
            gains[target.speakers.index(equivalent)] = 1
            return gains
    for stand_in in _STAND_INS[speaker]:
        gains += _STAND_IN_GAIN * _gains(stand_in, target)
    return gains


class UnknownChannelsError(ValueError):
    """A file's channels can be coded only once someone says what they are."""


def speaker_map(
    found: Layout, named: Layout | str | None, film_order: bool, downmix: Layout | None
) -> tuple[Layout, np.ndarray]:
    """The layout to deliver a file in, and the matrix that takes its channels to it."""
    channels = found.channels
    layout = found = layout_named(named, channels) if named else found
    if found.channels != channels:
        raise ChannelCountError(f"{found.name} has {found.channels} channels and the audio has {channels}")
    order = list(range(channels))
    if found.kind == Kind.SPEAKERS:
        if len(SPEAKER_BITS.keys() & found.speakers) < channels:
            raise UnknownChannelsError(f"layout {found.name} is not supported")
        layout = layout_with(found.speakers)
        order = [layout.speakers.index(speaker) for speaker in found.speakers]
    elif found.kind == Kind.DISCRETE and downmix and downmix != found:
        raise ChannelCountError(f"there is no rule to mix {found.name} to {downmix.name}")
    gains = mix_matrix(layout, downmix or layout)
    return downmix or layout, gains[:, layout.film_order if film_order else order]
