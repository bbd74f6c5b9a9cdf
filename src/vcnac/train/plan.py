"""Where a run starts from, and with which settings."""

import logging
from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path

from torch import Tensor

from vcnac.model import weights
from vcnac.model.shipped import FILE_NAME
from vcnac.storage.settings import updated
from vcnac.train import checkpoint
from vcnac.train.checkpoint import Checkpoint
from vcnac.train.config import TrainConfig, preset_named
from vcnac.train.monitor import LOG_NAME

log = logging.getLogger(__name__)


def starting_point(
    run: Path, preset: str | None, settings: Mapping[str, object], start: Path | None
) -> Checkpoint:
    """The checkpoint in `run` if there is one; else step 0, with the weights in `start` or with none.

    `settings` override those of the `preset`.
    """
    base = preset_named(preset or "default")
    trained, start_id = weights.load_model(start) if start else (None, None)
    if (run / checkpoint.FILE_NAME).exists():
        return _resumed(Checkpoint.load(run), {"--preset": preset, "--from": start_id}, settings)
    if (run / FILE_NAME).exists():
        raise ValueError(f"{run} holds a model but no checkpoint; start a new run from it with --from")
    if (run / LOG_NAME).exists():  # A run writes its log only after its first checkpoint.
        raise ValueError(f"{run} holds a {LOG_NAME} but no checkpoint; move it, or use another folder")
    origin = {"--preset": preset or "default", "--from": start_id}
    if trained is None:
        return _new(updated(base, settings), origin, {})
    if trained.config.streams != base.model.streams:
        raise ValueError(f"{start} has {trained.config.streams} streams; name a --preset of that kind")
    config = updated(replace(base, model=trained.config, guide_share=0.0), settings)
    if config.model != trained.config:
        raise ValueError(f"the model settings differ from those of {start}")
    log.info("starting from the codec weights of %s; optimisers and any discriminators start afresh", start)
    return _new(config, origin, {"model": trained.state_dict()})


def _new(
    config: TrainConfig, origin: dict[str, str | None], parts: dict[str, dict[str, Tensor]]
) -> Checkpoint:
    return Checkpoint(config, origin, round(config.guide_share * config.steps), 0, parts)


def _resumed(saved: Checkpoint, origin: dict[str, str | None], settings: Mapping[str, object]) -> Checkpoint:
    config = updated(saved.config, settings)
    before, now = asdict(saved.config), asdict(config)
    changed = [
        name for name in before if before[name] != now[name] and name not in ("steps", "checkpoint_steps")
    ]
    changed += [option for option, value in origin.items() if value not in (None, saved.origin[option])]
    if changed:
        raise ValueError(f"this run began with other settings for {', '.join(changed)}; use a new folder")
    log.info("carrying on from step %d", saved.step)
    return replace(saved, config=config)
