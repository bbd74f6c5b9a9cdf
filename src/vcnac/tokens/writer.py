"""Adds clips to a store, a whole shard at a time."""

import os
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Self

import torch

from vcnac.codes import Codes
from vcnac.dsp.rates import PAD
from vcnac.model.shipped import SHIPPED, described
from vcnac.tokens.shards import (
    FileVersion,
    Origin,
    find_shards,
    rewrite_shard,
    row_of,
    rows_with,
    table_of,
    write_shard,
)

SHARD_TOKENS = 2**22
SHARD_ROWS = 4096
FIRST_WAIT_SECONDS, LONGEST_WAIT_SECONDS = 4, 60
"""The wait between shards doubles: a run killed early still gets somewhere, and a long one makes few."""


class ShardWriter:
    """Leaving the `with` block saves what is held, whatever the reason for leaving.

    `homes` gives the shard of each clip that is to be replaced. Its successor goes into that same shard, so
    that at every moment the store holds exactly one of the two.
    """

    def __init__(self, store: Path, origin: Origin, homes: Mapping[str, Path]) -> None:
        self._store, self._origin, self._homes = store, origin, homes
        self._rows: dict[str, dict[str, object]] = {}
        self._tokens = self._shards = 0
        self._wait, self._last_saved = FIRST_WAIT_SECONDS, time.monotonic()
        # Writers need not agree on names, and sorting by name keeps each one's shards in order.
        self._name = os.urandom(6).hex()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._save()

    def add(self, clips: Iterable[tuple[FileVersion, Codes]]) -> None:
        for source, codes in clips:
            self._rows[source.path] = row_of(source, codes)
            self._tokens += codes.tokens.numel()
            if self._tokens >= SHARD_TOKENS or len(self._rows) >= SHARD_ROWS:
                self._save()
        if time.monotonic() - self._last_saved >= self._wait:
            self._save()
            self._wait = min(2 * self._wait, LONGEST_WAIT_SECONDS)

    def _save(self) -> None:
        # Let go of the rows first: after Ctrl-C in mid-write, `__exit__` must not write them again.
        rows, self._rows, self._tokens = self._rows, {}, 0
        by_home: dict[Path | None, dict[str, dict[str, object]]] = defaultdict(dict)
        for path, row in rows.items():
            by_home[self._homes.get(path)][path] = row
        for home, alike in by_home.items():
            if home:
                rewrite_shard(home, rows_with(home, alike), list(alike.values()))
            else:
                shard = self._store / f"{self._name}-{self._shards:05}.parquet"
                write_shard(shard, table_of(list(alike.values()), self._origin), self._origin)
                self._shards += 1
            self._last_saved = time.monotonic()


def write_store(
    store: str | Path, clips: Iterable[tuple[str | Path, Codes]], model_id: str | None = None
) -> None:
    """Makes a new store of (path, codes) pairs. `model_id` is needed if the codes do not know their model."""
    if not isinstance(model_id, str | None):
        raise ValueError(f"model_id must be a string, such as codec.model_id, not {type(model_id).__name__}")
    store = Path(store)
    if find_shards(store):
        raise ValueError(f"{store} already holds a token store")
    named: dict[FileVersion, Codes] = {}
    for path, codes in clips:
        source = FileVersion(Path(path).as_posix())
        if not isinstance(codes, Codes) or source in named:
            raise ValueError(f"{path} must come once, with its Codes")
        named[source] = codes
    codebooks, vbr = _common_rate(list(named.values()))
    origin = Origin(_common_model([codes.model for codes in named.values()], model_id), codebooks, vbr)
    store.mkdir(parents=True, exist_ok=True)
    with ShardWriter(store, origin, {}) as writer:
        writer.add(named.items())


def _common_rate(clips: list[Codes]) -> tuple[int, bool]:
    """The store's codebooks, and whether they are the mean of a variable rate."""
    if any(map(_varies, clips)):
        return max(
            1, round(float(torch.cat([codes.counts.flatten() for codes in clips]).double().mean()))
        ), True
    counts = set(map(_codebooks, clips))
    if len(counts) != 1:
        raise ValueError(f"a store needs clips with one number of codebooks, not {sorted(counts) or 'none'}")
    return counts.pop(), False


def _varies(codes: Codes) -> bool:
    """At a constant rate a lone group's frames are full, and several groups share the same total in each."""
    if codes.tokens.ndim == 2:
        return bool((codes.tokens[-1] == PAD).any())
    return len(codes.counts.sum(0).unique()) > 1


def _codebooks(codes: Codes) -> int:
    is_shared = codes.tokens.ndim > 2 and codes.tokens.numel()
    return round(float(codes.counts.double().mean())) if is_shared else codes.tokens.shape[-2]


def _common_model(known: list[str | None], given: str | None) -> str:
    if given is None and None in known:
        raise ValueError("not all the codes know their model, so give model_id")
    models = {SHIPPED.get(model, model) for model in (given, *known) if model is not None}
    if len(models) > 1:
        raise ValueError(f"a store has one model, not {' and '.join(map(described, sorted(models)))}")
    return models.pop()
