"""Decides how many tokens each group gets in each frame."""

from abc import ABC, abstractmethod
from collections import deque

import numpy as np

from vcnac.dsp import rates
from vcnac.dsp.rates import FRAME_RATE, PAD, Rate, frame_bits
from vcnac.layouts import Layout
from vcnac.model.base import Model
from vcnac.runtime.demand import WATER_LEVELS, DemandMeter
from vcnac.runtime.resampling import Stretch
from vcnac.runtime.routes import routes_in

LOOK_AHEAD_FRAMES = 20 * FRAME_RATE
"""Of sound that a variable rate waits for, unless it has surveyed the whole stream.

Digital silence does not count: the sound before it may be the last that can spend its bits. But there is no
use in waiting through more of it than that sound could make up for.
"""
PEAK_TO_MEAN = 4
"""The most that a group gets in a frame, in mean frames."""
FILE_BITS = 800
"""What the shortest file takes beyond its frames."""
USUAL_PULL = 2
"""Other plans within so many tokens of the usual one sound no better than it."""
PATIENCE = 0.2
"""A file pays for each change of count, so one waits until the count is off by this much of a mean frame."""


def rate_control(model: Model, layout: Layout, rate: Rate) -> "RateControl":
    """For one clip or stream."""
    groups = len(routes_in(layout))
    rates.check_codebooks(rate.codebooks_for(groups), model.max_codebooks)
    if rate.vbr and not model.varies_counts:
        raise ValueError(
            "a variable bitrate (vbr) needs a model whose frames can differ in their number of tokens; "
            "v1 and models like it have only constant rates"
        )
    if rate.vbr:
        return VariableRate(model, layout, rate)
    return (SharedRate if groups > 1 and model.varies_counts else RateControl)(model, layout, rate)


class RateControl:
    """Every group gets the same count in every frame."""

    varies = False
    look_ahead = 0
    """Frames that must be heard at least past the last one that is allotted, until the stream ends."""

    def __init__(self, model: Model, layout: Layout, rate: Rate) -> None:
        self._routes = routes_in(layout)
        self.groups = len(self._routes)
        self.codebooks = rate.codebooks_for(self.groups)
        """The most that a group gets in a frame."""

    def survey(self, audio: Stretch, frames: range) -> None:
        """Hears each frame once before any is allotted, in place of looking ahead."""

    def allot(self, audio: Stretch, frames: range, heard: int) -> np.ndarray:
        """Room [groups, codebooks, frames] for the next frames' tokens: 0 for each, and then PAD.

        `audio` holds them, and those after them up to frame `heard`. If there are any of those, the room may
        be for fewer frames, and the others must be asked for again.
        """
        return np.zeros((self.groups, self.codebooks, len(frames)), np.int64)


class _ByNeed(RateControl, ABC):
    """Gives each frame what it wants at a water level. Frames are decided one by one, so in any pieces."""

    varies = True

    def __init__(self, model: Model, layout: Layout, rate: Rate) -> None:
        super().__init__(model, layout, rate)
        self._bits = rate.bits_for(self.groups)
        self._mean, self._patience = self.codebooks, PATIENCE * self.codebooks
        self.codebooks = min(PEAK_TO_MEAN * self.codebooks, model.max_codebooks)
        self._rungs = _rungs(model, self.codebooks)
        self._counts = np.zeros(self.groups, np.int64)
        self._meter, self._heard = DemandMeter(model, self._routes, self._mean), 0
        self._waiting: deque[np.ndarray] = deque()
        """The demand [groups, water levels] of each frame that is heard but not decided."""

    def allot(self, audio: Stretch, frames: range, heard: int) -> np.ndarray:
        self._waiting.extend(self._measured(self._meter, audio, range(self._heard, heard)))
        self._heard = heard
        counts, decided = np.empty((self.groups, 1, len(frames)), np.int64), 0
        while decided < len(frames) and (self._has_heard_enough() or frames.stop == heard):
            counts[:, 0, decided] = self._counts = self._decide()
            decided += 1
        return np.where(np.arange(self.codebooks)[:, None] < counts[..., :decided], 0, PAD)

    def _has_heard_enough(self) -> bool:
        """Looks ahead from the first waiting frame, and says whether it could do so as far as it wants."""
        return True

    def _measured(self, meter: DemandMeter, audio: Stretch, frames: range) -> np.ndarray:
        demand = meter.measure(audio, frames).clip(max=self.codebooks)
        demand[..., -1] = self.codebooks * (demand[..., -1] > 0)  # Any sound can take what is left over.
        return demand

    def _nearest(self, wanted: np.ndarray) -> np.ndarray:
        return self._rungs[np.searchsorted((self._rungs[1:] + self._rungs[:-1]) / 2, wanted)]

    @abstractmethod
    def _decide(self) -> np.ndarray:
        """Takes the first waiting frame, and gives its counts [groups]."""


