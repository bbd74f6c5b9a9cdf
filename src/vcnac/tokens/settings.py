"""What a run is asked for, completed from the store, so that a rerun needs none of its options again."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path

import msgspec

from vcnac.audio import ReadOptions
from vcnac.dsp import rates
from vcnac.layouts import layout_named
from vcnac.layouts.names import check_layout_name
from vcnac.storage.atomic import atomic_write
from vcnac.tokens.shards import Origin, stored_origin

_RUNS_RECORD = ".runs.jsonl"
"""A line for each change of the settings in which a store's clips may differ. The last one holds."""


@dataclass(frozen=True)
class Request:
    """None stands for the store's own setting, or for the default if the store is new."""

    codebooks: int | None = None
    vbr: bool | None = None
    layout: str | None = None
    downmix: str | None = None
    track: int | None = None
    effort: int | None = None
    recover: bool | None = None

    def __post_init__(self) -> None:
        if self.layout is not None:
            check_layout_name(self.layout)
        if self.downmix is not None:
            layout_named(self.downmix)
        if self.track is not None and self.track < 1:
            raise ValueError(f"the track must be a number from 1, not {self.track}")


@dataclass(frozen=True)
class Run:
    """The settings that may change, since they leave a clip the same audio at the same rate."""

    effort: int = rates.DEFAULT_EFFORT
    recover: bool = False


@dataclass(frozen=True)
class Settings:
    origin: Origin
    run: Run

    @property
    def rate(self) -> rates.Rate:
        return rates.Rate(codebooks=self.origin.codebooks, vbr=self.origin.vbr)

    @property
    def reading(self) -> ReadOptions:
        origin = self.origin
        downmix = layout_named(origin.downmix) if origin.downmix else None
        return ReadOptions(
            track=origin.track, layout=origin.layout, downmix=downmix, recover=self.run.recover
        )


def settled(request: Request, store: Path, model_id: str) -> Settings:
    """A request that contradicts the store gives another origin, which its shards then refuse."""
    given = {name: value for name, value in asdict(request).items() if value is not None}
    of_run = {name: given.pop(name) for name in asdict(Run()) if name in given}
    origin = stored_origin(store) or Origin(model_id, rates.DEFAULT_CODEBOOKS)
    *_, last = Run(), *_runs(store)
    return Settings(replace(origin, model_id=model_id, **given), replace(last, **of_run))


def record_run(store: Path, run: Run) -> None:
    if (runs := _runs(store))[-1:] != [run]:
        with atomic_write(store / _RUNS_RECORD) as file:
            file.write(msgspec.json.Encoder().encode_lines([*runs, run]))


def _runs(store: Path) -> list[Run]:
    record = store / _RUNS_RECORD
    try:
        return msgspec.json.Decoder(Run).decode_lines(record.read_bytes()) if record.exists() else []
    except msgspec.DecodeError as error:
        raise ValueError(
            f"{record} is damaged; delete it, and give the effort and recovery settings again"
        ) from error
