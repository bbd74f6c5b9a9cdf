"""The model of the `default` preset. `model.py` holds the whole path, and the files beside it its steps:

    transforms  audio to MDCT coefficients and back; bands
    header      level and focus ----------------------------------------> first token, upper bits
    panning     the rotation of left-right pairs
    guide       branches -> fuse -> RVQ --------------------------------> guide tokens
                prior <- branches <- split <-'
    allocation  how many bits each coefficient gets
    codebooks   the search and the decoding of envelope and detail tokens
    envelope    the prior's error in each band -------------------------> envelope tokens
    detail      a few rounds of: allocate bits, code, refine -----------> detail tokens
    texture     noise for what is left open, and gains in time

The encoder holds the decoder's posterior of the spectrum and codes what that still gets wrong, so the two run
the same rounds. Every layer is causal and keeps its history in a `StreamingState`.
"""

from vcnac.model.spectral.model import SpectralModel

__all__ = ["SpectralModel"]
