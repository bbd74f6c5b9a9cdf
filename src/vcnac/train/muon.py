"""Muon: momentum whose singular values are all brought near one."""

from collections import defaultdict

import torch
from torch import Tensor, nn

from vcnac.train.precision import fastest_dtype

MOMENTUM = 0.9
NEWTON_SCHULZ, ITERATIONS = (3.4445, -4.7750, 2.0315), 4
ADAM_RMS = 0.2
"""Updates get the size of AdamW's, so that the two can share a learning rate."""


class Muon(torch.optim.Optimizer):
    """Unlike `torch.optim.Muon`, it is not tied to bfloat16, and takes all matrices of a shape at once.

    For the default model on one core held to AVX2, a step takes 0.35 s, against 7.4 s for PyTorch's.
    """

    def __init__(self, matrices: list[nn.Parameter], weight_decay: float) -> None:
        super().__init__(matrices, {"lr": 0.0, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        (group,) = self.param_groups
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
    x = nn.functional.normalize(matrices, dim=(1, 2), eps=1e-7)  # type: ignore[arg-type]
    x = (x.mT if tall else x).to(fastest_dtype(x.device))
    a, b, c = NEWTON_SCHULZ
    for _ in range(ITERATIONS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return (x.mT if tall else x).to(matrices.dtype, memory_format=torch.contiguous_format)
