"""MP3 files that were joined end to end, as by `cat`, and are told apart by their ID3v2 tags."""

import re
from collections.abc import Iterator
from io import BufferedReader

_TAG = re.compile(rb"ID3[\x02-\x04]\x00.[\x00-\x7f]{4}", re.DOTALL)
_TAG_HEADER = 10
_FRAME = re.compile(rb"\xff[\xe2\xe3\xf2\xf3\xfa\xfb]")


def may_start(start: bytes) -> bool:
    return bool(_TAG.match(start) or _FRAME.match(start))


def numbered_pieces(file: BufferedReader) -> Iterator[tuple[int, bytes]]:
    """All of the input, each piece with its file's number. A file opens with a tag that a frame follows."""
    number, has_audio, held = 0, False, b""
    while True:
        if _TAG.match(held):
            size = _TAG_HEADER + sum(byte << 7 * place for place, byte in enumerate(held[9:5:-1]))
            held += file.read(max(0, size + 2 - len(held)))
            if has_audio and _FRAME.match(held, size):
                number, has_audio = number + 1, False
        else:
            more = b"" if _TAG.search(held) else file.read1()
            held += more
            tag = _TAG.search(held)
            # The last few bytes may be the start of a tag.
            size = tag.start() if tag else max(0, len(held) - _TAG_HEADER * bool(more))
            has_audio = has_audio or any(held[:size])
        if not held:
            return
        if size:
            yield number, held[:size]
        held = held[size:]
