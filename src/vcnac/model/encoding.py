"""The steps that led to a chunk's tokens, kept for the training losses."""

from dataclasses import dataclass

from torch import Tensor

from vcnac.model.focus import Focus
from vcnac.model.guide import Forecast
from vcnac.model.level import Level
from vcnac.model.rounds import Detail


@dataclass
class Encoding:
    tokens: Tensor
    level: Level
    focus: Focus
    spectrum: Tensor
    """MDCT and MDST of the speakers, divided by the level."""
    target: Tensor
    """The same, turned by the forecast's angle. Detail stages code its MDCT."""
    ripple: Tensor
    """What the forecast's `ripple` should be."""
    latent: Tensor
    """Quantised."""
    misfits: Tensor
    """The RVQ's commitment and codebook losses."""
    forecast: Forecast
    envelope_error: Tensor
    corrected: Forecast
    """After the envelope tokens."""
    detail: Detail
