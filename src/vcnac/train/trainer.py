"""The training loop."""

import json
import logging
from collections.abc import Iterator, Mapping
from dataclasses import asdict, replace
from pathlib import Path

import torch

from vcnac.devices import usable_device
from vcnac.model import weights
from vcnac.model.spectral import SpectralModel
from vcnac.settings import updated
from vcnac.train import checkpoint
from vcnac.train.batches import draw_batch
from vcnac.train.checkpoint import Checkpoint
from vcnac.train.config import TrainConfig
from vcnac.train.corpus import Corpus
from vcnac.train.objective import Objective
from vcnac.train.optimiser import Optimiser
from vcnac.train.sources import Source

log = logging.getLogger(__name__)

MAX_BAD_STEPS = 20
"""Non-finite steps in a row after which the run gives up."""


class Trainer:
    """One run, kept in the folder `run`. If that holds a checkpoint, the run carries on from it.

    `settings` override those of the `preset`. A new run starts from the weights in `start`, if given.
    """

    def __init__(
        self,
        sources: list[Source],
        run: Path,
        preset: TrainConfig,
        settings: Mapping[str, object],
        start: Path | None = None,
        device: str | None = None,
        cache: Path | None = None,
    ) -> None:
        self.run, self.step = run, 0
        saved = Checkpoint.load(run) if (run / checkpoint.FILE_NAME).exists() else None
        if saved:
            self.config, state = _resumed_config(saved, settings), saved.model
            log.info("carrying on from step %d", saved.step)
        elif (run / weights.FILE_NAME).exists():
            raise ValueError(f"{run} holds a model but no checkpoint; start a new run from it with --from")
        elif start:
            trained, _ = weights.load_model(start)
            self.config, state = (
                updated(replace(preset, model=trained.config, guide_share=0.0), settings),
                trained.state_dict(),
            )
            if self.config.model != trained.config:
                raise ValueError(f"the model settings differ from those of {start}")
            log.info("starting from the weights of %s, with a new optimiser", start)
        else:
            self.config, state = updated(preset, settings), None

        torch.set_flush_denormal(True)  # tiny gradients are otherwise many times slower on a CPU
        torch.manual_seed(self.config.seed)
        self.model = SpectralModel(self.config.model)
        if state:
            self.model.load_state_dict(state)
        self.objective = Objective(self.model, self.config.loss, self.config.mixed_precision).to(
            usable_device(device)
        )
        self.optimiser = Optimiser(self.model, self.config)
        if saved:
            self.optimiser.load(saved.optimiser)
            self.step = saved.step
        run.mkdir(parents=True, exist_ok=True)
        self.corpus = Corpus(sources, cache or run / "audio")

    def steps(self) -> Iterator[float]:
        """Trains to the end, yielding each step's loss."""
        records, bad_steps = [], 0
        while self.step < self.config.steps:
            audio, codebooks = draw_batch(self.corpus, self.config, self.step, self.model.margin)
            guide_only = self.step < self.config.guide_share * self.config.steps
            terms = self.objective(audio.to(self.model.device), codebooks, guide_only)
            loss = torch.stack(list(terms.values())).sum()
            loss.backward()
            bad_steps = 0 if self.optimiser.update(self.step) else bad_steps + 1
            if bad_steps == MAX_BAD_STEPS:
                raise ValueError(f"the loss is not finite at step {self.step}; try a lower learning_rate")
            self.step += 1
            losses = {name: round(term.item(), 4) for name, term in terms.items()}
            records.append({"step": self.step, "channels": audio.shape[1], "codebooks": codebooks, **losses})
            if not bad_steps and (
                self.step % self.config.checkpoint_steps == 0 or self.step == self.config.steps
            ):
                self._save(records)
                records = []
            yield loss.item()

    def _save(self, records: list[dict[str, float]]) -> None:
        Checkpoint(self.config, self.step, self.model.state_dict(), self.optimiser.state()).save(self.run)
        weights.save_model(self.model, self.run / weights.FILE_NAME)
        with (self.run / "losses.jsonl").open("a") as file:
            file.writelines(json.dumps(record) + "\n" for record in records)


def _resumed_config(saved: Checkpoint, settings: Mapping[str, object]) -> TrainConfig:
    config = updated(saved.config, settings)
    before, now = asdict(saved.config), asdict(replace(config, steps=saved.config.steps))
    if changed := [name for name in before if before[name] != now[name]]:
        raise ValueError(f"this run began with other settings for {', '.join(changed)}; use a new folder")
    return config
