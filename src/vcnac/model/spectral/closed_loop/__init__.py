"""What `v2` adds to the shared steps. `model.py` holds its whole path.

peaks        partials that the prior missed -------------------------> peak tokens
attacks      sharp onsets, and the cut of their pre-echo ------------> an attack token
plans        how a frame's tokens are divided, and how they are read
rounds       the search for the waveform ----------------------------> detail tokens
gains        what the decoded audio's levels still lack -------------> gain tokens
balance      what a speaker of 5.1 still lacks among peaks ---------> a balance token
pulses       a voice's pitch, and pulses at it
post_filter  the decoder's last network, which mixes them in
limiter      a ceiling on each frame's power
"""

from vcnac.model.spectral.closed_loop.model import ClosedLoopModel

__all__ = ["ClosedLoopModel"]
