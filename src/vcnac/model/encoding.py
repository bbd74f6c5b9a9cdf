"""The steps that led to a chunk's tokens, kept for the training losses."""

from dataclasses import dataclass

from torch import Tensor

from vcnac.model.belief import Belief
from vcnac.model.guide import Forecast
from vcnac.model.level import Level


@dataclass
class Round:
    """One round of detail stages."""

    before: Belief
    rate: Tensor
    """Nats that each stage spends on each coefficient."""
    log_distortion: Tensor
    """The error variance that the water level aims at, for each coefficient."""


@dataclass
class Encoding:
    tokens: Tensor
    level: Level
    spectrum: Tensor
    """Complex, of the speakers, divided by the level."""
    target: Tensor
    """The same, turned by the forecast's angle. Detail stages code its real part."""
    ripple: Tensor
    """What the forecast's `ripple` should be."""
    misfits: Tensor
    """The RVQ's commitment and codebook losses."""
    forecast: Forecast
    envelope_error: Tensor
    corrected: Forecast
    """After the envelope tokens."""
    belief: Belief
    """After the last round, before it is refined."""
    rounds: list[Round]
