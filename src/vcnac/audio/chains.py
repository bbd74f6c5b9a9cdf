"""Splits an input that holds several whole recordings, its links, into files that FFmpeg can open."""

import io
from collections.abc import Iterator
from io import BufferedReader
from itertools import accumulate, groupby, pairwise

from vcnac.audio import mp3, ogg


class Link:
    """Reads like a pipe."""

    def __init__(self, pieces: Iterator[bytes]) -> None:
        self.pieces = pieces
        self._unread = b""

    def read(self, count: int) -> bytes:
        piece = self._unread or next(self.pieces, b"")
        self._unread = piece[count:]
        return piece[:count]


def find_links(file: BufferedReader, start: bytes) -> Iterator[Link] | None:
    """None if the format has no chains. Each link can be read only until the next is asked for."""
    if start.startswith(ogg.SIGNATURE):
        numbered = ogg.numbered_pages(file)
    elif mp3.may_start(start):
        numbered = mp3.numbered_pieces(file)
    else:
        return None
    return (Link(piece for _, piece in link) for _, link in groupby(numbered, key=lambda pair: pair[0]))


def spans(links: Iterator[Link], start: int = 0) -> list[tuple[int, int]]:
    """Where each link starts and ends, in bytes."""
    return list(pairwise(accumulate((sum(map(len, link.pieces)) for link in links), initial=start)))


class Window:
    """A span of an open file, as a file of its own."""

    def __init__(self, file: BufferedReader, start: int, end: int) -> None:
        self._file, self._start, self._end = file, start, end
        file.seek(start)

    def read(self, count: int) -> bytes:
        return self._file.read(max(0, min(count, self._end - self._file.tell())))

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        origin = {io.SEEK_SET: self._start, io.SEEK_CUR: self._file.tell(), io.SEEK_END: self._end}[whence]
        return self._file.seek(origin + offset) - self._start

    def tell(self) -> int:
        return self._file.tell() - self._start
