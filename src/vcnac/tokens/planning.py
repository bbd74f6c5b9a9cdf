"""Compares a store with its corpus: lists the files to code and the clips to prune."""

import os
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from vcnac.audio.demuxing import is_audio
from vcnac.storage.atomic import atomic_write, remove_unfinished
from vcnac.storage.paths import find_files, is_dangling
from vcnac.tokens.reading import Failure
from vcnac.tokens.shards import (
    SOURCE_COLUMNS,
    FileVersion,
    Origin,
    check_origin,
    find_shards,
    read_rows,
    rewrite_shard,
    rows_with,
)

_CORPUS_RECORD = ".corpus"
"""Names the folder that all the clips came from. If there is no one such folder, it is absent.

Rows have relative paths, so another folder's files could pass for the store's own.
"""


class OtherCorpusError(ValueError):
    """A folder would replace or prune clips that did not come from it."""


@dataclass(frozen=True)
class Listing:
    """What a corpus holds."""

    folder: Path
    sources: dict[str, FileVersion]
    unreachable: dict[str, Failure]
    """Such as dangling links. They may be back unchanged, so their rows stay."""
    passed_over: int


@dataclass(frozen=True)
class Plan:
    new: list[FileVersion]
    """Files with no clip yet."""
    changed: dict[Path, list[FileVersion]]
    """By the shard that holds their old clips. Only one process may rewrite a shard."""
    unreachable: list[Failure]
    unchanged: int
    missing: dict[Path, set[str]]
    """Each shard's clips whose file is no longer in the corpus."""
    passed_over: int


def list_corpus(corpus: Path) -> Listing:
    """Each file as it is before it is read, so that a change during the run shows in the next one."""
    if not corpus.is_dir():
        raise ValueError(f"{corpus} is not a folder")
    paths, passed_over = find_files(corpus, is_audio)
    if not paths:
        raise ValueError(f"{corpus} has no audio files")
    listing = Listing(corpus, {}, {}, passed_over)
    for path in paths:
        name = path.relative_to(corpus).as_posix()
        try:
            status = path.stat()
            listing.sources[name] = FileVersion(name, status.st_size, status.st_mtime_ns)
        except OSError as error:
            listing.unreachable[name] = Failure.of(FileVersion(name), error)
    return listing


def prepare_store(store: Path, origin: Origin, corpus: Listing, prune: bool, moved: bool) -> Plan:
    """Verifies the whole store, and leaves it with one row for each of its paths."""
    sources = corpus.sources
    rows = {shard: _versions_in(shard, origin) for shard in find_shards(store)}
    places = _chosen_rows(rows, sources)
    held = {path: rows[shard][row] for path, (shard, row) in places.items()}
    unmatched = {path for path, version in held.items() if sources.get(path) != version}
    changed = unmatched & sources.keys()
    missing = unmatched - changed - corpus.unreachable.keys()
    repeats = {
        shard: {row: version for row, version in enumerate(versions) if places[version.path] != (shard, row)}
        for shard, versions in rows.items()
    }
    # Unless it is known to be a mere copy, a repeat may be the only clip of some other recording.
    rivals = {
        version.path
        for versions in repeats.values()
        for version in versions.values()
        if version != held[version.path] or version.size is None
    }
    at_stake = changed | rivals | (missing if prune else set())
    _check_links(corpus.folder, at_stake)
    if at_stake and not moved:
        _check_corpus(store, corpus.folder, at_stake)

    _remember_corpus(store, corpus.folder, has_all_clips=moved or not unmatched)
    remove_unfinished(store)
    for shard, versions in repeats.items():
        if versions:
            rewrite_shard(shard, versions)
    new = [source for path, source in sources.items() if path not in held]
    unchanged = len(sources) - len(new) - len(changed)
    unreachable = list(corpus.unreachable.values())
    plan = Plan(new, defaultdict(list), unreachable, unchanged, defaultdict(set), corpus.passed_over)
    for path in sorted(changed):
        plan.changed[places[path][0]].append(sources[path])
    for path in missing:
        plan.missing[places[path][0]].add(path)
    return plan


def prune_store(plan: Plan) -> None:
    for shard, paths in plan.missing.items():
        rewrite_shard(shard, rows_with(shard, paths))


def _versions_in(path: Path, origin: Origin) -> list[FileVersion]:
    shard, table = read_rows(path)
    check_origin(shard, origin)
    return list(map(FileVersion, *table.select(SOURCE_COLUMNS).to_pydict().values()))


def _chosen_rows(
    rows: dict[Path, list[FileVersion]], sources: dict[str, FileVersion]
) -> dict[str, tuple[Path, int]]:
    """Each path's shard and row. Of several, as a copied shard leaves, it is one that matches the file."""
    places: dict[str, tuple[Path, int]] = {}
    for shard, versions in rows.items():
        for row, version in enumerate(versions):
            if version.path not in places or version == sources.get(version.path):
                places[version.path] = shard, row
    return places


def _check_links(corpus: Path, dropped: set[str]) -> None:
    """The files of a linked folder are not gone just because its disk is not mounted."""
    for folder in sorted({corpus / parent for path in dropped for parent in Path(path).parents}):
        if is_dangling(folder):
            raise ValueError(f"the link {folder} leads nowhere; mend it, or delete it to prune its clips")


def _check_corpus(store: Path, corpus: Path, at_stake: Collection[str]) -> None:
    """Only the folder that the clips came from may replace or prune them."""
    if (known := _remembered(store)) != corpus.resolve():
        raise OtherCorpusError(
            f"{store} holds clips from {known or 'elsewhere'}, and {corpus} would replace or prune"
            f" {len(at_stake)} of them, such as {min(at_stake)}"
        )


def _remember_corpus(store: Path, corpus: Path, has_all_clips: bool) -> None:
    if _remembered(store) == corpus.resolve():
        return
    if has_all_clips:
        with atomic_write(store / _CORPUS_RECORD) as file:
            file.write(os.fsencode(corpus.resolve()))
    else:  # The store now mixes folders, and none of them may drop another's clips.
        (store / _CORPUS_RECORD).unlink(missing_ok=True)


def _remembered(store: Path) -> Path | None:
    record = store / _CORPUS_RECORD
    return Path(os.fsdecode(record.read_bytes())) if record.exists() else None
