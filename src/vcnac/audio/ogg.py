"""Ogg's pages, and the links of a chain: whole recordings that follow one another in a file or broadcast."""

from collections.abc import Iterator
from itertools import groupby
from typing import BinaryIO

SIGNATURE = b"OggS\0"
PAGE_HEADER = 27
LARGEST_PAGE = PAGE_HEADER + 255 + 255 * 255
_FIRST_PAGE = SIGNATURE + b"\2"


def links(file: BinaryIO) -> Iterator["Link"]:
    """A file that is no chain has one link. Each can be read only until the next is asked for."""
    for _, pages in groupby(_numbered_pages(file), key=lambda numbered: numbered[0]):
        yield Link(page for _, page in pages)


class Link:
    """Reads like a pipe."""

    def __init__(self, pages: Iterator[bytes]) -> None:
        self.pages = pages
        self._unread = b""

    def read(self, count: int) -> bytes:
        page = self._unread or next(self.pages, b"")
        self._unread = page[count:]
        return page[:count]


def _numbered_pages(file: BinaryIO) -> Iterator[tuple[int, bytes]]:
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
    while held := held + file.read(PAGE_HEADER - len(held)):
        if held.startswith(SIGNATURE):
            table = file.read(held[-1])
            yield held + table + file.read(sum(table))
            held = b""
        else:
            scrap, letter, rest = held[1:].partition(SIGNATURE[:1])
            yield held[:1] + scrap
            held = letter + rest
