"""Muon for the hidden matrices, which it trains in far fewer steps than Adam, and AdamW for the rest."""

import torch
from torch import Tensor, nn

from vcnac.model.layers import Head
from vcnac.model.rvq import ResidualQuantiser
from vcnac.train.config import TrainConfig

MAX_GRADIENT_NORM = 2.0


class Optimiser:
    def __init__(self, model: nn.Module, config: TrainConfig) -> None:
        self.config, self.parameters = config, list(model.parameters())
        edges = {
            p for m in model.modules() if isinstance(m, Head | ResidualQuantiser) for p in m.parameters()
        }
        hidden = {m.weight for m in model.modules() if isinstance(m, nn.Linear)} - edges
        self.muon = torch.optim.Muon(
            [p for p in self.parameters if p in hidden],
            weight_decay=config.weight_decay,
            momentum=0.9,
            ns_steps=4,
            adjust_lr_fn="match_rms_adamw",
        )
        self.adam = torch.optim.AdamW(
            [p for p in self.parameters if p not in hidden], betas=(0.9, 0.99), weight_decay=0, fused=True
        )

    def update(self, step: int) -> bool:
        """Applies and clears the gradients. False if they were not finite, and so were dropped."""
        finite = bool(nn.utils.clip_grad_norm_(self.parameters, MAX_GRADIENT_NORM).isfinite())
        rate = self._learning_rate(step)
        for optimiser, share in ((self.muon, 1.0), (self.adam, 0.5)):
            optimiser.param_groups[0]["lr"] = rate * share
            if finite:
                optimiser.step()
            optimiser.zero_grad()
        return finite

    def state(self) -> dict[str, Tensor]:
        return {
            f"{name}/{index}/{key}": tensor
            for name in ("muon", "adam")
            for index, state in getattr(self, name).state_dict()["state"].items()
            for key, tensor in state.items()
        }

    def load(self, tensors: dict[str, Tensor]) -> None:
        states = {name: getattr(self, name).state_dict() for name in ("muon", "adam")}
        for path, tensor in tensors.items():
            name, index, key = path.split("/")
            states[name]["state"].setdefault(int(index), {})[key] = tensor
        for name, state in states.items():
            getattr(self, name).load_state_dict(state)

    def _learning_rate(self, step: int) -> float:
        config = self.config
        decay = (1 - step / config.steps) / config.decay_share
        return config.learning_rate * min(1, (step + 1) / config.warmup_steps, decay)
