"""The store's format: a folder of Parquet files, each of which says what made it. See docs/tokens.md."""

import json
import zlib
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from vcnac.codes import Codes
from vcnac.dsp import rates
from vcnac.layouts import groups_of, layout_named
from vcnac.model.shipped import described
from vcnac.storage.atomic import atomic_write

CONSTANT_VERSION, VARIABLE_VERSION = 1, 2
"""Only a variable rate needs the second, which the first release would take for damage."""
GROUP_TOKENS = 2**16
"""Reading one clip means reading its whole row group."""

_KEY = b"vcnac-tokens"
_CHECKSUMS_KEY = b"vcnac-checksums"
_OPTIONS = ("vbr", "layout", "downmix", "track")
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
_LISTING_COLUMNS = ["path", "layout", "frames", "model"]
_CODES_COLUMNS = ["layout", "sample_rate", "samples", "tokens"]


class FileVersion(NamedTuple):
    """One version of an audio file. Its path is relative to the corpus, with forward slashes."""

    path: str
    size: int | None = None
    mtime_ns: int | None = None


@dataclass(frozen=True)
class Origin:
    """What all the shards of a store have in common."""

    model_id: str
    codebooks: int
    """For each group; on average, if a layout's groups share them or the rate varies."""
    vbr: bool = False
    layout: str | None = None
    downmix: str | None = None
    track: int | None = None
    """These three say how the files were read."""

    @property
    def options(self) -> dict[str, object]:
        """Those that are set."""
        return {name: value for name in _OPTIONS if (value := getattr(self, name))}

    def __str__(self) -> str:
        options = [name if value is True else f"{name} {value}" for name, value in self.options.items()]
        coding = f"model {described(self.model_id)} at {rates.bitrate_of(self.codebooks):g} kbit/s"
        return f"{coding} ({', '.join(options)})" if options else coding


@dataclass(frozen=True)
class Shard:
    """A shard as its footer described it when it was opened."""

    path: Path
    origin: Origin
    group_rows: tuple[int, ...]
    checksums: tuple[int, ...]
    """Of the listing, then of each row group's codes. Parquet's own leave out the footer and page headers.

    The first release wrote none.
    """


def find_shards(store: Path) -> list[Path]:
    return sorted(path for path in store.glob("*.parquet") if not path.name.startswith((".", "_")))


def stored_origin(store: Path) -> Origin | None:
    """None for a store that has no clips yet."""
    shards = find_shards(store)
    return read_listing(shards[0])[0].origin if shards else None


def read_listing(path: Path) -> tuple[Shard, pa.Table]:
    """The shard, and each of its clips' path, layout and frames."""
    with _opened(path) as file:
        shard = _described(path, file.metadata)
        listing = file.read(_LISTING_COLUMNS, use_threads=False)
        _verify(shard, 0, listing.select(_LISTING_COLUMNS), sum(shard.group_rows))
        # These two catch such damage in a shard without checksums.
        _require(set(listing["model"].unique().to_pylist()) <= {shard.origin.model_id})
        _require(pc.count_distinct(listing["path"]).as_py() == len(listing))
    return shard, listing


def read_group(shard: Shard, group: int) -> pa.Table:
    """What `codes_of` needs of one row group."""
    if shard.path.exists():
        with _opened(shard.path) as file:
            if _described(shard.path, file.metadata) == shard:
                return _read_group(file, shard, group, _CODES_COLUMNS)
    raise ValueError(f"{shard.path.parent} has changed since it was opened; open it again")


def read_rows(path: Path) -> tuple[Shard, pa.Table]:
    """The shard and all that it holds, verified."""
    shard, _ = read_listing(path)
    with _opened(path) as file:
        table = pa.concat_tables(_read_group(file, shard, group) for group in range(file.num_row_groups))
        # Columns that another program added are kept.
        schema = pa.schema([*_SCHEMA, *(field for field in table.schema if field.name not in _SCHEMA.names)])
        return shard, table.select(schema.names).cast(schema)


def check_origin(shard: Shard, wanted: Origin) -> None:
    if shard.origin != wanted:
        raise ValueError(f"{shard.path} was made with {shard.origin}, not {wanted}; a store cannot hold both")


class _ForeignShardError(ValueError):
    """A file that may well be intact, but that this program does not know."""


@contextmanager
def _opened(path: Path) -> Iterator[pq.ParquetFile]:
    """A shard, in which damage raises ValueError."""
    try:
        with pq.ParquetFile(path, page_checksum_verification=True) as file:
            yield file
    # A flipped bit in the footer can rename a column, or change its type.
    except (pa.ArrowException, OSError, ValueError, LookupError, TypeError) as error:
        # Arrow reports bad content as an OSError too, without a number.
        if getattr(error, "errno", None) or isinstance(error, _ForeignShardError):
            raise
        raise ValueError(f"{path} is damaged; delete it, and `vcnac tokenize` makes it again") from error


