"""Cover art, between FFmpeg's streams and image files."""

from typing import Annotated, Any, cast

import av
import msgspec
from av.container import OutputContainer
from av.stream import Disposition, Stream

from vcnac.container import Picture
from vcnac.metadata.tags import text_of

_CODECS = {"image/jpeg": "mjpeg"} | {f"image/{name}": name for name in ("png", "bmp", "gif", "tiff", "webp")}
_TYPES = {codec: media_type for media_type, codec in _CODECS.items()}
# What FFmpeg calls ID3's picture types, which FLAC and Ogg share.
_ROLES = "Other|32x32 pixels 'file icon'|Other file icon|Cover (front)|Cover (back)|Leaflet page"
_ROLES += "|Media (e.g. label side of CD)|Lead artist/lead performer/soloist|Artist/performer|Conductor"
_ROLES += (
    "|Band/Orchestra|Composer|Lyricist/text writer|Recording Location|During recording|During performance"
)
_ROLES += "|Movie/video screen capture|A bright coloured fish|Illustration|Band/artist logotype"
_ROLE_NAMES = f"{_ROLES}|Publisher/Studio logotype".split("|")
_FRONT_COVER = 3
_MOST_FLAC_BYTES = 2**24 - 2**12  # Of a block, less room for the facts.

Pixels = Annotated[int, msgspec.Meta(ge=1, lt=2**16)]


class _Facts(msgspec.Struct, omit_defaults=True):
    type: str
    width: Pixels
    height: Pixels
    role: Annotated[int, msgspec.Meta(ge=0, lt=len(_ROLE_NAMES))] = _FRONT_COVER
    description: str = ""


def is_picture(stream: Stream) -> bool:
    return bool(stream.disposition & Disposition.attached_pic)


def read_picture(packet: av.Packet, stream: Stream) -> Picture:
    image, tags = cast(Any, stream.codec_context), text_of(stream.metadata)
    media_type = _TYPES.get(image and image.name, "application/octet-stream")
    width, height = (max(1, getattr(image, side, 1)) for side in ("width", "height"))
    role = _ROLE_NAMES.index(tags["comment"]) if tags.get("comment") in _ROLE_NAMES else _FRONT_COVER
    facts = _Facts(media_type, width, height, role, tags.get("title", ""))
    return Picture(bytes(packet), msgspec.to_builtins(facts))


def fits(picture: Picture, format_name: str) -> bool:
    try:
        codec = _CODECS.get(_facts(picture).type) if picture.data else None
    except msgspec.ValidationError:
        return False
    if format_name == "m4a":
        return codec in ("mjpeg", "png", "bmp")
    return codec is not None and (format_name != "flac" or len(picture.data) <= _MOST_FLAC_BYTES)


def attach(container: OutputContainer, picture: Picture) -> av.Packet:
    """Adds a stream for it, and gives the packet to mux once all streams are there."""
    facts, packet = _facts(picture), av.Packet(picture.data)
    stream = container.add_mux_stream(_CODECS[facts.type], width=facts.width, height=facts.height)
    stream.disposition = cast(Disposition, Disposition.attached_pic.value)
    stream.metadata.update(comment=_ROLE_NAMES[facts.role], title=facts.description)
    packet.stream, packet.pts, packet.dts = stream, 0, 0
    return packet


def flac_block(picture: Picture) -> bytes:
    """Ogg carries this in a comment."""
    facts = _facts(picture)
    media_type, description, data = (
        len(part).to_bytes(4) + part
        for part in (facts.type.encode(), facts.description.encode(), picture.data)
    )
    # Width, height, depth and colours must be all stated or all 0.
    return facts.role.to_bytes(4) + media_type + description + bytes(16) + data


def _facts(picture: Picture) -> _Facts:
    return msgspec.convert(picture.facts, _Facts)
