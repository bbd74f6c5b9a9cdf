"""Writes safely: files that appear whole or not at all, in folders that one process at a time holds."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from filelock import FileLock, Timeout


@contextmanager
def atomic_write(path: str | Path, replace: bool = True) -> Iterator[BinaryIO]:
    """A binary file that takes the name `path` only if the block ends without an exception.

    It keeps the permissions of a file that it replaces. Without `replace`, a file of that name raises
    FileExistsError, even one that appeared during the block.
    """
    path = Path(path)
    if path.exists() and not path.is_file():  # Renaming over /dev/null or a named pipe would destroy it.
        with path.open("wb") as file:
            yield file
        return
    path = path.resolve()
    # Not tempfile: its files are private to their owner, whatever the umask says.
    temporary = path.with_name(f".vcnac-{os.urandom(6).hex()}.part")
    try:
        with _create_like(path, temporary) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if replace:
            temporary.replace(path)
        else:
            _take_free_name(temporary, path)
    except OSError as error:
        if error.errno and error.filename in (None, str(temporary)):
            raise OSError(error.errno, error.strerror, str(path)) from error
        raise
    finally:
        temporary.unlink(missing_ok=True)


def _create_like(old: Path, new: Path) -> BinaryIO:
    """A private file's successor is private from its first moment."""
    if not old.exists():
        return new.open("xb")
    status = old.stat()
    mode = stat.S_IMODE(status.st_mode)
    file = open(new, "xb", opener=lambda name, flags: os.open(name, flags, mode))  # noqa: SIM115
    with suppress(OSError):  # Some file systems have no permissions, and only root may name any owner.
        new.chmod(mode)
        if hasattr(os, "chown"):
            os.chown(new, -1, status.st_gid)
            os.chown(new, status.st_uid, -1)
    return file


def _take_free_name(temporary: Path, path: Path) -> None:
    try:
        os.link(temporary, path)  # Unlike a rename, this fails if the name is taken.
    except OSError:  # Or there are no hard links, as on FAT. Creating the file tells which.
        path.touch(exist_ok=False)
        temporary.replace(path)


@contextmanager
def locked_folder(folder: Path, wait: bool = False) -> Iterator[None]:
    """Makes the folder and holds it. The system releases the lock when its process dies."""
    if folder.exists() and not folder.is_dir():
        raise ValueError(f"{folder} must be a folder, and is not one")
    folder.mkdir(parents=True, exist_ok=True)
    try:
        held = FileLock(folder / ".lock").acquire(timeout=-1 if wait else 0)
    except Timeout:
        raise ValueError(f"another run is writing to {folder}") from None
    with held:
        yield


def remove_unfinished(folder: Path) -> None:
    """Clears up the atomic writes of a process that was killed. The caller must hold the folder."""
    for unfinished in folder.glob(".vcnac-*.part"):
        unfinished.unlink()
