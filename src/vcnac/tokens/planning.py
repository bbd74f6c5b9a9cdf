"""Compares a store with its corpus: drops the rows that are out of date, and lists the files to code."""

from dataclasses import dataclass
from pathlib import Path

from vcnac.audio import find_audio
from vcnac.storage.folders import is_dangling
from vcnac.tokens.provenance import check_corpus, remember_corpus
from vcnac.tokens.reading import Failure
from vcnac.tokens.shards import SOURCE_COLUMNS, Origin, Source, check_origin, find_shards, opened, write_shard


@dataclass(frozen=True)
class Listing:
    """What a corpus holds."""

    folder: Path
    sources: dict[str, Source]
    unreachable: dict[str, Failure]
    """Such as dangling links. They may be back unchanged, so their rows stay."""


@dataclass(frozen=True)
class Plan:
    sources: list[Source]
    """New and changed files, and those that failed before."""
    changed: set[str]
    unreachable: list[Failure]
    unchanged: int
    missing: int
    """Rows whose file is no longer in the corpus."""


def list_corpus(corpus: Path) -> Listing:
    """Each file as it is before it is read, so that a change during the run shows in the next one."""
    if not corpus.is_dir():
        raise ValueError(f"{corpus} is not a folder")
    if not (paths := find_audio(corpus)):
        raise ValueError(f"{corpus} has no audio files")
    listing = Listing(corpus, {}, {})
    for path in paths:
        name = path.relative_to(corpus).as_posix()
        try:
            status = path.stat()
            listing.sources[name] = Source(name, status.st_size, status.st_mtime_ns)
        except OSError as error:
            listing.unreachable[name] = Failure.of(Source(name), error)
    return listing


def prepare_store(store: Path, origin: Origin, corpus: Listing, prune: bool, moved: bool) -> Plan:
    """An old row goes before its successor is written, so no moment sees a path twice."""
    shards, sources = find_shards(store), corpus.sources
    check_origin(shards, origin)
    rows = {shard: _sources_in(shard) for shard in shards}
    unmatched = {row.path for held in rows.values() for row in held if sources.get(row.path) != row}
    changed = unmatched & sources.keys()
    missing = unmatched - changed - corpus.unreachable.keys()
    dropped = changed | missing if prune else changed
    _check_links(corpus.folder, dropped)
    if dropped and not moved:
        check_corpus(store, corpus.folder, dropped)

    remember_corpus(store, corpus.folder, has_all_clips=moved or not unmatched)
    for unfinished in store.glob(".vcnac-*.part"):
        unfinished.unlink()
    kept: set[str] = set()
    for shard, held in rows.items():
        keep = []
        for row in held:
            keep.append(row.path not in kept and row.path not in dropped)
            if keep[-1]:
                kept.add(row.path)
        _keep_rows(shard, keep, origin)
    left = [source for source in sources.values() if source.path not in kept]
    return Plan(left, changed, list(corpus.unreachable.values()), len(sources) - len(left), len(missing))


def _check_links(corpus: Path, dropped: set[str]) -> None:
    """The files of a linked folder are not gone just because its disk is not mounted."""
    for folder in sorted({corpus / parent for path in dropped for parent in Path(path).parents}):
        if is_dangling(folder):
            raise ValueError(f"the link {folder} leads nowhere; mend it, or delete it to prune its clips")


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
