"""Tells files from pipes."""

import os
import stat
from typing import IO


def can_seek(file: IO[bytes]) -> bool:
    """`seekable()` is not enough: on Windows it is true of a pipe, where a seek then does nothing."""
    try:
        return file.seekable() and stat.S_ISREG(os.fstat(file.fileno()).st_mode)
    except (AttributeError, OSError):  # It has no descriptor, like a file in memory or in an archive.
        return file.seekable()
