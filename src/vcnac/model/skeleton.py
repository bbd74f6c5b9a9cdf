"""The part of VCNAC that turns any number of channel streams into one latent, and back."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vcnac.model.attention import ChannelAttention
from vcnac.model.config import ModelConfig
from vcnac.model.layers import CausalBlock, CausalStack, Dense, normalised
from vcnac.model.past import Past
from vcnac.model.rvq import ResidualQuantiser

MAX_CHANNELS = 6
EMBEDDING_SCALE = 8
"""The embeddings are small and must grow fast: nothing else tells the streams apart."""
FIRST_EMBEDDING = {1: 0, 2: 1, 6: 3}
"""A decoder that renders layouts must tell stereo's left from 5.1's, so each layout has its own."""


class Skeleton(nn.Module):
    """streams -> + embedding -> attention -> fuse -> RVQ -> split -> + embedding -> attention -> streams

    Streams are [batch, channels, frames, width]. What they were computed from is not known here.
    """

    def __init__(self, config: ModelConfig, entries: Sequence[int], renders_layouts: bool = False) -> None:
        super().__init__()
        self.config, self.renders_layouts, width = config, renders_layouts, config.width
        count = FIRST_EMBEDDING[MAX_CHANNELS] + MAX_CHANNELS if renders_layouts else MAX_CHANNELS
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

    def fuse(self, streams: Tensor, past: Past) -> Tensor:
        """One latent [batch, frames, width] for all channels."""
        streams = streams + self._embeddings(self.embedding_in, streams.shape[1])
        if self.attention_in:
            streams = self.attention_in(streams, past)
        return normalised(self.fused_in(streams.sum(1) / streams.shape[1] ** 0.5, past))

    def split(self, latent: Tensor, channels: int, past: Past) -> Tensor:
        streams = self.fused_out(latent, past)[:, None] + self._embeddings(self.embedding_out, channels)
        return self.attention_out(streams, past) if self.attention_out else streams

    def _embeddings(self, table: Tensor, channels: int) -> Tensor:
        first = FIRST_EMBEDDING[channels] if self.renders_layouts else 0
        return table[first : first + channels] * (EMBEDDING_SCALE if self.config.embeddings else 0)


class ConcatenatingSkeleton(Skeleton):
    """An ablation: the channels lie side by side in one stream, with zeros for those that are absent."""

    def __init__(self, config: ModelConfig, entries: Sequence[int]) -> None:
        super().__init__(config, entries)
        self.join = Dense(MAX_CHANNELS * config.width, config.width)
        self.part = Dense(config.width, MAX_CHANNELS * config.width)

    def fuse(self, streams: Tensor, past: Past) -> Tensor:
        padded = F.pad(streams, (0, 0, 0, 0, 0, MAX_CHANNELS - streams.shape[1]))
        return super().fuse(self.join(padded.transpose(1, 2).flatten(-2)).float()[:, None], past)

    def split(self, latent: Tensor, channels: int, past: Past) -> Tensor:
        parts = self.part(super().split(latent, 1, past)[:, 0]).float()
        return parts.unflatten(-1, (MAX_CHANNELS, -1)).transpose(1, 2)[:, :channels]
