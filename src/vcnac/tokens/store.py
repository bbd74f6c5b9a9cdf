"""A store as a PyTorch dataset."""

from functools import lru_cache
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch
from torch.utils.data import Dataset

from vcnac.codes import Codes
from vcnac.tokens.shards import Shard, check_origin, codes_of, find_shards, read_group, read_listing


class TokenStore(Dataset[Codes]):
    """The clips of a store, in order of path. Tokens are read on demand, and no file is held open."""

    def __init__(self, path: str | Path) -> None:
        opened = [read_listing(shard) for shard in find_shards(Path(path).absolute())]
        if not opened:
            raise ValueError(f"{path} is not a token store: there are no .parquet files in it")
        self._shards = [shard for shard, _ in opened]
        origin = self._shards[0].origin
        for shard in self._shards:
            check_origin(shard, origin)
        listings = [_with_places(listing, shard, number) for number, (shard, listing) in enumerate(opened)]
        # Which shard a clip is in depends on how the work was divided. The order should not.
        listing = pa.concat_tables(listings).sort_by("path")
        places = np.stack([listing[name].to_numpy() for name in ("shard", "group", "row")], 1)
        is_first = self._first_of_each(listing["path"].to_pylist(), places)
        listing, self._places = listing.filter(is_first), places[is_first]

        self.model_id, self.codebooks, self.options = origin.model_id, origin.codebooks, origin.options
        self.paths: list[str] = listing["path"].to_pylist()
        self.layouts: list[str] = listing["layout"].to_pylist()
        self.frames: list[int] = listing["frames"].to_pylist()

    def __len__(self) -> int:
        return len(self._places)

    def __getitem__(self, index: int) -> Codes:
        if not hasattr(index, "__index__"):
            raise ValueError(f"a store's index is a whole number, not {index!r}")
        return self._codes_at(self._places[int(index)])

    def _codes_at(self, place: np.ndarray) -> Codes:
        number, group, row = place.tolist()
        shard = self._shards[number]
        return codes_of(_cached_group(shard, group), row, shard.origin)

    def _first_of_each(self, paths: list[str], places: np.ndarray) -> np.ndarray:
        """Which rows to serve. A copied shard repeats its clips, but two clips of one path are ambiguous."""
        is_first = np.array([earlier != path for earlier, path in pairwise([None, *paths])])
        for index in np.flatnonzero(~is_first):
            pair = places[index - 1 : index + 1]
            if not _is_same(*map(self._codes_at, pair)):
                one, other = (self._shards[number].path for number in pair[:, 0])
                raise ValueError(
                    f"{one} and {other} hold different clips of {paths[index]};"
                    " `vcnac tokenize` keeps the one that matches its file"
                )
        return is_first


def _with_places(listing: pa.Table, shard: Shard, number: int) -> pa.Table:
    sizes = shard.group_rows
    return (
        listing.append_column("shard", [np.full(len(listing), number)])
        .append_column("group", [np.repeat(np.arange(len(sizes)), sizes)])
        .append_column("row", [np.concatenate([np.arange(size) for size in sizes])])
    )


def _is_same(one: Codes, other: Codes) -> bool:
    is_alike = (one.layout, one.sample_rate, one.samples) == (other.layout, other.sample_rate, other.samples)
    return is_alike and torch.equal(one.tokens, other.tokens)


_cached_group = lru_cache(8)(read_group)  # Reading in order meets the same few groups again and again.
