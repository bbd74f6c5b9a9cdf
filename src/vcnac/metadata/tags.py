"""A recording's text tags, out of those that FFmpeg finds."""

import re

from av.container import InputContainer
from av.stream import Stream

from vcnac.layouts.labels import take_label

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


def read_tags(container: InputContainer, stream: Stream) -> dict[str, str]:
    """Tags under lower-case names."""
    tags = text_of(stream.metadata if container.format.name == "ogg" else container.metadata)
    take_label(tags, container.format.name)
    if container.format.name == "flv":
        tags = {name: value for name, value in tags.items() if not re.fullmatch(_ABOUT_AN_FLV, name)}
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
