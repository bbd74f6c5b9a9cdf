"""Where a run starts from, and with which settings."""

import logging
from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path

from vcnac.model import weights
from vcnac.settings import updated
from vcnac.train import checkpoint
from vcnac.train.checkpoint import Checkpoint
from vcnac.train.config import TrainConfig

log = logging.getLogger(__name__)


def starting_point(
    run: Path, preset: TrainConfig | None, settings: Mapping[str, object], start: Path | None = None
) -> Checkpoint:
    """The checkpoint in `run` if there is one; else step 0, with the weights in `start` or with none.

    `settings` override those of the `preset`.
    """
    if (run / checkpoint.FILE_NAME).exists():
        return _resumed(Checkpoint.load(run), preset, settings)
    if (run / weights.FILE_NAME).exists():
        raise ValueError(f"{run} holds a model but no checkpoint; start a new run from it with --from")
    preset = preset or TrainConfig()
    if start is None:
        return Checkpoint(updated(preset, settings), 0, {})
    trained, _ = weights.load_model(start)
    if trained.config.streams != preset.model.streams:
        raise ValueError(f"{start} has {trained.config.streams} streams; name a --preset of that kind")
    config = updated(replace(preset, model=trained.config, guide_share=0.0), settings)
    if config.model != trained.config:
        raise ValueError(f"the model settings differ from those of {start}")
    log.info("starting from the codec weights of %s; optimisers and any discriminators start afresh", start)
    return Checkpoint(config, 0, {"model": trained.state_dict()})


def _resumed(saved: Checkpoint, preset: TrainConfig | None, settings: Mapping[str, object]) -> Checkpoint:
    config = updated(saved.config, settings)
    before, now = asdict(saved.config), asdict(config)
    changed = [
        name for name in before if before[name] != now[name] and name not in ("steps", "checkpoint_steps")
    ]
    if preset and preset.model.streams != config.model.streams:
        changed.append("the preset")
    if changed:
        raise ValueError(f"this run began with other settings for {', '.join(changed)}; use a new folder")
    log.info("carrying on from step %d", saved.step)
    return replace(saved, config=config)
