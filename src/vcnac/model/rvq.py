"""Residual vector quantisation with a low-dimensional cosine lookup."""

import math
from collections.abc import Sequence
from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vcnac.model.layers import linear

FIRST_STEP, LEFT_OVER = 1.5, 0.66
"""For 4096 random entries in 16 dimensions: about the best gain, and the share of a slice that it leaves."""


def _argmax(scores: Tensor) -> Tensor:
    """In two steps, since on a CPU `amax` is vectorised and `argmax` is not."""
    group = math.gcd(scores.shape[-1], 64)
    groups = scores.unflatten(-1, (-1, group))
    best = groups.amax(-1).argmax(-1)
    return best * group + groups.gather(-2, best[..., None, None].expand(*best.shape, 1, group))[
        ..., 0, :
    ].argmax(-1)


def _if_sent(vector: Tensor, stage: int, counts: Tensor | None) -> Tensor:
    """`counts` is how many tokens each frame has, if they differ."""
    return vector if counts is None else vector * (stage < counts)[..., None]


class Stage(nn.Module):
    def __init__(self, width: int, entries: int, lookup: int) -> None:
        super().__init__()
        self.down, self.up = nn.Linear(width, lookup), nn.Linear(lookup, width)
        self.codebook = nn.Parameter(torch.randn(entries, lookup))
        self.scale = lookup**0.5 / 2

    def forward(self, residual: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The nearest entry's token, its vector, and the commitment and codebook losses."""
        query = F.normalize(self.down(residual), dim=-1)
        with torch.no_grad():
            token = _argmax(linear(query, F.normalize(self.codebook, dim=-1)))
        entry = self._entry(token)
        straight_through = entry.detach() + (query - query.detach())
        vq_losses = (
            torch.stack([query - entry.detach(), query.detach() - entry]).square().sum(-1).flatten(1).mean(1)
        )
        return token, self.up(straight_through * self.scale), vq_losses

    def vector(self, token: Tensor) -> Tensor:
        return self.up(self._entry(token) * self.scale)

    def _entry(self, token: Tensor) -> Tensor:
        return F.normalize(F.embedding(token, self.codebook), dim=-1)


class ResidualQuantiser(nn.Module):
    """Each stage codes what the earlier ones left, so any prefix of the tokens decodes."""

    def __init__(self, width: int, entries: Sequence[int], lookup: int) -> None:
        super().__init__()
        self.stages = nn.ModuleList(Stage(width, size, lookup) for size in entries)

    @torch.no_grad()
    def start_as_identity(self) -> None:
        """Makes the output approximate a latent of unit size. Random projections would scramble it.

        The stages take orthogonal slices of the latent in turn, then go round again in finer steps.
        """
        stages = [cast(Stage, stage) for stage in self.stages]
        lookup, width = stages[0].down.weight.shape
        count = min(max(width // lookup, 1), len(stages))
        for lap, first in enumerate(range(0, len(stages), count)):
            slices = nn.init.orthogonal_(torch.zeros(count * lookup, width)).split(lookup)
            for stage, basis in zip(stages[first:], slices, strict=False):
                stage.down.weight.copy_(basis)
                stage.up.weight.copy_(basis.T * FIRST_STEP * LEFT_OVER**lap)
                stage.down.bias.zero_()
                stage.up.bias.zero_()

    def forward(
        self, latent: Tensor, stages: int, counts: Tensor | None = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Tokens [..., stages] for a latent [..., width], what they decode to, and the two mean losses."""
        quantised = torch.zeros_like(latent)
        tokens, vq_losses = [], []
        with torch.autocast(latent.device.type, enabled=False):
            for index, stage in enumerate(self.stages[:stages]):
                token, vector, stage_losses = stage(latent - quantised)
                quantised = quantised + _if_sent(vector, index, counts)
                tokens.append(token)
                vq_losses.append(stage_losses)
        return torch.stack(tokens, -1), quantised, torch.stack(vq_losses).mean(0)

    def decode(self, tokens: Tensor, counts: Tensor | None = None) -> Tensor:
        vectors = [
            _if_sent(cast(Stage, stage).vector(token), index, counts)
            for index, (stage, token) in enumerate(zip(self.stages, tokens.unbind(-1), strict=False))
        ]
        return sum(vectors[1:], vectors[0])
