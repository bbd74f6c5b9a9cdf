"""The spectral models. `closed_loop/` is the path of `v2`, and `open_loop.py` that of `v1`.

`model.py` holds what they share, and the other files are their steps:

    transforms  audio to MDCT coefficients and back; bands; the rotation of left-right pairs
    header      level and focus ----------------------------------------> first token, upper bits
    guide       branches -> fuse -> RVQ --------------------------------> guide tokens
                prior <- branches <- split <-'
    detail      bit allocation, and the codebooks of envelope, detail and gain tokens
    envelope    the prior's error in each band -------------------------> envelope tokens
    refiners    what improves the posterior between the rounds of ------> detail tokens
    texture     noise for what is left open, and predicted gains in time

The encoder holds the decoder's posterior of the spectrum and codes what that still gets wrong, so the two run
the same rounds. Every layer is causal and keeps its history in a `StreamingState`.
"""

from vcnac.model.spectral.closed_loop import ClosedLoopModel
from vcnac.model.spectral.model import SpectralModel
from vcnac.model.spectral.open_loop import OpenLoopModel

__all__ = ["ClosedLoopModel", "OpenLoopModel", "SpectralModel"]
