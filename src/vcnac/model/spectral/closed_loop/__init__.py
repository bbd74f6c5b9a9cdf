"""What `v2` adds to the shared steps. `model.py` holds its whole path.

peaks  partials that the prior missed -------------------------> peak tokens
plans  how a frame's tokens are divided, and how they are read
gains  what the decoded audio's levels still lack -------------> gain tokens
"""

from vcnac.model.spectral.closed_loop.model import ClosedLoopModel

__all__ = ["ClosedLoopModel"]
