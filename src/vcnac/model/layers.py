"""Small layers that every part of the model is built from."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vcnac.model.state import StreamingState

QUICK = 16
"""Small tables are stored this many times too small, so that they learn as fast as a wide layer's output."""


def normalised(x: Tensor) -> Tensor:
    return F.layer_norm(x, x.shape[-1:])


def exp(x: Tensor, scale: float = 1) -> Tensor:
    """e to the `scale` times `x`. On a CPU, `exp2` is several times as fast as `exp`."""
    return (x * (scale / math.log(2))).exp2_()


def root(x: Tensor) -> Tensor:
    """`x.sqrt()`, which on a CPU is several times as slow."""
    return x.rsqrt().reciprocal_()


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.linear`. For large inputs on a CPU it asks for oneDNN, which is twice as fast as MKL on AMD."""
    rows = x.numel() // x.shape[-1]
    if (
        torch.compiler.is_exporting()
        or rows < 64
        or not x.is_cpu
        or torch.is_grad_enabled()
        or torch.is_autocast_enabled("cpu")
        or not torch.backends.mkldnn.is_available()
    ):
        return F.linear(x, weight, bias)
    as_pixels = x.reshape(1, 1, rows, -1).permute(0, 3, 1, 2)
    product = torch.mkldnn_convolution(as_pixels, weight[..., None, None], bias, (0, 0), (1, 1), (1, 1), 1)
    return product.permute(0, 2, 3, 1).reshape(*x.shape[:-1], -1)


class Dense(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.weight, self.bias)


class Head(Dense):
    """An output layer. It starts at zero and keeps full precision under mixed-precision training."""

    def reset_parameters(self) -> None:
        nn.init.zeros_(self.weight)
        nn.init.zeros_(self.bias)

    def forward(self, x: Tensor) -> Tensor:
        with torch.autocast(x.device.type, enabled=False):
            return super().forward(x.float())


class SwiGLU(nn.Module):
    def __init__(self, width: int, expansion: int = 2) -> None:
        super().__init__()
        self.up = Dense(width, 2 * expansion * width)
        self.down = Dense(expansion * width, width)

    def forward(self, x: Tensor) -> Tensor:
        gate, value = self.up(x).chunk(2, -1)
        return self.down(F.silu(gate) * value)


class CausalBlock(nn.Module):
    """A residual MLP over [..., frames, width] that also reads a filtered copy of earlier frames."""

    LAGS = 3

    def __init__(self, width: int, expansion: int = 2) -> None:
        super().__init__()
        self.taps = nn.Parameter(
            torch.randn(self.LAGS, 1, width) * torch.tensor([0.1, 0.2, 0.4])[:, None, None]
        )
        self.mlp = SwiGLU(width, expansion)
        self.mlp.down.weight.data *= 0.3

    def forward(self, x: Tensor, state: StreamingState) -> Tensor:
        mixed = normalised(x)
        history = state.prepend(mixed, self.LAGS, -2)
        if x.shape[-2] == 1:  # A live stream's time goes on the number of operators.
            taps = F.pad(self.taps[:, 0], (0, 0, 0, 1), value=1)
            return x + self.mlp((history * taps).sum(-2, keepdim=True))
        for start, tap in enumerate(self.taps):
            mixed = torch.addcmul(mixed, tap, history.narrow(-2, start, x.shape[-2]))
        return x + self.mlp(mixed)


class CausalStack(nn.ModuleList):
    def __init__(self, width: int, blocks: int) -> None:
        super().__init__(CausalBlock(width) for _ in range(blocks))

    def forward(self, x: Tensor, state: StreamingState) -> Tensor:
        for index, block in enumerate(self):
            x = block(x, state.of(index))
        return x
