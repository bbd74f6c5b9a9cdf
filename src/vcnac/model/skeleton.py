"""The part of VCNAC that turns any number of channels into one latent, and back."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vcnac.model.attention import ChannelAttention
from vcnac.model.config import ModelConfig
from vcnac.model.layers import CausalBlock, CausalStack, Dense, normalised
from vcnac.model.rvq import ResidualQuantiser
from vcnac.model.state import StreamingState

EMBEDDING_SCALE = 8
"""The embeddings are small and must grow fast: nothing else tells the branches apart."""
FIRST_EMBEDDING = {1: 0, 2: 1, 6: 3}
"""A decoder that renders layouts must tell stereo's left from 5.1's, so each layout has its own."""


class Skeleton(nn.Module):
    """branches -> + embedding -> attention -> fuse -> RVQ -> split -> + embedding -> attention -> branches

    Branches are [batch, channels, frames, width]. What they were computed from is not known here.
    """

    def __init__(self, config: ModelConfig, entries: Sequence[int], renders_layouts: bool = False) -> None:
        super().__init__()
        self.config, self.renders_layouts, width = config, renders_layouts, config.width
        count = config.max_channels + (max(FIRST_EMBEDDING.values()) if renders_layouts else 0)
        self.embedding_in, self.embedding_out = (
            nn.Parameter(nn.init.orthogonal_(torch.empty(count, width), gain=0.5)[:, None]) for _ in range(2)
        )
        self.attention_in, self.attention_out = (
            ChannelAttention(config) if config.attention else None for _ in range(2)
        )
        self.fused_in, self.fused_out = (CausalStack(width, config.fused_blocks) for _ in range(2))
        self.quantiser = ResidualQuantiser(width, entries, config.lookup)

    @property
    def context_frames(self) -> int:
        """How far back `split` looks."""
        return self.config.fused_blocks * CausalBlock.LAGS + self.config.attention_frames - 1

    def fuse(self, branches: Tensor, state: StreamingState) -> Tensor:
        """One latent [batch, frames, width] for all channels."""
        branches = branches + self._embeddings(self.embedding_in, branches.shape[1])
        if self.attention_in:
            branches = self.attention_in(branches, state.of("attention_in"))
        return normalised(self.fused_in(branches.sum(1) / branches.shape[1] ** 0.5, state.of("fused_in")))

    def split(self, latent: Tensor, channels: int, state: StreamingState) -> Tensor:
        latent = self.fused_out(latent, state.of("fused_out"))
        branches = latent[:, None] + self._embeddings(self.embedding_out, channels)
        return self.attention_out(branches, state.of("attention_out")) if self.attention_out else branches

    def _embeddings(self, table: Tensor, channels: int) -> Tensor:
        first = FIRST_EMBEDDING[channels] if self.renders_layouts else 0
        return table[first : first + channels] * (EMBEDDING_SCALE if self.config.embeddings else 0)


class ConcatenatingSkeleton(Skeleton):
    """An ablation: the channels lie side by side in one branch, with zeros for those that are absent."""

    def __init__(self, config: ModelConfig, entries: Sequence[int]) -> None:
        super().__init__(config, entries)
        self.join = Dense(config.max_channels * config.width, config.width)
        self.part = Dense(config.width, config.max_channels * config.width)

    def fuse(self, branches: Tensor, state: StreamingState) -> Tensor:
        padded = F.pad(branches, (0, 0, 0, 0, 0, self.config.max_channels - branches.shape[1]))
        return super().fuse(self.join(padded.transpose(1, 2).flatten(-2)).float()[:, None], state)

    def split(self, latent: Tensor, channels: int, state: StreamingState) -> Tensor:
        parts = self.part(super().split(latent, 1, state)[:, 0]).float()
        return parts.unflatten(-1, (self.config.max_channels, -1)).transpose(1, 2)[:, :channels]
