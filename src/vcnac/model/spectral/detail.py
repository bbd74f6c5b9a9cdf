"""The quantiser of the detail: how bits are allocated to coefficients, and the codebooks that spend them.

Both ends work out the allocation, so it is never sent. Each token then moves every coefficient of a frame one
step up or down, by a size that follows from its bits.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vcnac.model.config import ModelConfig
from vcnac.model.layers import exp, linear, root
from vcnac.model.spectral.transforms import BIN_HERTZ, SUBFRAMES, Bands, left_right_mean, log_power

SOFTNESS = 0.15
ROWS = 32
CHANNEL_OFFSET = 7
"""Channels read the same table of signs, this many stages apart."""

_FRAME = (1, 3, 4)


class MaskingRule(nn.Module):
    """How much an error in each coefficient matters, as a log weight.

    A fixed rule: weights learned from the losses crowded the bits into the bass, and scored no better.
    """

    tilt: Tensor
    speakers: Tensor

    def __init__(self, config: ModelConfig, bins: int) -> None:
        super().__init__()
        self.exponent, self.across_channels = config.masking_exponent, config.masking_across_channels
        self.across_pairs = config.masking_across_pairs
        top_hz = BIN_HERTZ * bins
        self.bands = Bands(bins, 1 + round(config.masking_bands_per_neper * math.log1p(top_hz / 700)), top_hz)
        density = -torch.log1p(self.bands.mean(torch.linspace(0, top_hz, bins)) / 700)
        self.register_buffer("tilt", config.masking_tilt * density, persistent=False)
        speakers = torch.tensor(config.speaker_emphasis).view(-1, 1, 1, 1)
        self.register_buffer("speakers", speakers, persistent=False)

    def forward(self, mean: Tensor, log_variance: Tensor) -> Tensor:
        loudness = self.bands.mean(torch.addcmul(exp(log_variance), mean, mean))
        channels, others = loudness.shape[1], loudness.mean(1, keepdim=True)
        if channels > 2:
            others = left_right_mean(loudness).lerp(others, self.across_pairs)
        loudness = (1 - self.across_channels) * loudness + self.across_channels * others
        return self.bands.spread(self.bias(channels) - self.exponent * log_power(loudness))

    def bias(self, channels: int) -> Tensor:
        """The part of each band's log weight that does not depend on the sound."""
        return self.tilt + self.speakers if channels > 2 else self.tilt


def allocate_bits(
    importance: Tensor, stages: Tensor | float, config: ModelConfig, stage_nats: float | None = None
) -> tuple[Tensor, Tensor]:
    """The nats that each of so many stages spends on each coefficient, and the water level."""
    nats, water = water_fill(importance, stages * (stage_nats or config.stage_nats))
    return nats.div_(stages).clamp_(max=config.max_stage_nats), water


def water_fill(importance: Tensor, nats: Tensor | float) -> tuple[Tensor, Tensor]:
    """Reverse water-filling: each coefficient gets half the height of its log importance above the water.

    Returns rates that sum to `nats` in each frame, and the water level. Both are smooth in `importance`,
    so machines that round differently still agree on them.
    """
    water = _rough_level(importance, 2 * nats)
    # One Newton step removes the roughness.
    height = (importance - water).relu_()
    area = height.clamp(max=SOFTNESS).sum(_FRAME, keepdim=True) / SOFTNESS
    water = water + (height.sum(_FRAME, keepdim=True) - 2 * nats) / (area + 1e-3)
    height = F.softplus((importance - water).clamp_(min=-20 * SOFTNESS), beta=1 / SOFTNESS)
    return height.mul_(nats / height.sum(_FRAME, keepdim=True)), water


def _rough_level(importance: Tensor, volume: Tensor | float, step: float = 0.25, steps: int = 192) -> Tensor:
    """The level with `volume` above it, from a histogram, which is much cheaper than sorting."""
    top = importance.amax(_FRAME, keepdim=True)
    depth = (top - importance).mul_(1 / step).nan_to_num_().clamp_(max=steps - 1).long().flatten(-2)
    counts = top.new_zeros(*depth.shape[:-1], steps).scatter_add_(
        -1, depth, top.new_ones(()).expand_as(depth)
    )
    counts = counts.sum(1, keepdim=True)[..., None, :]
    depths = (torch.arange(steps, dtype=top.dtype, device=top.device) + 0.5) * step
    # The top k alone would put the level at (their sum - volume) / k. The true level is the highest.
    below_top = (((counts * depths).cumsum(-1) + volume) / counts.cumsum(-1)).amin(-1, keepdim=True)
    return top - below_top


