"""Inputs and outputs: finds them, plans where they go, and tells files from pipes."""

import os
import stat
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO

type Wanted = Callable[[Path], bool]


class OutputExistsError(ValueError):
    """It was found before any work was done."""


def find_files(folder: Path, is_wanted: Wanted) -> tuple[list[Path], int]:
    """The wanted files, sorted, and the number passed over. A folder that cannot be listed raises OSError.

    It looks at any depth, and through links. Hidden files and folders are left out: macOS puts a
    "._name.wav" beside each recording. A dangling link is kept, so that reading it gives an error.
    """
    found = _walk(folder, ()) if folder.is_dir() else ()
    files = [path for path in found if path.is_file() or is_dangling(path)]
    wanted = sorted(filter(is_wanted, files))
    return wanted, len(files) - len(wanted)


def is_dangling(path: Path) -> bool:
    return path.is_symlink() and not path.exists()


def _walk(folder: Path, entered: tuple[Path, ...]) -> Iterator[Path]:
    real = folder.resolve()
    if any(earlier.is_relative_to(real) for earlier in entered):  # A link back up, which would never end.
        return
    for path in folder.iterdir():
        if not path.name.startswith("."):
            with suppress(FileNotFoundError):
                path.lstat()  # is_dir and is_file hide errors, and a forbidden file would seem to be gone.
            yield from _walk(path, (*entered, real)) if path.is_dir() else [path]


def mirror(folder: Path, sources: list[Path], output: Path, suffix: str) -> list[tuple[Path, Path]]:
    """Each source under `folder`, with the same place under `output` and `suffix` for its extension."""
    if output.exists() and not output.is_dir():
        raise ValueError(f"the output of the folder {folder} must be a folder, and {output} is not one")
    return [(source, (output / source.relative_to(folder)).with_suffix(suffix)) for source in sources]


def check_outputs(pairs: Iterable[tuple[Path, Path]], force: bool) -> None:
    """Refuse (input, output) pairs that would lose a file, before any work is done."""
    sources: dict[str, Path] = {}
    for source, output in pairs:
        # The usual file systems of macOS and Windows ignore case.
        name = str(output) if sys.platform == "linux" else str(output).casefold()
        if sources.setdefault(name, source) != source:
            raise ValueError(
                f"{sources[name]} and {source} would both be written to {output}; rename or move one"
            )
        if output.is_dir():
            raise ValueError(f"the output {output} is a folder")
        if output.parent.is_file():
            raise ValueError(f"{output.parent} is not a folder")
        if output.is_file() and source.exists() and output.samefile(source):
            raise ValueError(f"the output {output} is the input")
        check_replaceable([output], force)


def check_replaceable(outputs: Iterable[Path], force: bool) -> None:
    for output in outputs:
        if output.is_file() and not force:
            raise OutputExistsError(f"{output} exists")


def can_seek(file: IO[bytes]) -> bool:
    """`seekable()` is also true where a seek does nothing: of a pipe on Windows, and of output after `>>`."""
    try:
        return file.seekable() and stat.S_ISREG(os.fstat(file.fileno()).st_mode) and not _appends(file)
    except (AttributeError, OSError):  # It has no descriptor, like a file in memory or in an archive.
        return file.seekable()


def _appends(file: IO[bytes]) -> bool:
    if sys.platform == "win32":
        return False
    import fcntl

    return bool(fcntl.fcntl(file, fcntl.F_GETFL) & os.O_APPEND)
