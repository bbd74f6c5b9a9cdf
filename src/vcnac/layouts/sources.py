"""What a file's channels are taken for."""

import numpy as np

from vcnac.layouts.mixing import mix_matrix
from vcnac.layouts.names import (
    SPEAKER_BITS,
    ChannelCountError,
    Kind,
    Layout,
    layout_named,
    layout_of,
    layout_with,
)


class UnknownChannelsError(ValueError):
    """A file's channels can be coded only once someone says what they are."""


def stored_layout(name: str, speakers: tuple[str, ...]) -> Layout:
    """The file's own layout and order, given FFmpeg's names for it and its channels."""
    if len(speakers) <= 2:
        return layout_of(len(speakers))
    if all(speaker.startswith("AMBI") for speaker in speakers):
        return layout_named(Kind.AMBISONIC, len(speakers))
    return layout_of(len(speakers)) if "NONE" in speakers else Layout(name, speakers)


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
