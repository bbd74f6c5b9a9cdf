"""What travels with the audio, to and from bytes: tags, pictures and the like. See docs/format.md."""

import json
import struct
from collections.abc import Iterator
from typing import Any

from vcnac.container.header import CHECKSUM_BYTES, MAX_EXTRA_BYTES, Header, Picture, Preamble, is_intact

MAX_JSON_BYTES = 1 << 20
MAX_PARTS = 1024

_PART = struct.Struct("<4sI")  # kind, bytes of content
_TAGS, _DETAILS, _PICTURE, _EDGE = b"tags", b"json", b"pict", b"edge"


class TagsTooLargeError(ValueError):
    """The audio could be stored without its tags."""


def format_extras(header: Header) -> list[bytes]:
    """Each part, still without its checksum."""
    parts = [(kind, _json(text)) for kind, text in [(_TAGS, header.tags), (_DETAILS, header.details)] if text]
    parts += [(_PICTURE, _json(picture.facts) + b"\0" + picture.data) for picture in header.pictures]
    parts += [(_EDGE, bytes(header.first_samples))] if header.first_samples else []
    if len(parts) > MAX_PARTS:
        raise TagsTooLargeError(f"there are {len(header.pictures)} pictures; the limit is {MAX_PARTS - 3}")
    _check_size(sum(_PART.size + len(content) + CHECKSUM_BYTES for _, content in parts), MAX_EXTRA_BYTES)
    return [_PART.pack(kind, len(content)) + content for kind, content in parts]


def _json(value: dict[str, Any]) -> bytes:
    data = json.dumps(value, ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode()
    _check_size(len(data), MAX_JSON_BYTES)
    return data


def _check_size(size: int, limit: int) -> None:
    if size > limit:
        raise TagsTooLargeError(f"the tags take {size} bytes; the limit is {limit}")


def parse_extras(data: bytes, preamble: Preamble) -> bool:
    """Adds each intact part to the header, and says whether that was all of them."""
    header, is_whole = preamble.header, len(data) == preamble.extra_bytes
    for kind, content in _parts(data, preamble):
        try:
            if kind == _TAGS:
                tags = _object(content)
                "".join(tags.values())  # Fails on anything but text.
                header.tags.update(tags)
            elif kind == _DETAILS:
                header.details.update(_object(content))
            elif kind == _PICTURE:
                facts, image = content.split(b"\0", 1)
                header.pictures.append(Picture(image, _object(facts)))
            elif kind == _EDGE and len(content) == header.edge_bytes:
                header.first_samples[:] = content
            elif kind in (None, _EDGE):
                is_whole = False
        except (ValueError, TypeError, RecursionError):
            is_whole = False
    return is_whole


def _parts(data: bytes, preamble: Preamble) -> Iterator[tuple[bytes | None, bytes]]:
    """Each part's kind and content. A damaged one has no kind."""
    if preamble.version == 1 and data:
        yield _TAGS if is_intact(data, preamble.seed) else None, data[:-CHECKSUM_BYTES]
        return
    start = 0
    for _ in range(MAX_PARTS):
        if len(data) - start < _PART.size:
            break
        kind, size = _PART.unpack_from(data, start)
        part = data[start : start + _PART.size + size + CHECKSUM_BYTES]
        yield kind if is_intact(part, preamble.seed) else None, part[_PART.size : -CHECKSUM_BYTES]
        start += len(part)
    if start < len(data):
        yield None, b""


def _object(content: bytes) -> dict[str, Any]:
    _check_size(len(content), MAX_JSON_BYTES)
    value = json.loads(content.decode())
    if not isinstance(value, dict):
        raise ValueError("not an object")
    _json(value)  # Fails on half a surrogate pair, and on NaN.
    return value
