"""A recording's text tags, out of those that FFmpeg finds."""

import re

from av.container import InputContainer
from av.stream import Stream

from vcnac.layouts.labels import take_label

# These describe the source file rather than the recording, and would be false of any other file.
_ABOUT_THE_FILE = (
    "comment-itunsmpb",
    "compatible_brands",
    "encoder",
    "id3v2_priv",
    "itunsmpb",
    "major_brand",
    "minor_version",
    "replaygain_album_peak",
    "replaygain_track_peak",
    "tlen",
    "waveformatextensible_channel_mask",
)
_ABOUT_A_TRACK = r"(bps|duration|handler_name|language|number_of|source_id|_statistics|title|vendor_id).*"
_ABOUT_AN_FLV = r"(audio|video).*|datastream|duration|filesize|framerate|height|stereo|width"
# FFmpeg names ID3's comments and lyrics by their language, and Vorbis comments have two names for lyrics.
_OTHER_NAMES = {"comment": r"comment-[a-z]{3}", "lyrics": r"lyrics-.*|unsyncedlyrics"}


def read_tags(container: InputContainer, stream: Stream) -> dict[str, str]:
    """Tags under lower-case names."""
    tags = text_of(stream.metadata if container.format.name == "ogg" else container.metadata)
    if container.format.name.startswith("matroska"):  # An Ogg's tags end up on the track there.
        own = text_of(stream.metadata)
        tags = {name: value for name, value in own.items() if not re.fullmatch(_ABOUT_A_TRACK, name)} | tags
    take_label(tags, container.format.name)
    if container.format.name == "flv":
        tags = {name: value for name, value in tags.items() if not re.fullmatch(_ABOUT_AN_FLV, name)}
    for usual, others in _OTHER_NAMES.items():
        if usual not in tags and (found := [name for name in tags if re.fullmatch(others, name)]):
            tags[usual] = tags.pop(found[0])
    return {name: value for name, value in tags.items() if not name.startswith(_ABOUT_THE_FILE)}


def text_of(metadata: dict[str, str]) -> dict[str, str]:
    """Under lower-case names. Where those clash, the texts are joined, as FFmpeg joins repeated ones."""
    texts: dict[str, list[str]] = {}
    for tag in metadata.items():
        name, text = (repaired(part.encode(errors="surrogateescape")) for part in tag)
        texts.setdefault(name.lower(), []).append(text)
    return {name: ";".join(dict.fromkeys(each)) for name, each in texts.items()}


def repaired(raw: bytes) -> str:
    try:
        return raw.decode()
    except UnicodeDecodeError:  # WAV tags name no encoding, and Windows programs use their own.
        return raw.decode("cp1252", errors="replace")
