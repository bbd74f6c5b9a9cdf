"""What evaluation needs from a codec."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from vcnac.evaluate.clips import Clip


@dataclass(frozen=True)
class Source:
    name: str  # The path within the input folder.
    clip: Clip
    wav: Path  # Holds exactly `clip`.
    limit: float | None  # The seconds that were read of the original, if not all.


@dataclass(frozen=True)
class Coded:
    clip: Clip
    bits: float | None
    tokens: list[np.ndarray] = field(default_factory=list)  # For each codebook.


class System(ABC):
    is_timed = True
    codebook_sizes: tuple[int, ...] = ()

    @abstractmethod
    def identity(self, source: Source) -> str:
        """Everything but the source's audio that decides the result. Work is reused while it is unchanged."""

    @abstractmethod
    def code(self, source: Source) -> Coded:
        """Encode, then decode. The result lines up with the source."""
