"""The store's format: a folder of Parquet files, each of which says what made it. See docs/tokens.md."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from vcnac.codes import Codes
from vcnac.dsp import rates
from vcnac.storage.atomic import atomic_write

VERSION = 1
GROUP_TOKENS = 2**16
"""Reading one clip means reading its whole row group."""

_KEY = b"vcnac-tokens"
_SCHEMA = pa.schema(
    {
        "path": pa.string(),
        "layout": pa.string(),
        "sample_rate": pa.int32(),
        "samples": pa.int64(),
        "frames": pa.int64(),
        "tokens": pa.list_(pa.list_(pa.int16())),
        "model": pa.string(),
        "source_bytes": pa.int64(),
        "source_mtime_ns": pa.int64(),
    }
)
SOURCE_COLUMNS = ["path", "source_bytes", "source_mtime_ns"]


class Source(NamedTuple):
    """One version of an audio file. Its path is relative to the corpus, with forward slashes."""

    path: str
    size: int | None = None
    mtime_ns: int | None = None


@dataclass(frozen=True)
class Origin:
    """What all the shards of a store have in common."""

    model_id: str
    codebooks: int

    def __str__(self) -> str:
        return f"model {self.model_id} at {rates.bitrate_of(self.codebooks):g} kbit/s"


def find_shards(store: Path) -> list[Path]:
    return sorted(path for path in store.glob("*.parquet") if not path.name.startswith((".", "_")))


@contextmanager
def opened(shard: Path) -> Iterator[pq.ParquetFile]:
    """A shard, in which damage raises ValueError."""
    try:
        with pq.ParquetFile(shard, page_checksum_verification=True) as file:
            yield file
    except (pa.ArrowException, OSError) as error:
        if getattr(error, "errno", None):  # Arrow reports bad content as an OSError too, without a number.
            raise
        raise ValueError(f"{shard} is damaged; delete it, and `vcnac tokenize` makes it again") from error


def origin_of(shard: Path) -> Origin:
    with opened(shard) as file:
        metadata = file.metadata.metadata or {}
    try:
        description = json.loads(metadata[_KEY])
        if description["version"] != VERSION:
            raise ValueError(f"{shard} is of version {description['version']}; upgrade vcnac to read it")
        return Origin(description["model"], description["codebooks"])
    except (KeyError, TypeError, json.JSONDecodeError) as error:
        raise ValueError(f"{shard} is not part of a vcnac token store") from error


def check_origin(shards: list[Path], wanted: Origin) -> None:
    for shard in shards:
        if (found := origin_of(shard)) != wanted:
            raise ValueError(f"{shard} was made with {found}, not {wanted}; a store cannot hold both")


def row_of(source: Source, codes: Codes) -> dict[str, object]:
    return dict(zip(SOURCE_COLUMNS, source, strict=True)) | {
        "layout": codes.layout,
        "sample_rate": codes.sample_rate,
        "samples": codes.samples,
        "frames": codes.tokens.shape[1],
        "tokens": list(codes.tokens.numpy(force=True).astype(np.int16)),
    }


def table_of(rows: list[dict[str, object]], origin: Origin) -> pa.Table:
    return pa.Table.from_pylist([row | {"model": origin.model_id} for row in rows], _SCHEMA)


def codes_of(table: pa.Table, row: int) -> Codes:
    codebooks = table["tokens"][row].values
    tokens = codebooks.flatten().to_numpy().reshape(len(codebooks), -1)
    return Codes(tokens, *(table[name][row].as_py() for name in ("layout", "sample_rate", "samples")))


def write_shard(shard: Path, table: pa.Table, origin: Origin) -> None:
    description = {"version": VERSION, "model": origin.model_id, "codebooks": origin.codebooks}
    schema = _SCHEMA.with_metadata({_KEY: json.dumps(description)})
    # Tokens are nearly random, so a dictionary packs them and compression gains next to nothing.
    with (
        atomic_write(shard) as file,
        pq.ParquetWriter(file, schema, compression="none", write_page_checksum=True) as writer,
    ):
        for start, stop in _row_groups(table["frames"].to_numpy() * origin.codebooks):
            writer.write_table(table[start:stop].cast(schema))


def _row_groups(sizes: np.ndarray) -> Iterator[tuple[int, int]]:
    """A long clip gets a group to itself, so that it does not slow the reading of short ones."""
    start = held = 0
    for row, size in enumerate(sizes):
        if held and held + size > GROUP_TOKENS:
            yield start, row
            start, held = row, 0
        held += size
    yield start, len(sizes)
