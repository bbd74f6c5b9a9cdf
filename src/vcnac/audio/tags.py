"""A recording's text tags, and the labels for layouts that a channel mask cannot express."""

import re
from contextlib import suppress

from av.container import InputContainer
from av.stream import Stream

from vcnac.layouts import Kind, Layout, layout_named
from vcnac.layouts.names import SPEAKER_BITS

# How the GUID of an extensible WAV file ends, after the code for integer or float samples.
_PLAIN_GUID = bytes.fromhex("0000 1000 800000aa00389b71")
B_FORMAT_GUID = bytes.fromhex("2107 d311 8644c8c1ca000000")
_WAV_SPEAKERS = 18

_TAGS = {"wav": "ISRF", "flac": "CHANNEL_LAYOUT"}
"""No standard marks AmbiX or discrete channels, so a tag names them. ISRF is the "source form" of RIFF."""

# These describe the source file rather than the recording, and would be false of any other file.
_ABOUT_THE_FILE = (
    "compatible_brands",
    "encoder",
    "id3v2_priv",
    "itunsmpb",
    "major_brand",
    "minor_version",
    "waveformatextensible_channel_mask",
)
_ABOUT_AN_FLV = r"(audio|video).*|datastream|duration|filesize|framerate|height|stereo|width"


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


def read_tags(container: InputContainer, stream: Stream) -> dict[str, str]:
    """Tags under lower-case names."""
    tags = text_of(stream.metadata if container.format.name == "ogg" else container.metadata)
    if container.format.name == "flv":
        tags = {name: value for name, value in tags.items() if not re.fullmatch(_ABOUT_AN_FLV, name)}
    return {name: value for name, value in tags.items() if not name.startswith(_ABOUT_THE_FILE)}


def text_of(metadata: dict[str, str]) -> dict[str, str]:
    raw = ([text.encode(errors="surrogateescape") for text in tag] for tag in metadata.items())
    return {repaired(name).lower(): repaired(value) for name, value in raw}


def repaired(raw: bytes) -> str:
    try:
        return raw.decode()
    except UnicodeDecodeError:  # WAV tags name no encoding, and Windows programs use their own.
        return raw.decode("cp1252", errors="replace")
