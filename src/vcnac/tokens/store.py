"""A store as a PyTorch dataset."""

from functools import lru_cache
from pathlib import Path

import numpy as np
import pyarrow as pa
from torch.utils.data import Dataset

from vcnac.codes import Codes
from vcnac.tokens.shards import check_origin, codes_of, find_shards, opened, origin_of


class TokenStore(Dataset[Codes]):
    """The clips of a store, in order of path. Tokens are read on demand, and no file is held open."""

    def __init__(self, path: str | Path) -> None:
        self._shards = find_shards(Path(path).absolute())
        if not self._shards:
            raise ValueError(f"{path} is not a token store: there are no .parquet files in it")
        origin = origin_of(self._shards[0])
        check_origin(self._shards, origin)
        listings = [_listing(shard, number) for number, shard in enumerate(self._shards)]
        self._shard_rows = [len(listing) for listing in listings]
        # Which shard a clip is in depends on how the work was divided. The order should not.
        listing = pa.concat_tables(listings).sort_by("path")
        self._places = np.stack([listing[name].to_numpy() for name in ("shard", "group", "row")], 1)

        self.model_id, self.codebooks = origin.model_id, origin.codebooks
        self.paths: list[str] = listing["path"].to_pylist()
        self.layouts: list[str] = listing["layout"].to_pylist()
        self.frames: list[int] = listing["frames"].to_pylist()

    def __len__(self) -> int:
        return len(self._places)

    def __getitem__(self, index: int) -> Codes:
        if not hasattr(index, "__index__"):
            raise ValueError(f"a store's index is a whole number, not {index!r}")
        shard, group, row = self._places[int(index)].tolist()
        return codes_of(_row_group(self._shards[shard], self._shard_rows[shard], group), row)


def _listing(shard: Path, number: int) -> pa.Table:
    with opened(shard) as file:
        table = file.read(["path", "layout", "frames"], use_threads=False)
        sizes = [file.metadata.row_group(group).num_rows for group in range(file.num_row_groups)]
    return (
        table.append_column("shard", [np.full(len(table), number)])
        .append_column("group", [np.repeat(np.arange(len(sizes)), sizes)])
        .append_column("row", [np.concatenate([np.arange(size) for size in sizes])])
    )


@lru_cache(8)  # Reading in order meets the same few groups again and again.
def _row_group(shard: Path, rows: int, group: int) -> pa.Table:
    if shard.exists():
        with opened(shard) as file:
            if file.metadata.num_rows == rows:  # A shard changes only by losing rows.
                columns = ["layout", "sample_rate", "samples", "tokens"]
                return file.read_row_group(group, columns, use_threads=False)
    raise ValueError(f"{shard.parent} has changed since it was opened; open it again")
