"""AdamW, and optionally Muon for the hidden matrices, which it trains in far fewer steps."""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor, nn

from vcnac.model.layers import Head
from vcnac.model.rvq import ResidualQuantiser
from vcnac.model.skeleton import Skeleton
from vcnac.model.spectral.guide import GuideDecoder, GuideEncoder
from vcnac.train.config import TrainConfig

MOMENTUM = 0.9
NEWTON_SCHULZ, ITERATIONS = (3.4445, -4.7750, 2.0315), 4
ADAM_RMS = 0.2
"""Updates get the size of AdamW's, so that the two can share a learning rate."""


def fastest_dtype(device: torch.device) -> torch.dtype:
    """bfloat16 where the device has instructions for it. Emulated, it is many times slower than float32."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if native else torch.float32


class Optimiser:
    def __init__(self, network: nn.Module, config: TrainConfig) -> None:
        self.config, self.parameters = config, list(network.parameters())
        hidden = _hidden_matrices(network) if config.muon else set()
        guide = (
            _guide_weights(network) if config.guide_rate < 1 and config.model.streams == "spectral" else set()
        )

        def groups(weights: list[nn.Parameter], share: float) -> list[dict[str, Any]]:
            own, slow = [p for p in weights if p not in guide], [p for p in weights if p in guide]
            shares = [(own, share), (slow, share * config.guide_rate)]
            return [{"params": params, "share": share} for params, share in shares if params]

        adam = torch.optim.AdamW(
            groups([p for p in self.parameters if p not in hidden], 0.5 if hidden else 1),
            betas=config.betas,
            weight_decay=0 if hidden else config.weight_decay,
            fused=True,
        )
        self.parts: dict[str, torch.optim.Optimizer] = {"adam": adam}
        if hidden:
            matrices = [p for p in self.parameters if p in hidden]
            self.parts["muon"] = Muon(groups(matrices, 1), config.weight_decay)
        for weight in guide:
            weight.requires_grad_(config.guide_rate > 0)

    def update(self, step: int, loss: Tensor) -> bool:
        """Applies and clears the gradients. If they or the loss are not finite, drops them and is False."""
        norm = nn.utils.clip_grad_norm_(self.parameters, self.config.max_gradient_norm)
        finite = bool((norm + loss).isfinite())
        for part in self.parts.values():
            for group in part.param_groups:
                group["lr"] = self._learning_rate(step) * group["share"]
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


def _guide_weights(network: nn.Module) -> set[Tensor]:
    parts = (m for m in network.modules() if isinstance(m, GuideEncoder | Skeleton | GuideDecoder))
    return {p for part in parts for p in part.parameters()}


def _hidden_matrices(network: nn.Module) -> set[Tensor]:
    edges = {p for m in network.modules() if isinstance(m, Head | ResidualQuantiser) for p in m.parameters()}
    return {m.weight for m in network.modules() if isinstance(m, nn.Linear)} - edges


class Muon(torch.optim.Optimizer):
    """Momentum whose singular values are all brought near one.

    Unlike `torch.optim.Muon`, it is not tied to bfloat16, and takes all matrices of a shape at once.
    For the default model on one core held to AVX2, a step takes 0.35 s, against 7.4 s for PyTorch's.
    """

    def __init__(self, groups: list[dict[str, Any]], weight_decay: float) -> None:
        super().__init__(groups, {"lr": 0.0, "weight_decay": weight_decay})

    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            self._step_group(group)

    @torch.no_grad()
    def _step_group(self, group: dict[str, Any]) -> None:
        by_shape = defaultdict(list)
        for matrix in group["params"]:
            if matrix.grad is not None:
                if not self.state[matrix]:
                    self.state[matrix]["momentum"] = torch.zeros_like(matrix)
                by_shape[matrix.shape].append(matrix)
        for shape, matrices in by_shape.items():
            gradients, momenta = [m.grad for m in matrices], [self.state[m]["momentum"] for m in matrices]
            torch._foreach_lerp_(momenta, gradients, 1 - MOMENTUM)
            updates = _orthogonalised(torch.stack(gradients).lerp_(torch.stack(momenta), MOMENTUM))
            torch._foreach_mul_(matrices, 1 - group["lr"] * group["weight_decay"])
            torch._foreach_sub_(matrices, updates.unbind(), alpha=group["lr"] * ADAM_RMS * max(shape) ** 0.5)


def _orthogonalised(matrices: Tensor) -> Tensor:
    tall = matrices.shape[1] > matrices.shape[2]
    x = nn.functional.normalize(matrices, dim=(1, 2), eps=1e-7)
    x = (x.mT if tall else x).to(fastest_dtype(x.device))
    a, b, c = NEWTON_SCHULZ
    for _ in range(ITERATIONS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return (x.mT if tall else x).to(matrices.dtype, memory_format=torch.contiguous_format)
