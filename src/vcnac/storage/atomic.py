"""Files that appear whole or not at all."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


@contextmanager
def atomic_write(path: str | Path) -> Iterator[BinaryIO]:
    """A binary file that takes the name `path` only if the block ends without an exception."""
    path = Path(path)
    if path.exists() and not path.is_file():  # Renaming over /dev/null or a named pipe would destroy it.
        with path.open("wb") as file:
            yield file
        return
    path = path.resolve()
    # Not tempfile: its files are private to their owner, whatever the umask says.
    temporary = path.with_name(f".vcnac-{os.urandom(6).hex()}.part")
    try:
        with temporary.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)
    except OSError as error:
        if error.errno and error.filename in (None, str(temporary)):
            raise OSError(error.errno, error.strerror, str(path)) from error
        raise
    finally:
        temporary.unlink(missing_ok=True)