def hadamard(size: int) -> Tensor:
    return (
        torch.ones(1, 1) if size == 1 else torch.kron(torch.tensor([[1.0, 1], [1, -1]]), hadamard(size // 2))
    )


class Steps(NamedTuple):
    """How far a round's stages move each coefficient, on the grid [ROWS, batch * frames, slots].

    Spending r nats leaves exp(-2r) of the variance, so the step is sqrt(1 - exp(-2r)) and the next one
    is exp(-r) of that.
    """

    rate: Tensor
    first: Tensor
    shrink: Tensor


class DetailCodebooks(nn.Module):
    """Works on coefficients of unit variance, [batch, channels, frames, SUBFRAMES, bins].

    With 12 bits, a stage's 4096 codewords are the rows of a 2048-point Hadamard matrix and their negatives,
    scrambled by stored signs. That matrix is the Kronecker product of two small ones, so with the
    coefficients laid out on a grid, scoring every codeword takes two small matrix products. All channels
    share one codeword.

    With `branching`, each token also scrambles the later stages' rows, which makes a tree code. Otherwise a
    beam's candidates, whose errors differ little, would all pick among much the same scores.
    """

    order: Tensor
    signs: Tensor
    rows: Tensor
    columns: Tensor
    flips: Tensor | None
    """With `branching`, 1 for each row whose sign a token's column changes in all later stages."""

    def __init__(self, config: ModelConfig, stages: int, bins: int) -> None:
        super().__init__()
        self.size = size = 2**config.token_bits // (2 * ROWS)
        """Of the second Hadamard matrix. A token names a row of each, and a sign."""
        self.slots = SUBFRAMES * bins // ROWS
        """Grid columns that one channel's coefficients fill."""
        # These tables are stored with the weights: a token must not depend on a random generator.
        self.register_buffer("order", torch.randperm(ROWS * self.slots).short())
        signs = torch.randint(
            2, (stages + config.max_channels * CHANNEL_OFFSET, ROWS, self.slots), dtype=torch.int8
        )
        self.register_buffer("signs", signs * 2 - 1)
        flips = torch.randint(2, (ROWS, 2 * size), dtype=torch.int8) if config.branching else None
        self.register_buffer("flips", flips)
        # In this order, even the first dozen columns keep all the rows well apart.
        columns = hadamard(size)[:, [pow(11, i, 67) % size for i in range(config.max_channels * self.slots)]]
        self.register_buffer("rows", hadamard(ROWS), persistent=False)
        self.register_buffer("columns", torch.cat([columns, -columns]), persistent=False)

    def steps(self, rate: Tensor) -> Steps:
        """`rate` is the nats that each stage spends on each coefficient."""
        rate = self._to_grid(rate)
        shrink = exp(rate, -1)
        # Within 1% of the exact step, and unlike that accurate for the tiniest rates.
        return Steps(rate, root((rate * shrink).mul_(2)), shrink)

    def encode(
        self,
        target: Tensor,
        steps: Steps,
        stages: range,
        beam: int,
        sent: Tensor | None = None,
        allowed: Sequence[Tensor] = (),
    ) -> Tensor:
        """Tokens [batch, frames, stages], found by keeping the `beam` best sequences at each stage.

        The beam is the user's `effort`, and at most `ROWS`. `sent` [batch, frames, stages] is 1 for the
        stages that each frame has. The first stages may be held to `allowed` [ROWS, batch * frames, size].
        """
        rate, step, shrink = (x[:, None] for x in steps)
        frames, slots = rate.shape[-2:]
        columns, keep = self.columns[:, :slots].contiguous(), shrink.square()
        # Errors count relative to the variance that the last stage leaves. `residual` is the error times
        # that weight and the step, so its product with a codeword is what the codeword would gain.
        if sent is None:
            weighted_step = exp(rate, 2 * (len(stages) - 1)).mul_(step)
        else:
            sent = sent.flatten(0, 1)
            weighted_step = exp(rate * (sent.sum(-1, keepdim=True) - 1), 2).mul_(step)
        residual, pull = self._to_grid(target)[:, None].mul_(weighted_step), step * weighted_step
        frame = torch.arange(frames, device=target.device)
        total, tokens = target.new_zeros(1, frames), frame.new_zeros(1, frames, 0)
        # The residual is kept times the signs of the stage that it has reached.
        signs = self._signs(stages, slots)[:, :, None, None]
        residual, to_next = residual.mul_(signs[0]), signs[:-1] * signs[1:]
        branches = None if self.flips is None else 1 - 2 * self.flips.float()
        for stage in range(len(stages)):
            by_row = (self.rows @ residual.flatten(1)).view_as(residual)
            gains = linear(by_row, columns[: self.size]).abs_()
            if stage < len(allowed):
                gains = gains.where(allowed[stage][:, None], -torch.inf)
            # Two winners rarely share a row, and a row's maximum is far cheaper than a full ranking.
            in_rows = gains.amax(-1) if sent is None else gains.amax(-1).where(sent[:, stage] > 0, 0)
            is_last = stage + 1 == len(stages)
            total, best = (total + in_rows).flatten(0, 1).topk(1 if is_last else beam, 0)
            row, parent = best // by_row.shape[1], best % by_row.shape[1]
            scores = F.linear(by_row[row, parent, frame], columns)
            if stage < len(allowed):
                scores = scores.where(allowed[stage][row, frame].repeat(1, 1, 2), -torch.inf)
            column = scores.argmax(-1)
            token = (row * 2 * self.size + column)[..., None]
            tokens = torch.cat([tokens[parent, frame] if beam > 1 else tokens, token], -1)
            if is_last:
                break
            if beam > 1:
                chosen = (parent * frames + frame).flatten()
                residual = residual.flatten(1, 2).index_select(1, chosen).unflatten(1, (beam, -1))
            codeword = self.rows[:, row, None] * columns[column]
            residual.addcmul_(pull, codeword, value=-1).mul_(shrink * to_next[stage])
            if branches is not None:
                residual.mul_(branches[:, column, None])
            pull.mul_(keep)
        return tokens[0].unflatten(0, (target.shape[0], -1))

    def decode(self, tokens: Tensor, steps: Steps, stages: range, sent: Tensor | None = None) -> Tensor:
        """The sum of the steps that `tokens` [batch, frames, stages] name."""
        slots, by_stage = steps.rate.shape[-1], tokens.flatten(0, 1).T
        rows, column = self.rows[:, by_stage // (2 * self.size), None], by_stage % (2 * self.size)
        if self.flips is not None:
            # Each flip is half a turn. Integer remainders would take several times as long.
            turns = (self.flips * math.pi)[:, column, None]
            rows = rows * (turns.cumsum(1) - turns).cos()
        columns = self.columns[column, :slots]
        if sent is not None:
            columns = columns * sent.flatten(0, 1).T[..., None]
        signs = self._signs(stages, slots)[:, :, None]
        total, each_row = torch.zeros_like(steps.shrink), rows.unbind(1)
        for stage in reversed(range(len(stages))):
            total.mul_(steps.shrink).addcmul_(each_row[stage] * columns[stage], signs[stage])
        return self._from_grid(total.mul_(steps.first), tokens.shape[0])

    def _signs(self, stages: range, slots: int) -> Tensor:
        """[stages, ROWS, slots]"""
        starts = (stages.start + CHANNEL_OFFSET * channel for channel in range(slots // self.slots))
        return torch.cat([self.signs[start : start + len(stages)] for start in starts], -1).float()

    def _to_grid(self, x: Tensor) -> Tensor:
        """Scatters neighbouring bins over the grid; in a bunch, they would see few distinct codewords."""
        x = x.flatten(-2)
        shuffled = x.gather(-1, self.order.long().expand_as(x)).unflatten(-1, (ROWS, -1))
        return shuffled.permute(3, 0, 2, 1, 4).contiguous().flatten(3).flatten(1, 2)

    def _from_grid(self, grid: Tensor, batch: int) -> Tensor:
        by_channel = grid.unflatten(2, (-1, self.slots)).unflatten(1, (batch, -1))
        x = by_channel.permute(1, 3, 2, 0, 4).flatten(-2)
        return x.gather(-1, self.order.argsort().expand_as(x)).unflatten(-1, (SUBFRAMES, -1))
