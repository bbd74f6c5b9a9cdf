"""Compares a store with its corpus: drops the rows that are out of date, and lists the files to code."""

from dataclasses import dataclass
from pathlib import Path

from vcnac.audio import find_audio
from vcnac.tokens.shards import SOURCE_COLUMNS, Origin, Source, check_origin, find_shards, opened, write_shard


@dataclass(frozen=True)
class Plan:
    sources: list[Source]
    """New and changed files, and those that failed before."""
    unchanged: int
    missing: int
    """Rows whose file is no longer in the corpus."""


def find_sources(corpus: Path) -> dict[str, Source]:
    """Each file as it is before it is read, so that a change during the run shows in the next one."""
    if not corpus.is_dir():
        raise ValueError(f"{corpus} is not a folder")
    sources = {}
    for path in find_audio(corpus):
        name, status = path.relative_to(corpus).as_posix(), path.stat()
        sources[name] = Source(name, status.st_size, status.st_mtime_ns)
    if not sources:
        raise ValueError(f"{corpus} has no audio files")
    return sources


def prepare_store(store: Path, origin: Origin, sources: dict[str, Source], prune: bool) -> Plan:
    """An old row goes before its successor is written, so no moment sees a path twice."""
    shards = find_shards(store)
    check_origin(shards, origin)
    for unfinished in store.glob(".vcnac-*.part"):
        unfinished.unlink()
    kept: set[str] = set()
    missing = 0
    for shard in shards:
        keep = []
        for row in _sources_in(shard):
            present = row.path in sources
            missing += not present
            keep.append(row.path not in kept and (sources[row.path] == row if present else not prune))
            if keep[-1]:
                kept.add(row.path)
        _keep_rows(shard, keep, origin)
    left = [source for source in sources.values() if source.path not in kept]
    return Plan(left, len(sources) - len(left), missing)


def _sources_in(shard: Path) -> list[Source]:
    with opened(shard) as file:
        return list(map(Source, *file.read(SOURCE_COLUMNS).to_pydict().values()))


def _keep_rows(shard: Path, keep: list[bool], origin: Origin) -> None:
    if not any(keep):
        shard.unlink()
    elif not all(keep):
        with opened(shard) as file:
            table = file.read().filter(keep)
        write_shard(shard, table, origin)
