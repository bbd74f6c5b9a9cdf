"""Ogg's pages, and the links of a chain: whole recordings that follow one another in a file or broadcast."""

import zlib
from collections.abc import Iterator
from typing import BinaryIO

SIGNATURE = b"OggS\0"
_PAGE_HEADER = 27
_FIRST_PAGE = SIGNATURE + b"\2"
_LAST_PAGE_FLAG = 4
_MIRRORED = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))


def first_damage(file: BinaryIO) -> int | None:
    """Where the first broken page starts. FFmpeg would leave out its audio without a word."""
    position, has_ended = 0, False
    for page in _pages(file):
        if page.startswith(SIGNATURE):
            if not _is_intact(page):
                return position
            has_ended = bool(page[len(SIGNATURE)] & _LAST_PAGE_FLAG)
        elif not has_ended:  # After a link's end, taggers may have appended anything.
            return position
        position += len(page)
    return None


def _is_intact(page: bytes) -> bool:
    """Ogg's CRC is zlib's with the bits in the other order, and without the inversions."""
    blanked = page[:22] + bytes(4) + page[26:]
    checksum = zlib.crc32(blanked.translate(_MIRRORED), 0xFFFFFFFF) ^ 0xFFFFFFFF
    return checksum.to_bytes(4).translate(_MIRRORED) == page[22:26]


def numbered_pages(file: BinaryIO) -> Iterator[tuple[int, bytes]]:
    """Each page with its link's number. A link opens with the first pages of all its streams."""
    number, was_first = 0, True
    for page in _pages(file):
        is_first = page.startswith(_FIRST_PAGE)
        number += is_first and not was_first
        was_first = is_first
        yield number, page


def _pages(file: BinaryIO) -> Iterator[bytes]:
    """All of the file, a page at a time. Damage between pages is passed on in scraps."""
    held = b""
    while held := held + file.read(_PAGE_HEADER - len(held)):
        if held.startswith(SIGNATURE):
            table = file.read(held[-1])
            yield held + table + file.read(sum(table))
            held = b""
        else:
            scrap, letter, rest = held[1:].partition(SIGNATURE[:1])
            yield held[:1] + scrap
            held = letter + rest
