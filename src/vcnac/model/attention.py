"""The TAAE transformer block, over time-interleaved channels."""

import math

import torch
from torch import Tensor, nn

from vcnac.model.config import ModelConfig
from vcnac.model.layers import Dense, SwiGLU, exp
from vcnac.model.state import StreamingState

LAYER_SCALE = 0.2
"""TAAE starts at 1e-5, which takes a long run to grow out of."""


def rotary(x: Tensor, positions: Tensor) -> Tensor:
    """Rotary position embedding on the first half of the last dimension."""
    quarter = x.shape[-1] // 4
    angle = positions * exp(torch.arange(quarter, device=x.device).float(), -math.log(10_000) / quarter)
    cos, sin = angle.cos(), angle.sin()
    a, b, rest = x.split([quarter, quarter, x.shape[-1] - 2 * quarter], -1)
    return torch.cat([a * cos - b * sin, a * sin + b * cos, rest], -1)


class ChannelAttention(nn.Module):
    """Each channel's frame attends to every channel in a sliding window of frames.

    The window is counted in frames, not tokens, so that it spans the same time in every layout.
    """

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        width, heads = config.width, config.attention_heads
        self.heads, self.window = heads, config.attention_frames
        self.attention_norm, self.mlp_norm = (nn.LayerNorm(width, eps=1e-2, bias=False) for _ in range(2))
        self.query_norm, self.key_norm = (nn.LayerNorm(width // heads, eps=1e-6) for _ in range(2))
        self.project = Dense(width, 3 * width, bias=False)
        self.merge = Dense(width, width, bias=False)
        self.mlp = SwiGLU(width, config.attention_expansion)
        self.attention_scale, self.mlp_scale = (
            nn.Parameter(torch.full((width,), LAYER_SCALE)) for _ in range(2)
        )

    def forward(self, x: Tensor, state: StreamingState) -> Tensor:
        """[batch, channels, frames, width] to the same."""
        x = x + self.attention_scale * self._attend(self.attention_norm(x), state)
        return x + self.mlp_scale * self.mlp(self.mlp_norm(x))

    def _attend(self, x: Tensor, state: StreamingState) -> Tensor:
        frames, earlier = x.shape[2], self.window - 1
        projected = self.project(x).float().unflatten(-1, (3, self.heads, -1))
        query, key, value = projected.permute(3, 0, 4, 2, 1, 5)  # [batch, heads, frames, channels, dim]
        key = state.of("keys").prepend(self.key_norm(key), earlier, 2)
        value = state.of("values").prepend(value, earlier, 2)

        # Only differences of position matter, so each chunk may count from zero.
        positions = torch.arange(earlier + frames, device=x.device)[:, None, None]
        query, key = rotary(self.query_norm(query), positions[earlier:]), rotary(key, positions)
        key, value = (
            torch.cat([t.narrow(2, i, frames) for i in range(self.window)], 3) for t in (key, value)
        )

        with torch.autocast(x.device.type, enabled=False):  # tiny products are slower in half precision
            attended = (query @ key.mT * query.shape[-1] ** -0.5).softmax(-1) @ value
        return self.merge(attended.permute(0, 3, 2, 1, 4).flatten(-2))
