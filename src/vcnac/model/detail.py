"""The detail codebooks: each token moves every coefficient of a frame one step up or down.

A stage's 4096 codewords are the rows of a 2048-point Hadamard matrix and their negatives, scrambled by
stored signs. That matrix is the Kronecker product of two small ones, so with the coefficients laid out on
a grid, scoring every codeword takes two small matrix products. All channels share one codeword.
"""

import torch
from torch import Tensor, nn

from vcnac.model.belief import CODED_BINS
from vcnac.model.layers import exp, linear
from vcnac.model.skeleton import MAX_CHANNELS
from vcnac.model.transforms import SUBFRAMES

ROWS, COLUMNS = 32, 64
SLOTS = SUBFRAMES * CODED_BINS // ROWS
"""Grid columns that one channel's coefficients fill."""
CHANNEL_OFFSET = 7
"""Channels read the same table of signs, this many stages apart."""
MAX_STAGE_NATS = 0.35
"""A sign cannot tell more than this about one coefficient without losing track of it."""


def hadamard(size: int) -> Tensor:
    return (
        torch.ones(1, 1) if size == 1 else torch.kron(torch.tensor([[1.0, 1], [1, -1]]), hadamard(size // 2))
    )


class DetailCodebooks(nn.Module):
    """Works on coefficients of unit variance, [frames, channels, SUBFRAMES * CODED_BINS].

    `rate`, of the same shape, is the nats that each stage spends on each coefficient. Spending r leaves
    exp(-2r) of the variance, so the step is sqrt(1 - exp(-2r)) and the next one is exp(-r) of that.
    """

    order: Tensor
    signs: Tensor
    rows: Tensor
    columns: Tensor

    def __init__(self, stages: int) -> None:
        super().__init__()
        # Both tables are stored with the weights: a token must not depend on a random generator.
        self.register_buffer("order", torch.randperm(ROWS * SLOTS).short())
        signs = torch.randint(2, (stages + MAX_CHANNELS * CHANNEL_OFFSET, ROWS, SLOTS), dtype=torch.int8)
        self.register_buffer("signs", signs * 2 - 1)
        columns = hadamard(COLUMNS)[:, torch.arange(MAX_CHANNELS * SLOTS) % COLUMNS]
        self.register_buffer("rows", hadamard(ROWS), persistent=False)
        self.register_buffer("columns", torch.cat([columns, -columns]), persistent=False)

    def encode(self, target: Tensor, rate: Tensor, stages: range, beam: int) -> Tensor:
        """Tokens [frames, stages], found by keeping the `beam` best sequences at each stage."""
        frames, channels, _ = target.shape
        places, columns = self._places(channels), self.columns[:, : channels * SLOTS].contiguous()
        rate = _to_grid(rate, places)[:, None]
        shrink = exp(rate, -1)
        step, keep = _step(rate, shrink), shrink.square()
        # Errors count relative to the variance that the last stage leaves. `residual` is the error times
        # that weight and the step, so its product with a codeword is what the codeword would gain.
        weighted_step = exp(rate, 2 * (len(stages) - 1)).mul_(step)
        residual, pull = _to_grid(target, places)[:, None].mul_(weighted_step), step.mul_(weighted_step)
        frame = torch.arange(frames, device=target.device)[:, None]
        total, tokens = target.new_zeros(frames, 1, 1), frame.new_zeros(frames, 1, 0)
        for signs in self._signs(stages, channels):
            scores = linear(self.rows @ (residual * signs), columns[:COLUMNS])
            # Two winners rarely share a row, and a row's maximum is far cheaper than a full ranking.
            total, best = (total + scores.abs().amax(-1)).flatten(1).topk(beam)
            parent, row = best // ROWS, best % ROWS
            in_row = scores[frame, parent, row]
            column = torch.cat([in_row, -in_row], -1).argmax(-1)
            if beam > 1:
                residual, tokens = residual[frame, parent], tokens[frame, parent]
            total, tokens = total[..., None], torch.cat([tokens, (row * 2 * COLUMNS + column)[..., None]], -1)
            codeword = self.rows[row][..., None] * columns[column][..., None, :]
            residual.addcmul_(pull, codeword.mul_(signs), value=-1).mul_(shrink)
            pull.mul_(keep)
        return tokens[:, 0]

    def decode(self, tokens: Tensor, rate: Tensor, stages: range) -> Tensor:
        """The sum of the steps that `tokens` [frames, stages] name."""
        channels = rate.shape[1]
        places = self._places(channels)
        rate = _to_grid(rate, places)
        shrink = exp(rate, -1)
        rows = self.rows[tokens.T // (2 * COLUMNS), :, None]
        columns = self.columns[tokens.T % (2 * COLUMNS), None, : channels * SLOTS]
        total = torch.zeros_like(shrink)
        for row, column, signs in reversed(
            list(zip(rows, columns, self._signs(stages, channels), strict=True))
        ):
            total.mul_(shrink).addcmul_(row * column, signs)
        steps = total.mul_(_step(rate, shrink)).flatten(1)
        return (
            torch.empty_like(steps).scatter_(1, places.expand_as(steps), steps).unflatten(1, (channels, -1))
        )

    def _signs(self, stages: range, channels: int) -> Tensor:
        """[stages, ROWS, channels * SLOTS]"""
        starts = (stages.start + CHANNEL_OFFSET * channel for channel in range(channels))
        return torch.cat([self.signs[start : start + len(stages)] for start in starts], -1).float()

    def _places(self, channels: int) -> Tensor:
        """Scatters neighbouring bins over the grid; in a bunch, they would see few distinct codewords."""
        starts = torch.arange(channels, device=self.order.device)[:, None] * ROWS * SLOTS
        return (self.order.view(ROWS, 1, SLOTS) + starts).flatten()


def _step(rate: Tensor, shrink: Tensor) -> Tensor:
    """Within 1% of sqrt(1 - exp(-2 rate)), and unlike that exact for the tiniest rates."""
    return (rate * shrink).mul_(2).sqrt_()


def _to_grid(x: Tensor, places: Tensor) -> Tensor:
    return x.flatten(1).index_select(1, places).unflatten(1, (ROWS, -1))
