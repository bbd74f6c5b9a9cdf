"""Folders that one process at a time writes to."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout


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
