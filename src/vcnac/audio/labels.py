"""Labels for the layouts that a channel mask cannot express, and that FFmpeg neither writes nor reads."""

import re
from contextlib import suppress

from vcnac.layouts import Kind, Layout, layout_named
from vcnac.layouts.names import SPEAKER_BITS

# How the GUID of an extensible WAV file ends, after the code for integer or float samples.
_PLAIN_GUID = bytes.fromhex("0000 1000 800000aa00389b71")
B_FORMAT_GUID = bytes.fromhex("2107 d311 8644c8c1ca000000")
_WAV_SPEAKERS = 18

_TAGS = {"wav": "ISRF", "flac": "CHANNEL_LAYOUT"}
"""No standard marks AmbiX or discrete channels, so a tag names them. ISRF is the "source form" of RIFF."""


def ffmpeg_layout(layout: Layout, format_name: str) -> str:
    if layout.kind == Kind.B_FORMAT and format_name == "wav":  # Only speakers make FFmpeg write a GUID.
        return "+".join(list(SPEAKER_BITS)[: layout.channels])
    return layout.ffmpeg_name if _fits_mask(layout) else f"{layout.channels} channels"


def _fits_mask(layout: Layout) -> bool:
    return all(SPEAKER_BITS.get(speaker, _WAV_SPEAKERS) < _WAV_SPEAKERS for speaker in layout.speakers)


def as_b_format(wav_header: bytes) -> bytes:
    """With no speakers in its mask, and the GUID of an .amb file."""
    return re.sub(
        b"....(....)" + re.escape(_PLAIN_GUID),
        lambda found: bytes(4) + found[1] + B_FORMAT_GUID,
        wav_header,
        count=1,
        flags=re.DOTALL,
    )


def label_tags(layout: Layout, format_name: str) -> dict[str, str]:
    return {} if _fits_mask(layout) or format_name not in _TAGS else {_TAGS[format_name]: layout.name}


def take_label(tags: dict[str, str], format_name: str, speakers: tuple[str, ...]) -> Layout | None:
    """The layout that `label_tags` named, which then leaves `tags`."""
    key = _TAGS.get(format_name, "").lower()
    with suppress(KeyError, ValueError):
        if not _fits_mask(layout := layout_named(tags[key])):
            del tags[key]
            # Another program may have mixed the channels and copied the tag. FLAC always names speakers.
            if layout.channels == len(speakers) and ("NONE" in speakers or format_name == "flac"):
                return layout
    return None
