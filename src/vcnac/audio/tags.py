"""A recording's title, artist and other text tags."""

from av.container import InputContainer
from av.stream import Stream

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
_ABOUT_AN_FLV = (
    "audio",
    "datastream",
    "duration",
    "filesize",
    "framerate",
    "height",
    "stereo",
    "video",
    "width",
)


def read_tags(container: InputContainer, stream: Stream) -> dict[str, str]:
    """Tags under lower-case names."""
    found = stream.metadata if container.format.name == "ogg" else container.metadata
    tags = {_repaired(name).lower(): _repaired(value) for name, value in found.items()}
    unwanted = _ABOUT_THE_FILE + _ABOUT_AN_FLV * (container.format.name == "flv")
    return {name: value for name, value in tags.items() if not name.startswith(unwanted)}


def _repaired(text: str) -> str:
    raw = text.encode(errors="surrogateescape")
    try:
        return raw.decode()
    except UnicodeDecodeError:  # WAV tags name no encoding, and Windows programs use their own.
        return raw.decode("cp1252", errors="replace")
