"""Which audio files to train on, and what kind of sound each holds."""

from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path

from vcnac.audio import find_audio
from vcnac.storage.settings import read_toml, updated

KINDS = ("speech", "music", "effects")
UNSORTED = "any"
"""The kind of a plain folder: it may stand in for every other."""


@dataclass(frozen=True)
class SourceTable:
    """One `[[source]]` of a data file."""

    path: str = ""
    kind: str = UNSORTED
    weight: float = 1.0
    exclude: tuple[str, ...] = ()


@dataclass(frozen=True)
class DataSource:
    kind: str
    weight: float
    """Its share of the excerpts of its kind."""
    files: list[Path]


def find_sources(data: Path) -> list[DataSource]:
    """`data` is a TOML file, a folder with `speech`, `music` and `effects` in it, or a plain folder."""
    if data.is_file():
        if data.suffix.lower() != ".toml":
            raise ValueError(f"the data must be a folder or a .toml file, not {data}")
        return _listed_in(data)
    by_kind: dict[str, list[Path]] = {}
    for file in _files_in(data):
        top = file.relative_to(data).parts[0].lower()
        by_kind.setdefault(top if top in KINDS else UNSORTED, []).append(file)
    return [DataSource(kind, 1.0, files) for kind, files in by_kind.items()]


def _listed_in(path: Path) -> list[DataSource]:
    tables = read_toml(path)
    if list(tables) != ["source"] or not isinstance(tables["source"], list) or not tables["source"]:
        raise ValueError(f"{path} must hold [[source]] tables and nothing else")
    sources = []
    for table in (updated(SourceTable(), entry, "source.") for entry in tables["source"]):
        if not table.path or table.kind not in (*KINDS, UNSORTED) or not table.weight > 0:
            raise ValueError(
                f"{path}: {table} needs a path, a weight above 0 and a kind among {', '.join(KINDS)}"
            )
        folder = path.parent / Path(table.path).expanduser()
        sources.append(DataSource(table.kind, table.weight, _files_in(folder, table.exclude)))
    return sources


def _files_in(folder: Path, exclude: tuple[str, ...] = ()) -> list[Path]:
    if not folder.is_dir():
        raise ValueError(f"the data folder {folder} does not exist")
    files = [
        file
        for file in find_audio(folder)
        if not any(fnmatch(file.relative_to(folder).as_posix(), pattern) for pattern in exclude)
    ]
    if not files:
        raise ValueError(f"there are no audio files in {folder}")
    return files
