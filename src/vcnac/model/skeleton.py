"""The part of VCNAC that turns any number of channel streams into one latent, and back."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from vcnac.model.attention import ChannelAttention
from vcnac.model.config import ModelConfig
from vcnac.model.layers import CausalStack, normalised
from vcnac.model.past import Past
from vcnac.model.rvq import ResidualQuantiser

MAX_CHANNELS = 6
EMBEDDING_SCALE = 8
"""The embeddings are small and must grow fast: nothing else tells the streams apart."""


def channel_embeddings(width: int) -> nn.Parameter:
    return nn.Parameter(nn.init.orthogonal_(torch.empty(MAX_CHANNELS, width), gain=0.5)[:, None])


class Skeleton(nn.Module):
    """streams -> + embedding -> attention -> fuse -> RVQ -> split -> + embedding -> attention -> streams

    Streams are [batch, channels, frames, width]. What they were computed from is not known here.
    """

    def __init__(self, config: ModelConfig, entries: Sequence[int]) -> None:
        super().__init__()
        width = config.width
        self.embedding_in, self.embedding_out = channel_embeddings(width), channel_embeddings(width)
        self.attention_in, self.attention_out = (
            ChannelAttention(width, config.attention_heads, config.attention_frames) for _ in range(2)
        )
        self.fused_in, self.fused_out = (CausalStack(width, config.fused_blocks) for _ in range(2))
        self.quantiser = ResidualQuantiser(width, entries, config.lookup)

    def fuse(self, streams: Tensor, past: Past) -> Tensor:
        """One latent [batch, frames, width] for all channels."""
        channels = streams.shape[1]
        streams = self.attention_in(streams + EMBEDDING_SCALE * self.embedding_in[:channels], past)
        return normalised(self.fused_in(streams.sum(1) / channels**0.5, past))

    def split(self, latent: Tensor, channels: int, past: Past) -> Tensor:
        streams = self.fused_out(latent, past)[:, None] + EMBEDDING_SCALE * self.embedding_out[:channels]
        return self.attention_out(streams, past)
