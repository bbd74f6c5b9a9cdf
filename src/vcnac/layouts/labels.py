"""How audio files say what their channels are, also where a channel mask cannot."""

import re
from collections.abc import Mapping
from contextlib import suppress

from vcnac.layouts.names import SPEAKER_BITS, Kind, Layout, layout_named, layout_of

# How the GUID of an extensible WAV file ends, after the code for integer or float samples.
_PLAIN_GUID = bytes.fromhex("0000 1000 800000aa00389b71")
_B_FORMAT_GUID = bytes.fromhex("2107 d311 8644c8c1ca000000")
_WAV_SPEAKERS = 18
_MOST_FLAC_CHANNELS = 8
_LOSSY_LAYOUTS = {"mp3": "mono stereo", "m4a": "mono stereo 3.0 5.0 5.1 7.1"}
_LOSSY_LAYOUTS |= dict.fromkeys(("opus", "ogg"), "mono stereo 3.0 quad 5.0 5.1 6.1 7.1")

_TAGS = {"wav": "ISRF", "flac": "CHANNEL_LAYOUT"}
"""No standard marks AmbiX or discrete channels, so a tag names them. ISRF is the "source form" of RIFF."""


class FormatLayoutError(ValueError):
    """The format could hold a downmix."""


def ffmpeg_layout(layout: Layout, format_name: str) -> str:
    """FFmpeg's name for the layout in a format. Lossy ones have one label for both kinds of 5.1."""
    if names := _LOSSY_LAYOUTS.get(format_name, "").split():
        if (name := layout.name.removesuffix("(side)")) not in names:
            error = ValueError if layout.kind == Kind.DISCRETE else FormatLayoutError
            raise error(f"{format_name} cannot hold {layout.name}, only {', '.join(names)}")
        return layout_named(name).ffmpeg_name
    if format_name == "flac" and layout.channels > _MOST_FLAC_CHANNELS:
        raise ValueError(f"FLAC holds up to {_MOST_FLAC_CHANNELS} channels; write {layout.name} as WAV")
    if layout.kind == Kind.B_FORMAT and format_name == "wav":  # Only speakers make FFmpeg write a GUID.
        return "+".join(list(SPEAKER_BITS)[: layout.channels])
    return layout.ffmpeg_name if _fits_mask(layout) else f"{layout.channels} channels"


def _fits_mask(layout: Layout) -> bool:
    return all(SPEAKER_BITS.get(speaker, _WAV_SPEAKERS) < _WAV_SPEAKERS for speaker in layout.speakers)


def as_b_format(wav_header: bytes) -> bytes:
    """With no speakers in its mask, and the GUID of an .amb file."""
    return re.sub(
        b"....(....)" + re.escape(_PLAIN_GUID),
        lambda found: bytes(4) + found[1] + _B_FORMAT_GUID,
        wav_header,
        count=1,
        flags=re.DOTALL,
    )


def label_tags(layout: Layout, format_name: str) -> dict[str, str]:
    return {} if _fits_mask(layout) or format_name not in _TAGS else {_TAGS[format_name]: layout.name}


def take_label(tags: dict[str, str], format_name: str) -> Layout | None:
    """The layout that `label_tags` named, which then leaves `tags`. Their names are in lower case."""
    key = _TAGS.get(format_name, "").lower()
    with suppress(KeyError, ValueError):
        if not _fits_mask(layout := layout_named(tags[key])):
            del tags[key]
            return layout
    return None


def stored_layout(
    name: str, speakers: tuple[str, ...], format_name: str, tags: Mapping[str, str], wav_header: bytes
) -> Layout:
    """A file's own layout and order, given FFmpeg's names for it and its channels."""
    channels = len(speakers)
    if _B_FORMAT_GUID in wav_header and channels > 2:
        return layout_named(Kind.B_FORMAT, channels)
    label = take_label({key.lower(): text for key, text in tags.items()}, format_name)
    # Another program may have mixed the channels and copied the tag. FLAC always names speakers.
    if label and label.channels == channels and ("NONE" in speakers or format_name == "flac"):
        return label
    if channels <= 2 or "NONE" in speakers:
        return layout_of(channels)
    if all(speaker.startswith("AMBI") for speaker in speakers):
        return layout_named(Kind.AMBISONIC, channels)
    return Layout(name, speakers)