def _described(path: Path, footer: pq.FileMetaData) -> Shard:
    metadata = footer.metadata or {}
    if _KEY not in metadata:
        raise _ForeignShardError(f"{path} is not part of a vcnac token store")
    description = json.loads(metadata[_KEY])
    if description["version"] not in (CONSTANT_VERSION, VARIABLE_VERSION):
        raise _ForeignShardError(f"{path} is of version {description['version']}; upgrade vcnac to read it")
    options = {name: description[name] for name in _OPTIONS if name in description}
    return Shard(
        path,
        Origin(description["model"], description["codebooks"], **options),
        tuple(footer.row_group(group).num_rows for group in range(footer.num_row_groups)),
        tuple(json.loads(metadata.get(_CHECKSUMS_KEY, "[]"))),
    )


def _read_group(file: pq.ParquetFile, shard: Shard, group: int, columns: list[str] | None = None) -> pa.Table:
    table = file.read_row_group(group, columns, use_threads=False)
    _verify(shard, 1 + group, table.select(_CODES_COLUMNS), shard.group_rows[group])
    for layout, rows in zip(
        table["layout"].to_pylist(), pc.list_value_length(table["tokens"]).to_pylist(), strict=True
    ):
        is_fixed = _groups(layout) == 1 and not shard.origin.vbr
        _require(rows == shard.origin.codebooks if is_fixed else rows % _groups(layout) == 0)
    return table


def _groups(layout: str) -> int:
    return len(groups_of(layout_named(layout)))


def _verify(shard: Shard, part: int, table: pa.Table, rows: int) -> None:
    _require(len(table) == rows)
    _require(not shard.checksums or shard.checksums[part] == _checksum(table, shard.origin))


def _require(is_intact: bool) -> None:
    if not is_intact:
        raise ValueError("the shard contradicts itself")


def _checksum(table: pa.Table, origin: Origin) -> int:
    checksum = origin.codebooks
    for column in table.columns:
        values = column.combine_chunks()
        while pa.types.is_list(values.type):
            values = values.flatten()
        if pa.types.is_string(values.type):
            checksum = zlib.crc32("\0".join(values.to_pylist()).encode(), checksum)
        else:
            checksum = zlib.crc32(values.to_numpy().astype("<i8"), checksum)
    return checksum


def row_of(source: FileVersion, codes: Codes) -> dict[str, object]:
    return dict(zip(SOURCE_COLUMNS, source, strict=True)) | {
        "layout": codes.layout,
        "sample_rate": codes.sample_rate,
        "samples": codes.samples,
        "frames": codes.tokens.shape[-1],
        "tokens": list(codes.tokens.flatten(0, -2).numpy(force=True).astype(np.int16)),
    }


def table_of(rows: Sequence[dict[str, object]], origin: Origin) -> pa.Table:
    return pa.Table.from_pylist([row | {"model": origin.model_id} for row in rows], _SCHEMA)


def codes_of(table: pa.Table, row: int, origin: Origin) -> Codes:
    codebooks = table["tokens"][row].values
    layout, sample_rate, samples = (table[name][row].as_py() for name in _CODES_COLUMNS[:3])
    shape = rates.token_shape(_groups(layout), len(codebooks) // _groups(layout), -1)
    tokens = codebooks.flatten().to_numpy().reshape(shape)
    return Codes(tokens, layout, sample_rate, samples, origin.model_id)


def write_shard(path: Path, table: pa.Table, origin: Origin) -> None:
    version = VARIABLE_VERSION if origin.vbr else CONSTANT_VERSION
    description = {
        "version": version,
        "model": origin.model_id,
        "codebooks": origin.codebooks,
        **origin.options,
    }
    schema = table.schema.with_metadata({_KEY: json.dumps(description)})
    checksums = [_checksum(table.select(_LISTING_COLUMNS), origin)]
    # Tokens are nearly random, so a dictionary packs them and compression gains next to nothing.
    with (
        atomic_write(path) as file,
        pq.ParquetWriter(file, schema, compression="none", write_page_checksum=True) as writer,
    ):
        for start, stop in _row_groups(
            table["frames"].to_numpy() * pc.list_value_length(table["tokens"]).to_numpy()
        ):
            writer.write_table(table[start:stop].cast(schema))
            checksums.append(_checksum(table[start:stop].select(_CODES_COLUMNS), origin))
        # Not in the schema, which other programs copy when they rewrite the rows.
        writer.add_key_value_metadata({_CHECKSUMS_KEY: json.dumps(checksums)})


def rewrite_shard(path: Path, dropped: Collection[int], added: Sequence[dict[str, object]] = ()) -> None:
    """Drops the rows with those numbers and adds others, in one step."""
    shard, table = read_rows(path)
    kept = table.filter(~np.isin(np.arange(len(table)), list(dropped)))
    if table := pa.concat_tables([kept, table_of(added, shard.origin)], promote_options="default"):
        write_shard(path, table, shard.origin)
    else:
        path.unlink()


def rows_with(path: Path, names: Collection[str]) -> list[int]:
    """The numbers of the shard's rows that hold the clips of those paths."""
    return [row for row, name in enumerate(read_listing(path)[1]["path"].to_pylist()) if name in names]


def _row_groups(sizes: np.ndarray) -> Iterator[tuple[int, int]]:
    """A long clip gets a group to itself, so that it does not slow the reading of short ones."""
    start = held = 0
    for row, size in enumerate(sizes):
        if held and held + size > GROUP_TOKENS:
            yield start, row
            start, held = row, 0
        held += size
    yield start, len(sizes)
