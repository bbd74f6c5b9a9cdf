"""The training loop."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor, nn

from vcnac.model import weights
from vcnac.model.shipped import EARLIER, FILE_NAME, file_id
from vcnac.runtime.processes import ProcessGroup
from vcnac.storage.atomic import atomic_write, remove_unfinished
from vcnac.train.batches import TrainingBatch, batches_from
from vcnac.train.checkpoint import Checkpoint
from vcnac.train.corpus import Corpus
from vcnac.train.discriminators import Discriminators
from vcnac.train.monitor import Monitor
from vcnac.train.objective import Objective
from vcnac.train.optimiser import Optimiser
from vcnac.train.replay import Replay

log = logging.getLogger(__name__)

MAX_BAD_STEPS = 20
"""Non-finite steps in a row after which the run gives up."""
DISCRIMINATOR_GRADIENT_NORM = 10.0


class Trainer:
    """Trains from `start`, and keeps the model and its checkpoint in the folder `run`."""

    def __init__(
        self,
        start: Checkpoint,
        corpus: Corpus,
        run: Path,
        group: ProcessGroup,
        monitor: Monitor | None = None,
    ) -> None:
        config = self.config = start.config
        self.step, self.corpus, self.run, self.group, self.monitor = start.step, corpus, run, group, monitor
        self._start, self._stop_wanted = replace(start, parts={}), False
        torch.manual_seed(config.seed)
        self.model = weights.build_model(config.model).to(group.device)
        self.objective = Objective(self.model, config)
        self.optimiser = Optimiser(self.model, config)
        if config.post_filter_only:
            self.model.requires_grad_(False).get_submodule("post_filter").requires_grad_()
        self.parts: dict[str, nn.Module | Optimiser] = {"model": self.model, "optimiser": self.optimiser}
        self.adversarial = bool(config.loss.adversarial or config.loss.feature_matching)
        if self.adversarial:
            self.discriminators = Discriminators(config.discriminator_width, config.discriminators).to(
                group.device
            )
            own = replace(
                config, learning_rate=config.discriminator_rate, max_gradient_norm=DISCRIMINATOR_GRADIENT_NORM
            )
            self.discriminator_optimiser = Optimiser(self.discriminators, own)
            self.parts |= {
                "discriminators": self.discriminators,
                "discriminator_optimiser": self.discriminator_optimiser,
            }
            self._group_discriminators = group.synchronised(self.discriminators)
        for name, state in start.parts.items():
            self.parts[name].load_state_dict(state)
        self._group_objective = group.synchronised(self.objective)
        networks = nn.ModuleList(part for part in self.parts.values() if isinstance(part, nn.Module))
        # DAC's discriminators keep a GPU busy anyway, and their recordings would take much memory.
        heavy = self.adversarial and self.discriminators.whole_band
        replayable = group.device.type == "cuda" and group.size == 1 and not heavy
        self._replay = Replay(self._gradients, networks) if replayable else None
        log.info("the model has %.1fM parameters", sum(p.numel() for p in self.model.parameters()) / 1e6)

    def stop(self) -> None:
        """Makes `steps` save and end after the step under way, in every process. Safe in a signal handler."""
        self._stop_wanted = True

    def steps(self) -> Iterator[float]:
        """Trains to the end, yielding each step's loss."""
        if self.step and self.group.leads and not weights.is_saved(self.model, self.run / FILE_NAME):
            self._save_model()  # the last run may have been stopped between its two files
        bad_steps = 0
        for batch in batches_from(self.step, self.corpus, self.config, self.model, self.group):
            losses, finite = self._take_step(batch)
            bad_steps = 0 if finite else bad_steps + 1
            self.step += 1
            last = self.step == self.config.steps
            if bad_steps == MAX_BAD_STEPS or (last and bad_steps > 1):
                raise ValueError(f"the loss is not finite at step {self.step}; try a lower learning_rate")
            if self.monitor and finite:
                self.monitor.record(self.step, losses)
            due = last or (finite and self.step % self.config.checkpoint_steps == 0)
            stopping = finite and self._stop_agreed()
            if self.group.leads and (due or stopping):
                self._save()
            if self.monitor and due:
                self.monitor.validate(self.step)
            yield losses["total"]
            if stopping:
                return

    def _stop_agreed(self) -> bool:
        return bool(self.group.mean(torch.tensor(float(self._stop_wanted), device=self.group.device)))

    def _take_step(self, batch: TrainingBatch) -> tuple[dict[str, float], bool]:
        batch.guide_only = self.step < self._start.guide_steps
        losses = (self._replay or self._gradients)(batch)
        finite = self.optimiser.update(self.step, losses["total"])
        if "discriminators" in losses:
            self.discriminator_optimiser.update(self.step, losses["discriminators"])
        return dict(zip(losses, torch.stack(list(losses.values())).tolist(), strict=True)), finite

    def _gradients(self, batch: TrainingBatch) -> dict[str, Tensor]:
        """Leaves the gradients on the codec's and the discriminators' weights, and returns the losses."""
        terms, pair = self._group_objective(batch)
        logged = {}
        if self.adversarial and pair:
            logged["discriminators"] = self._discriminator_gradients(*pair)
            with self.objective.autocast():
                adversarial, matching = self.discriminators.codec_losses(*pair)
            terms["adversarial"] = self.config.loss.adversarial * adversarial
            terms["feature_matching"] = self.config.loss.feature_matching * matching
        loss = torch.stack(list(terms.values())).sum()
        loss.backward()
        logged["total"] = self.group.mean(loss)
        return {name: term.detach() for name, term in (terms | logged).items()}

    def _discriminator_gradients(self, decoded: Tensor, source: Tensor) -> Tensor:
        with self.objective.autocast():
            loss = self._group_discriminators(decoded, source)
        loss.backward()
        return self.group.mean(loss)

    def _save(self) -> None:
        parts = {name: part.state_dict() for name, part in self.parts.items()}
        replace(self._start, step=self.step, parts=parts).save(self.run)
        self._save_model()
        if self.monitor:
            self.monitor.flush()

    def _save_model(self) -> None:
        path = self.run / FILE_NAME
        if path.exists():  # Any model that was ever there may have coded files.
            kept = self.run / EARLIER / f"{file_id(path)}.safetensors"
            kept.parent.mkdir(exist_ok=True)
            remove_unfinished(kept.parent)
            with atomic_write(kept) as file:
                file.write(path.read_bytes())
        weights.save_model(self.model, path)
