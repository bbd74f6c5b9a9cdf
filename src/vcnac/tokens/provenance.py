"""Remembers a store's corpus. Rows have relative paths, so another folder's files could pass for its own."""

import os
from collections.abc import Collection
from pathlib import Path

from vcnac.storage.atomic import atomic_write

_RECORD = ".corpus"
"""Names the folder that all the clips came from. If there is no one such folder, it is absent."""


def check_corpus(store: Path, corpus: Path, at_stake: Collection[str]) -> None:
    """Only the folder that the clips came from may replace or prune them."""
    if (known := _remembered(store)) != corpus.resolve():
        raise ValueError(
            f"{store} holds clips from {known or 'elsewhere'}, and {corpus} would replace or prune"
            f" {len(at_stake)} of them, such as {min(at_stake)}; use another store,"
            " or --force if the corpus has moved"
        )


def remember_corpus(store: Path, corpus: Path, has_all_clips: bool) -> None:
    if _remembered(store) == corpus.resolve():
        return
    if has_all_clips:
        with atomic_write(store / _RECORD) as file:
            file.write(os.fsencode(corpus.resolve()))
    else:  # The store now mixes folders, and none of them may drop another's clips.
        (store / _RECORD).unlink(missing_ok=True)


def _remembered(store: Path) -> Path | None:
    record = store / _RECORD
    return Path(os.fsdecode(record.read_bytes())) if record.exists() else None
