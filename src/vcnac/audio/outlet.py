"""Keeps a file's errors away from PyAV, which prints a traceback for each one that FFmpeg goes on after."""

from collections.abc import Callable
from typing import BinaryIO

from vcnac.storage.pipes import can_seek


class Outlet:
    """Stands in for a file. After an error it discards everything, and `flush` raises that error."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._error: OSError | None = None

    def write(self, data: bytes) -> int:
        return self._attempt(lambda: self._file.write(data), len(data))

    def seek(self, offset: int, whence: int = 0) -> int:
        return self._attempt(lambda: self._file.seek(offset, whence), offset)

    def tell(self) -> int:
        return self._attempt(self._file.tell, 0)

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
