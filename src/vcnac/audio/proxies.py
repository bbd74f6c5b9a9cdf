"""What PyAV is given in place of a file."""

import io
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO

from vcnac.storage.paths import can_seek


class Pipe(io.RawIOBase):
    """Pieces of bytes, as a file that cannot seek."""

    def __init__(self, pieces: Iterator[bytes]) -> None:
        self._pieces, self._unread = filter(None, pieces), memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        piece = self._unread or memoryview(next(self._pieces, b""))
        count = min(len(buffer), len(piece))
        buffer[:count], self._unread = piece[:count], piece[count:]
        return count


class Outlet:
    """Keeps a write error for `flush` to raise. PyAV would print a traceback, and FFmpeg go on.

    Positions count from where the file stood, as FFmpeg assumes.
    """

    def __init__(self, file: BinaryIO, edit_header: Callable[[bytes], bytes] | None = None) -> None:
        self._edit_header = edit_header
        self._file, self._origin = file, file.tell() if can_seek(file) else 0
        self._error: OSError | None = None

    def write(self, data: bytes) -> int:
        if self._edit_header:  # FFmpeg writes a header in one piece.
            data, self._edit_header = self._edit_header(data), None
        return self._attempt(lambda: self._file.write(data), len(data))

    def seek(self, offset: int, whence: int = 0) -> int:
        position = offset + self._origin * (whence == io.SEEK_SET)
        return self._attempt(lambda: self._file.seek(position, whence) - self._origin, offset)

    def tell(self) -> int:
        return self.seek(0, io.SEEK_CUR)

    def seekable(self) -> bool:
        return can_seek(self._file)

    def flush(self) -> None:
        if self._error:
            raise self._error
        self._file.flush()

    def _attempt(self, action: Callable[[], int], pretended: int) -> int:
        if not self._error:
            try:
                return action()
            except OSError as error:
                self._error = error
        return pretended
