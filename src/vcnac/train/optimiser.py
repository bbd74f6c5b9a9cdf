"""AdamW, and optionally Muon for the hidden matrices, which it trains in far fewer steps."""

import torch
from torch import Tensor, nn

from vcnac.model.layers import Head
from vcnac.model.rvq import ResidualQuantiser
from vcnac.train.config import TrainConfig
from vcnac.train.muon import Muon


class Optimiser:
    def __init__(self, network: nn.Module, config: TrainConfig) -> None:
        self.config, self.parameters = config, list(network.parameters())
        hidden = _hidden_matrices(network) if config.muon else set()
        adam = torch.optim.AdamW(
            [p for p in self.parameters if p not in hidden],
            betas=(config.betas[0], config.betas[1]),
            weight_decay=0 if hidden else config.weight_decay,
            fused=True,
        )
        self.parts: dict[str, torch.optim.Optimizer] = {"adam": adam}
        if hidden:
            self.parts["muon"] = Muon([p for p in self.parameters if p in hidden], config.weight_decay)

    def update(self, step: int, loss: Tensor) -> bool:
        """Applies and clears the gradients. If they or the loss are not finite, drops them and is False."""
        norm = nn.utils.clip_grad_norm_(self.parameters, self.config.max_gradient_norm)
        finite = bool((norm + loss).isfinite())
        for name, part in self.parts.items():
            share = 0.5 if name == "adam" and "muon" in self.parts else 1
            part.param_groups[0]["lr"] = self._learning_rate(step) * share
            if finite:
                part.step()
            part.zero_grad()
        return finite

    def state_dict(self) -> dict[str, Tensor]:
        return {
            f"{name}/{index}/{key}": tensor
            for name, part in self.parts.items()
            for index, state in part.state_dict()["state"].items()
            for key, tensor in state.items()
        }

    def load_state_dict(self, tensors: dict[str, Tensor]) -> None:
        states = {name: part.state_dict() for name, part in self.parts.items()}
        for path, tensor in tensors.items():
            name, index, key = path.split("/")
            states[name]["state"].setdefault(int(index), {})[key] = tensor
        for name, state in states.items():
            self.parts[name].load_state_dict(state)

    def _learning_rate(self, step: int) -> float:
        config = self.config
        decay = (config.steps - step) / max(config.decay_share * config.steps, 1)
        return (
            config.learning_rate * config.step_decay**step * min(1, (step + 1) / config.warmup_steps, decay)
        )


def _hidden_matrices(network: nn.Module) -> set[Tensor]:
    edges = {p for m in network.modules() if isinstance(m, Head | ResidualQuantiser) for p in m.parameters()}
    return {m.weight for m in network.modules() if isinstance(m, nn.Linear)} - edges
