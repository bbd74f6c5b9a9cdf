"""Splits a chained Ogg, or MP3 or AU files joined by `cat`, into its links: the whole recordings in it.

FFmpeg would decode every link with the first one's settings, which can give noise, and a header as audio.
"""

import re
import zlib
from collections.abc import Iterator
from io import BufferedReader
from itertools import groupby

from vcnac.audio.extent import Findings

_PAGE = b"OggS\0"
_PAGE_HEADER = 27
_FIRST_PAGE = _PAGE + b"\2"
_MIRRORED = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))
_TAG = re.compile(rb"ID3[\x02-\x04]\x00.([\x00-\x7f]{4})", re.DOTALL)
_AU = re.compile(rb"\.snd\0\0.{6}\0\0\0[\x01-\x1b]", re.DOTALL)
_AU_HEADER = 16
_MP3_FRAME = re.compile(rb"\xff[\xe2\xe3\xf2\xf3\xfa\xfb]")


def find_links(file: BufferedReader, start: bytes, findings: Findings) -> Iterator[Iterator[bytes]] | None:
    """None if the format has no chains. Each link can be read only until the next is asked for."""
    if start.startswith(_PAGE):
        numbered = _ogg_pieces(file, findings)
    elif _TAG.match(start) or _MP3_FRAME.match(start):
        numbered = _joined_pieces(file, _TAG)
    elif _AU.match(start):
        numbered = _joined_pieces(file, _AU)
    else:
        return None
    return ((piece for _, piece in link) for _, link in groupby(numbered, key=lambda pair: pair[0]))


def is_ogg_header(piece: bytes) -> bool:
    """A page with no time yet."""
    return piece.startswith(_PAGE) and int.from_bytes(piece[6:14], "little", signed=True) <= 0


def is_last_page(piece: bytes) -> bool:
    return piece.startswith(_PAGE) and bool(int.from_bytes(piece[5:6]) & 4)


def _ogg_pieces(file: BufferedReader, findings: Findings) -> Iterator[tuple[int, bytes]]:
    """Each page, or scrap between pages, with its link's number. A link opens with its streams' first pages.

    FFmpeg drops a broken page in silence, and no length shows the loss of the first or the last.
    """
    number, position, held, page, is_sound = 0, 0, b"", _FIRST_PAGE, True
    while held := held + file.read(_PAGE_HEADER - len(held)):
        if held.startswith(_PAGE):
            table = file.read(held[-1])
            piece, held = held + table + file.read(sum(table)), b""
            number += piece.startswith(_FIRST_PAGE) and not page.startswith(_FIRST_PAGE)
            page, is_intact = piece, _has_its_checksum(piece)
        else:
            scrap, letter, rest = held[1:].partition(_PAGE[:1])
            piece, held = held[:1] + scrap, letter + rest
            is_intact = is_last_page(page)  # After a link's end, taggers may have appended anything.
        if is_sound and not (is_sound := is_intact):
            findings.note_damage(f"the file is damaged or cut off in the page at byte {position}")
        position += len(piece)
        yield number, piece


def _has_its_checksum(page: bytes) -> bool:
    """Ogg's CRC is zlib's with the bits in the other order, and without the inversions."""
    blanked = page[:22] + bytes(4) + page[26:]
    checksum = zlib.crc32(blanked.translate(_MIRRORED), 0xFFFFFFFF) ^ 0xFFFFFFFF
    return checksum.to_bytes(4).translate(_MIRRORED) == page[22:26]


def _joined_pieces(file: BufferedReader, opening: re.Pattern[bytes]) -> Iterator[tuple[int, bytes]]:
    """All of the input, each piece with its link's number. A tag opens a link only if a frame follows it."""
    number, has_audio, held = 0, False, b""
    while True:
        if found := opening.match(held):
            stated = found[1] if opening is _TAG else b""
            size = found.end() + sum(byte << 7 * place for place, byte in enumerate(stated[::-1]))
            held += file.read(max(0, size + 2 - len(held)))
            if has_audio and (opening is _AU or _MP3_FRAME.match(held, size)):
                number, has_audio = number + 1, False
        else:
            more = b"" if opening.search(held) else file.read1()
            held += more
            found = opening.search(held)
            # The last few bytes may be the start of one.
            size = found.start() if found else max(0, len(held) - _AU_HEADER * bool(more))
            has_audio = has_audio or any(held[:size])
        if not held:
            return
        if size:
            yield number, held[:size]
        held = held[size:]
