"""Means and equal bitrates with their uncertainty, and how fully a codebook is used."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import stats

RESAMPLES = 2000


@dataclass(frozen=True)
class Mean:
    value: float
    margin: float | None  # Half the 95% interval, by Student's t. One value has none.
    count: int

    @classmethod
    def of(cls, values: Sequence[float]) -> Self:
        count = len(values)
        margin = float(stats.t.ppf(0.975, count - 1) * stats.sem(values)) if count > 1 else None
        return cls(float(np.mean(values)), margin, count)

    def text(self, digits: int) -> str:
        margin = f" ±{self.margin:.{digits}f}" if round(self.margin or 0, digits) else ""
        return f"{self.value:.{digits}f}{margin}"


@dataclass(frozen=True)
class EqualRate:
    """The bitrate at which a peer's mean score reaches ours. Beyond the rates measured, it is -inf or inf."""

    value: float
    low: float  # The 95% interval, by a bootstrap over files.
    high: float
    lowest_measured: float
    highest_measured: float

    @classmethod
    def of(cls, leads: np.ndarray, bitrates: np.ndarray) -> Self:
        """From how far the peer is ahead of us and what it spent, both [files, settings]."""
        draws = np.random.default_rng(0).integers(len(leads), size=(RESAMPLES, len(leads)))
        spread = list(map(_first_crossing, leads[draws].mean(1), bitrates[draws].mean(1)))
        low, high = np.percentile(spread, [2.5, 97.5], method="inverted_cdf")
        rates = bitrates.mean(0)
        return cls(*map(float, (_first_crossing(leads.mean(0), rates), low, high, rates.min(), rates.max())))

    def text(self) -> str:
        beyond = {-np.inf: f"under {self.lowest_measured:.1f}", np.inf: f"over {self.highest_measured:.1f}"}
        value, low, high = (beyond.get(rate, f"{rate:.1f}") for rate in (self.value, self.low, self.high))
        return value if low == high else f"{value} ({low} to {high})"


def _first_crossing(leads: np.ndarray, rates: np.ndarray) -> float:
    """Along straight lines on a log axis. Where a curve crosses twice, the first favours the peer."""
    leads, rates = leads[rates.argsort()], np.sort(rates)
    if leads[0] > 0 or leads.max() < 0:
        return -np.inf if leads[0] > 0 else np.inf
    end = (leads >= 0).argmax()
    step = slice(max(0, end - 1), end + 1)
    return float(np.exp(np.interp(0, leads[step], np.log(rates[step]))))


@dataclass(frozen=True)
class CodebookUse:
    entries: int
    tokens: int
    entries_used: int
    entropy_bits: float

    @classmethod
    def of(cls, tokens: np.ndarray, entries: int) -> Self:
        counts = np.bincount(tokens)
        return cls(entries, len(tokens), int(np.count_nonzero(counts)), float(stats.entropy(counts, base=2)))
