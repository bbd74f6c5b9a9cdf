"""Which of a frame's tokens say what, in a closed-loop model.

    guide | envelope | attack | peaks | second envelope | rounds of detail | balance | gains

The gains must come last at every rate, so a frame's plan says where its detail ends. The plan travels in the
tokens, so that a frame still decodes when it is cut short.
"""

from collections.abc import Sequence
from itertools import accumulate, pairwise

import torch
from torch import Tensor, nn

from vcnac.dsp.rates import TOKEN_BITS
from vcnac.model.config import ClosedLoopConfig, ModelConfig
from vcnac.model.layers import exp
from vcnac.model.spectral.detail import ROWS, DetailCodebooks

CODEWORDS = 2**TOKEN_BITS // 2
"""A codeword and its negative carry the same label."""
SIZE = CODEWORDS // ROWS
LAYOUT_NUMBERS = {1: 0, 2: 1, 6: 2}


class Labels(nn.Module):
    """Side information in a stage's choice of codeword: each value owns some of the codebook.

    The usual value owns by far the largest part, and so costs under two bits.
    """

    table: Tensor

    def __init__(self, codewords: Sequence[int], beside: "Labels | None" = None) -> None:
        """How many each value owns. The usual one has 0 here, and gets the rest.

        To share a token with other labels, it divides the codewords of each of their values alike.
        """
        super().__init__()
        table = torch.full((CODEWORDS,), codewords.index(0))
        # An odd stride scatters them over the rows. Token 0, which stands for none, keeps the usual value.
        order = (1 + torch.arange(CODEWORDS)) * 1237 % CODEWORDS
        theirs = beside.table.flatten()[order] if beside else torch.zeros_like(order)
        for value in theirs.unique():
            part = order[theirs == value]
            shares = torch.tensor([-(-count * len(part) // CODEWORDS) for count in codewords])
            others = torch.arange(len(codewords)).repeat_interleave(shares)
            table[part[: len(others)]] = others
        self.register_buffer("table", table.view(ROWS, SIZE).to(torch.uint8))

    def allowed(self, values: Tensor) -> Tensor:
        """Values [batch, frames] to the codewords [ROWS, batch * frames, SIZE] that say so."""
        return self.table[:, None].long() == values.flatten()[:, None]

    def read(self, tokens: Tensor) -> Tensor:
        return self.table.long()[tokens // (2 * SIZE), tokens % SIZE]


def _shares(total: int, weights: Sequence[int]) -> list[int]:
    ends = [-(-total * weight // sum(weights)) for weight in accumulate(weights, initial=0)]
    return [stop - start for start, stop in pairwise(ends)]


def _round_tokens(detail: int, config: ClosedLoopConfig) -> list[int]:
    """The first rounds fill up, and then as few of the grouped ones as will hold the rest."""
    whole, limits = list(config.whole_rounds), config.grouped_rounds
    stages, spare = divmod(detail - sum(whole), config.groups)
    if stages < 1:
        return _shares(detail, [1] * len(whole)) + [0] * len(limits)
    used = next(count for count, held in enumerate(accumulate(limits), 1) if held >= stages)
    whole[-1] += spare
    return (
        whole
        + [config.groups * share for share in _shares(stages, limits[:used])]
        + [0] * (len(limits) - used)
    )


class Plans(nn.Module):
    """The tokens that each plan gives to the second envelope, to each round of detail, and to the gains."""

    fewest: Tensor
    totals: Tensor
    most: Tensor
    tokens: Tensor

    def __init__(self, config: ModelConfig, loop: ClosedLoopConfig) -> None:
        super().__init__()
        self.config, self._totals = config, loop.plan_tokens
        self._tables = [
            [
                [envelope, *_round_tokens(detail, loop), gains]
                for envelope, detail, gains in config.plan_sections(layout)
            ]
            for layout in LAYOUT_NUMBERS.values()
        ]
        # A frame a little short of a plan does better to take it, and lose some gains, than to lose detail.
        self._fewest = [
            max(before + 1, total - gains // 2)
            for (before, total), gains in zip(pairwise(self._totals), loop.mono_gain_tokens[1:], strict=True)
        ]
        self._most = [total - 1 for total in self._totals[1:]] + [self._totals[-1]]
        self.register_buffer("most", torch.tensor(self._most), persistent=False)
        self.register_buffer("fewest", torch.tensor(self._fewest), persistent=False)
        self.labels = Labels(loop.plan_codewords)
        self.register_buffer("totals", torch.tensor(self._totals), persistent=False)
        self.register_buffer("tokens", torch.tensor(self._tables), persistent=False)

    def first(self, channels: int) -> int:
        """The tokens that come before any plan."""
        return self.config.guide_tokens + self.config.first_envelope(LAYOUT_NUMBERS[channels])

    def chosen(self, counts: Tensor) -> Tensor:
        """The plan for frames of so many tokens."""
        return (counts[..., None] >= self.fewest).sum(-1)

    def parts(self, plan: Tensor, channels: int) -> Tensor:
        """Plans [batch, frames] to tokens [batch, frames, parts]."""
        return self.tokens[LAYOUT_NUMBERS[channels]][plan]

    def up_to(self, count: int | None = None) -> range:
        """The plans for frames of at most so many tokens, or all plans."""
        return range(len(self._totals) if count is None else self._plan_for(count) + 1)

    def most_tokens(self, width: int, channels: int, plans: Sequence[int]) -> list[int]:
        """The most that each of those parts can get of `width` tokens, in any of these `plans`.

        Loops run to these bounds and mask the rest, so that the work does not depend on the tokens' values.
        """
        held = []
        for plan in plans:
            *rounds, _ = self._tables[LAYOUT_NUMBERS[channels]][plan]
            ends = [*accumulate(rounds, initial=self.first(channels)), self._most[plan]]
            held.append([min(stop, width) - min(start, width) for start, stop in pairwise(ends)])
        return [max(column) for column in zip(*held, strict=True)]

    def _plan_for(self, count: int) -> int:
        return sum(count >= fewest for fewest in self._fewest)


def per_frame(x: Tensor) -> Tensor:
    """[batch, frames], shaped to multiply coefficients."""
    return x[:, None, :, None, None]


class FrameTokens:
    """The tokens of a chunk, with a cursor in each frame. The encoder writes where the decoder reads."""

    def __init__(self, tokens: Tensor, counts: Tensor, first: int, beam: int = 1) -> None:
        """`tokens` is [batch, frames, codebooks], and `counts` how many of them each frame has."""
        self.counts, self._beam = counts, beam
        self._places = torch.arange(tokens.shape[-1] + 1, device=tokens.device)
        # One more place, always 0, stands for every token that a frame lacks.
        self._tokens = nn.functional.pad(tokens, (0, 1)) * (self._places < counts[..., None])
        self._next = torch.full_like(counts, first)

    @property
    def tokens(self) -> Tensor:
        return self._tokens[..., :-1]

    @property
    def left(self) -> Tensor:
        return (self.counts - self._next).clamp(min=0)

    def digest(self) -> Tensor:
        """A number for each frame that depends on the tokens passed so far."""
        return (self._tokens * (self._places + 1) * (self._places < self._next[..., None])).sum(-1)

    def peek(self, ahead: int = 0) -> Tensor:
        return self._tokens.gather(-1, (self._next + ahead).clamp(max=len(self._places) - 1)[..., None])[
            ..., 0
        ]

    def skip(self, tokens: Tensor | int) -> None:
        self._next = self._next + tokens

    def sent(self, wanted: Tensor, most: int) -> Tensor:
        """[batch, frames, most]: true for each of the next `wanted` tokens that its frame has."""
        return torch.arange(most, device=wanted.device) < self.left.minimum(wanted)[..., None]

    def exchange(self, sent: Tensor, found: Tensor | None = None) -> Tensor:
        """The next tokens, or 0 where not `sent`. The encoder gives those that it `found`."""
        places = self._next[..., None] + torch.arange(sent.shape[-1], device=sent.device)
        places = places.where(sent, len(self._places) - 1)
        if found is not None:
            self._tokens = self._tokens.scatter(-1, places, found * sent)
        return self._tokens.gather(-1, places)

    @torch.no_grad()
    def code(
        self,
        codebooks: DetailCodebooks,
        error: Tensor | None,
        log_variance: Tensor,
        rate: Tensor,
        wanted: Tensor,
        stages: range,
        allowed: Sequence[Tensor] = (),
    ) -> Tensor:
        """What the next `wanted` tokens say of `error`, which only the encoder knows."""
        deviation = exp(log_variance, 0.5)
        unit = None if error is None else error / deviation
        return self.code_unit(codebooks, unit, rate, wanted, stages, allowed) * deviation

    def code_unit(
        self,
        codebooks: DetailCodebooks,
        error: Tensor | None,
        rate: Tensor,
        wanted: Tensor,
        stages: range,
        allowed: Sequence[Tensor] = (),
        groups: int = 1,
        least_beam: int = 1,
    ) -> Tensor:
        """The same at unit variance. Each frame may be so many `groups`, which get its tokens in turn."""

        def by_group(x: Tensor) -> Tensor:
            return x.unflatten(-1, (-1, groups)).transpose(2, 3).flatten(1, 2)

        if not stages:
            self.skip(wanted)
            return torch.zeros_like(rate)
        sent, found = self.sent(wanted, len(stages) * groups), None
        steps, used = codebooks.steps(rate), by_group(sent).float()
        if error is not None:
            found = codebooks.encode(error, steps, stages, min(self._beam * least_beam, ROWS), used, allowed)
            found = found.unflatten(1, (-1, groups)).transpose(2, 3).flatten(-2)
        tokens = by_group(self.exchange(sent, found))
        self.skip(wanted)
        return codebooks.decode(tokens, steps, stages, used)
