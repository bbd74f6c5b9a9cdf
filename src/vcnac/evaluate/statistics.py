"""Means with their uncertainty, and how fully a codebook is used."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import stats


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
class CodebookUse:
    entries: int
    tokens: int
    entries_used: int
    entropy_bits: float

    @classmethod
    def of(cls, tokens: np.ndarray, entries: int) -> Self:
        counts = np.bincount(tokens)
        return cls(entries, len(tokens), int(np.count_nonzero(counts)), float(stats.entropy(counts, base=2)))
