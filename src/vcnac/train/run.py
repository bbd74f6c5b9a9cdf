"""Opens a run's folder: where the run starts from, with which settings, and on what data."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

from vcnac.model import weights
from vcnac.model.shipped import FILE_NAME, SHIPPED, earlier_path, file_id, model_path
from vcnac.runtime.processes import process_group
from vcnac.storage.atomic import locked_folder, remove_unfinished
from vcnac.storage.settings import updated
from vcnac.train import checkpoint
from vcnac.train.cache import remove_stale_shards
from vcnac.train.checkpoint import Checkpoint
from vcnac.train.config import TrainConfig, preset_named
from vcnac.train.corpus import Corpus
from vcnac.train.inheritance import inherited
from vcnac.train.monitor import LOG_NAME, Monitor
from vcnac.train.sources import find_sources
from vcnac.train.trainer import Trainer

log = logging.getLogger(__name__)

CACHE_NAME = "audio"
DEFAULT_START = "shipped"
"""Names the model that is the default when a run begins."""


@contextmanager
def open_run(
    run: Path,
    data: Path,
    *,
    preset: str | None = None,
    settings: Mapping[str, object] | None = None,
    start: str | Path | None = None,
    validation: Path | None = None,
    cache: Path | None = None,
    device: str | None = None,
) -> Iterator[Trainer]:
    """A trainer for the folder `run`. Every mistake in the arguments shows before any audio is decoded."""
    with process_group(device) as group, ExitStack() as lock:
        if not group.leads:
            logging.getLogger("vcnac").setLevel(logging.ERROR)
        log.debug("finding the audio")
        sources, held_out = find_sources(data), find_sources(validation) if validation else None
        plan = partial(starting_point, run, preset, settings or {}, start)
        if not run.exists():
            plan()  # so that a mistake leaves no folder behind
        group.from_leader(lambda: lock.enter_context(locked_folder(run)))
        point = plan()
        if point.step:
            log.info("carrying on from step %d", point.step)
        elif start:
            log.info("starting from the weights of %s; optimisers and any discriminators start afresh", start)
        audio = cache or run / CACHE_NAME
        with group.leader_first():
            corpus, monitor = Corpus(sources, audio), None
            if group.leads:
                scored = Corpus(held_out, audio) if held_out else corpus
                monitor = Monitor(scored, run, point.step, group.device)
                remove_unfinished(run)
                if not cache:
                    remove_stale_shards(audio)
        log.debug("building the model")
        torch.set_flush_denormal(True)  # tiny gradients are otherwise many times slower on a CPU
        products = torch.backends.cuda.matmul
        precision, products.fp32_precision = products.fp32_precision, "tf32"
        try:
            yield Trainer(point, corpus, run, group, monitor)
        finally:
            torch.set_flush_denormal(False)
            products.fp32_precision = precision


def starting_point(
    run: Path, preset: str | None, settings: Mapping[str, object], start: str | Path | None
) -> Checkpoint:
    """The checkpoint in `run` if there is one; else step 0, with the weights in `start` or with none.

    `settings` override those of the `preset`.
    """
    if (run / checkpoint.FILE_NAME).exists():
        return _resumed(Checkpoint.load(run), preset, settings, start)
    if (run / FILE_NAME).exists():
        raise ValueError(f"{run} holds a model but no checkpoint; start a new run from it in another folder")
    if (run / LOG_NAME).exists():  # A run writes its log only after its first checkpoint.
        raise ValueError(f"{run} holds a {LOG_NAME} but no checkpoint; move it, or use another folder")
    trained, start_id = (
        weights.load_model(None if start == DEFAULT_START else start) if start else (None, None)
    )
    preset = preset or ("v2" if trained and trained.config.closed_loop else "default")
    base, origin = preset_named(preset), {"--preset": preset, "--from": start_id}
    if trained is None:
        return _new(updated(base, settings), origin, {})
    if trained.config.streams != base.model.streams:
        raise ValueError(f"{start} has {trained.config.streams} streams; name a preset of that kind")
    if base.model.closed_loop and not trained.config.closed_loop:
        config = updated(replace(base, guide_share=0.0), settings)
        return _new(config, origin, {"model": inherited(trained, config.model, config.seed)})
    config = updated(replace(base, model=trained.config, guide_share=0.0), settings)
    if config.model != trained.config:
        raise ValueError(f"the model settings differ from those of {start}")
    return _new(config, origin, {"model": trained.state_dict()})


def _new(
    config: TrainConfig, origin: dict[str, str | None], parts: dict[str, dict[str, Tensor]]
) -> Checkpoint:
    return Checkpoint(config, origin, round(config.guide_share * config.steps), 0, parts)


def _resumed(
    saved: Checkpoint, preset: str | None, settings: Mapping[str, object], start: str | Path | None
) -> Checkpoint:
    config = updated(saved.config, settings)
    before, now = asdict(saved.config), asdict(config)
    changed = [
        name for name in before if before[name] != now[name] and name not in ("steps", "checkpoint_steps")
    ]
    if preset not in (None, saved.origin["--preset"]):
        changed.append("the preset")
    if start and not _has_named(start, saved.origin["--from"]):
        changed.append("the starting model")
    if changed:
        raise ValueError(f"this run began with other settings for {', '.join(changed)}; use a new folder")
    return replace(saved, config=config)


def _has_named(start: str | Path, model_id: str | None) -> bool:
    """Now or earlier: an upgrade changes the default model, and more training changes a run's."""
    if start == DEFAULT_START:
        return model_id in SHIPPED.values()
    path = model_path(start)
    return model_id is not None and (file_id(path) == model_id or earlier_path(path, model_id) is not None)