class SharedRate(_ByNeed):
    """Every frame has the same number of tokens, which the groups share."""

    def __init__(self, model: Model, layout: Layout, rate: Rate) -> None:
        super().__init__(model, layout, rate)
        total = round(rates.tokens_in(self._bits, self.groups))
        self._total = min(max(total, self.groups), self.groups * self.codebooks)
        self.codebooks = min(self.codebooks, self._total - self.groups + 1)
        self._owed = np.zeros(self.groups)
        """Tokens wanted but not given since each count last changed."""

    def _decide(self) -> np.ndarray:
        demand = self._waiting.popleft()
        # A quiet group may be someone's own track, to be turned up later, so any sound gets half a share.
        demand = np.where(demand > 0, demand.clip(min=max(1, self._mean // 2)), 1)
        demand[:, -1] = self.codebooks  # Silence too, since the total is fixed.
        wanted = _at_level(demand, demand.sum(0, float), self._total)
        self._owed += wanted - self._counts
        # A sound that starts in an idle group cannot wait, however few of the groups that is.
        is_starved = (wanted > 2 * self._counts + self._patience / 2).any()
        if self._counts.any() and np.abs(self._owed).mean() <= self._patience and not is_starved:
            return self._counts
        self._owed[:] = 0
        counts, left = np.empty_like(self._counts), self._total
        order = np.argsort(wanted)  # The neediest comes last, and takes what the rounding leaves.
        for place, group in enumerate(order):
            others = order[place + 1 :]
            share = self._nearest(wanted[group] * left / (wanted[group] + wanted[others].sum()))
            least, most = max(1, left - len(others) * self.codebooks), min(self.codebooks, left - len(others))
            counts[group] = np.clip(share, least, most)
            left -= counts[group]
        return counts


class VariableRate(_ByNeed):
    """Takes the one level at which all the frames that it knows to be coming would use up their bits."""

    look_ahead = LOOK_AHEAD_FRAMES

    def __init__(self, model: Model, layout: Layout, rate: Rate) -> None:
        super().__init__(model, layout, rate)
        self._coming, self._frames_coming, self._sounds_coming = np.zeros(len(WATER_LEVELS)), 0, 0
        """The bits that those frames want at each level, their number, and how many are not silent."""
        self._surveyor = DemandMeter(model, self._routes, self._mean)
        self._credit, self._frames_decided = 0.0, 0
        self._was_silent = np.ones(self.groups, bool)

    def survey(self, audio: Stretch, frames: range) -> None:
        self.look_ahead = 0
        self._expect(self._measured(self._surveyor, audio, frames))

    def _expect(self, demand: np.ndarray, sign: int = 1) -> None:
        self._coming += sign * (frame_bits(demand) + 1).sum((0, 1), float)
        self._frames_coming += sign * len(demand)
        self._sounds_coming += sign * int(demand[..., -1].any(-1).sum())

    def _allowance(self) -> float:
        """The bits for the coming frames. A short clip leaves some for its file's header and last frame."""
        whole = self._bits * (self._frames_decided + self._frames_coming)
        spared = np.clip(FILE_BITS + self._bits - 0.005 * whole, 0, 0.03 * whole)
        return float(self._bits * self._frames_coming + self._credit - spared)

    def _has_heard_enough(self) -> bool:
        # A survey has counted them all, unless the file has grown since.
        while max(self._sounds_coming, self._frames_coming / PEAK_TO_MEAN) <= self.look_ahead:
            if self._frames_coming == len(self._waiting):
                return False
            self._expect(self._waiting[self._frames_coming][None])
        return True

    def _decide(self) -> np.ndarray:
        demand = self._waiting.popleft()
        wanted = _at_level(demand, self._coming, self._allowance())
        self._frames_decided += 1
        self._expect(demand[None], -1)

        is_silent = demand[:, -1] == 0
        is_due = (np.abs(wanted - self._counts) > self._patience) | is_silent | self._was_silent
        # No tokens mean a lost frame, which is silent only after silence. So the first silent frame gets one.
        fresh = np.maximum(self._nearest(wanted), ~self._was_silent)
        counts = np.where(is_due, fresh, self._counts)
        self._was_silent = is_silent
        changes = (counts != self._counts) * self.codebooks.bit_length()
        self._credit += self._bits - (frame_bits(counts) + 1 + changes).sum()
        return counts


def _rungs(model: Model, most: int) -> np.ndarray:
    """The counts worth giving: those that a plan is made for. The usual plan is cheapest to name."""
    assert model.config.closed_loop
    plans, usual = model.config.closed_loop.plan_tokens, rates.DEFAULT_CODEBOOKS
    kept = (count for count in plans if not 0 < abs(count - usual) <= USUAL_PULL)
    return np.unique(np.minimum([*range(plans[0]), *kept], most))


def _at_level(demand: np.ndarray, costs: np.ndarray, allowance: float) -> np.ndarray:
    """Each group's demand at the level whose cost is the allowance, or at the nearest."""
    below = int(np.searchsorted(costs, allowance).clip(1, len(costs) - 1))
    share = np.interp(allowance, costs[below - 1 : below + 1], (0, 1))
    return (1 - share) * demand[:, below - 1].astype(float) + share * demand[:, below].astype(float)
