"""Brings a store up to date with a folder of audio.

The shards are the only record of what is done, and each appears whole or not at all. So a run can be killed
at any moment, and the next need not know how the work was divided.
"""

import json
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from dataclasses import asdict, dataclass
from itertools import chain
from pathlib import Path

import numpy as np

from vcnac.audio import AudioReader
from vcnac.codec import Codec
from vcnac.codes import Codes
from vcnac.dsp import rates
from vcnac.files.encoding import encode_in_steps, open_encoder
from vcnac.layouts import MONO, Layout
from vcnac.runtime.processes import ProcessGroup
from vcnac.runtime.rate_control import rate_control
from vcnac.storage.atomic import atomic_write, locked_folder
from vcnac.tokens.planning import Plan, list_corpus, prepare_store, prune_store
from vcnac.tokens.reading import Failure, LoadedFile, read_batches
from vcnac.tokens.settings import Request, Settings, record_run, settled
from vcnac.tokens.shards import FileVersion
from vcnac.tokens.writer import ShardWriter

FAILURES = ".failures.jsonl"
"""Hidden, like the lock, or other readers would take it for data."""

type Progress = Callable[[int, int, list[Failure]], None]
"""Called with this process's files done, its files in all, and the failures since the last call."""
type Warn = Callable[[Path, str], None]
"""Called with a file, and what was chosen or mended in reading it."""


@dataclass(frozen=True)
class Tally:
    """Of all processes together."""

    added: int
    replaced: int
    seconds: float
    """Of the clips added and replaced."""
    unchanged: int
    missing: int
    failures: list[Failure]
    passed_over: int
    """Files that are not audio."""


def tokenize_folder(
    codec: Codec,
    corpus: str | Path,
    store: str | Path,
    request: Request | None = None,
    prune: bool = False,
    progress: Progress = lambda done, total, failures: None,
    moved: bool = False,
    group: ProcessGroup | None = None,
    warn: Warn = lambda path, warning: None,
) -> Tally:
    """Every process of `group` must call this.

    With `prune`, rows whose file is gone are dropped. With `moved`, `corpus` may replace and prune rows
    that came from another folder.
    """
    group = group or ProcessGroup(codec.model.device)
    corpus, store, request = Path(corpus), Path(store), request or Request()
    if len(set(group.from_all((codec.model_id, request)))) > 1:
        raise ValueError("the processes of this job have different models or options")
    with ExitStack() as lock:

        def prepare() -> tuple[Settings, Plan]:
            listing = list_corpus(corpus)
            settings = settled(request, store, codec.model_id)
            rates.check_effort(settings.run.effort)
            rate_control(codec.model, MONO, settings.rate)  # Refuses a rate that the model lacks.
            lock.enter_context(locked_folder(store))
            plan = prepare_store(store, settings.origin, listing, prune, moved)
            record_run(store, settings.run)
            return settings, plan

        settings, plan = group.from_leader(prepare)
        homes = {
            source.path: store / shard.name for shard, sources in plan.changed.items() for source in sources
        }
        share = [*chain.from_iterable(group.own_share([*plan.changed.values()])), *group.own_share(plan.new)]
        done, seconds = 0, 0.0
        failures = list(group.own_share(plan.unreachable))
        progress(done, len(share), failures.copy())
        with ShardWriter(store, settings.origin, homes) as writer:
            for coded, failed in _encode_all(codec, corpus, share, settings, warn):
                writer.add(coded)
                failures += failed
                done += len(coded) + len(failed)
                seconds += sum(codes.samples / codes.sample_rate for _, codes in coded)
                progress(done, len(share), failed)
        # All must wait here: torchrun ends the job as soon as one process exits with an error.
        results = group.from_all((seconds, failures))
        failures = sorted(failure for _, failed in results for failure in failed)
        if prune:  # Last, since a file that is gone may only have been renamed.
            group.from_leader(lambda: prune_store(plan))
        group.from_leader(lambda: _list_failures(store / FAILURES, failures))
    seconds = sum(seconds for seconds, _ in results)
    replaced = len(homes.keys() - {failure.path for failure in failures})
    added = len(plan.new) + len(homes) + len(plan.unreachable) - len(failures) - replaced
    missing = sum(map(len, plan.missing.values()))
    return Tally(added, replaced, seconds, plan.unchanged, missing, failures, plan.passed_over)


def _encode_all(
    codec: Codec, corpus: Path, sources: list[FileVersion], settings: Settings, warn: Warn
) -> Iterator[tuple[list[tuple[FileVersion, Codes]], list[Failure]]]:
    for batch in read_batches(corpus, sources, settings.reading):
        for clip in batch.clips:
            for warning in clip.warnings:
                warn(corpus / clip.source.path, warning)
        yield _encode_clips(codec, batch.clips, settings), batch.failures
        batch.clips.clear()  # Frees their audio while the long files are coded.
        for source in batch.long:
            try:
                codes, warnings = _encode_long(codec, corpus / source.path, settings)
                for warning in warnings:
                    warn(corpus / source.path, warning)
                yield [(source, codes)], []
            except (ValueError, OSError) as error:
                yield [], [Failure.of(source, error)]


def _encode_clips(
    codec: Codec, clips: list[LoadedFile], settings: Settings
) -> list[tuple[FileVersion, Codes]]:
    # One call takes one sample rate. Mono, stereo and 5.1 can share it; another layout must be named.
    calls: dict[tuple[int, Layout | None], list[LoadedFile]] = defaultdict(list)
    for clip in clips:
        calls[clip.sample_rate, None if clip.layout == clip.layout.coded else clip.layout].append(clip)
    coded: dict[FileVersion, Codes] = {}
    for (rate, layout), alike in calls.items():
        audio = [clip.audio for clip in alike]
        codes = codec.encode(audio, rate, layout=layout, effort=settings.run.effort, **asdict(settings.rate))
        coded.update(zip((clip.source for clip in alike), codes, strict=True))
    return [(clip.source, coded[clip.source]) for clip in clips]


def _encode_long(codec: Codec, path: Path, settings: Settings) -> tuple[Codes, list[str]]:
    """Also gives the reader's warnings."""
    # One buffer: many small arrays would pin the freed memory around them, over 100 MB an hour.
    frames = bytearray()
    with AudioReader(path, settings.reading) as reader:
        encoder, step = open_encoder(codec, reader, settings.rate, settings.run.effort)
        if settings.origin.vbr:
            with AudioReader(path, settings.reading) as first_pass:
                encoder.survey(first_pass.blocks(step))
        with closing(encode_in_steps(encoder, reader, step, clip=False)) as steps:
            for tokens, samples in steps:  # noqa: B007
                frames += tokens.T.astype(np.int16).tobytes()
    tokens = np.frombuffer(frames, np.int16).reshape(-1, *tokens.T.shape[1:]).T
    return Codes(tokens, reader.layout, reader.sample_rate, samples, codec.model_id), reader.warnings


def _list_failures(path: Path, failures: list[Failure]) -> None:
    if not failures:
        path.unlink(missing_ok=True)
        return
    with atomic_write(path) as file:
        file.writelines(f"{json.dumps(failure._asdict())}\n".encode() for failure in failures)
