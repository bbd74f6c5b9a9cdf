"""Finds the stretches of a track that hold no audio. Closing them up would make what follows early."""

import av
import numpy as np
from av.container import InputContainer

SHORTEST_SECONDS = 0.05
"""Anything less is rounding or jitter in the timestamps."""
ALLOWANCE_SECONDS = 600
"""How far the silence may outlast the audio so far. Without a limit, a tiny file could claim days."""
CLOCK_JUMP_SECONDS = 10
"""In MPEG streams a longer step is a new clock, as at a splice. FFmpeg's own program draws the same line."""

# In Ogg, FLAC and the like a step in time means that data was lost, which silence must not hide.
_TIMED_FORMATS = ("asf", "avi", "flv", "matroska", "mov")
_RESTARTING_FORMATS = ("mpeg", "mpegts")


class GapFinder:
    """Follows the timestamps of one stream."""

    def __init__(self, container: InputContainer, stream: av.AudioStream) -> None:
        kind = container.format.name.partition(",")[0]
        self._restarts = kind in _RESTARTING_FORMATS
        self._tick = stream.time_base if self._restarts or kind in _TIMED_FORMATS else None
        self._due: float | None = None

    def samples_before(self, frame: av.AudioFrame) -> int:
        """Call it with every frame, in order."""
        step = 0.0
        if self._tick and frame.pts is not None:
            time = frame.pts * float(self._tick)
            step = 0 if self._due is None else time - self._due
            if self._due is None or (self._restarts and not -SHORTEST_SECONDS < step < CLOCK_JUMP_SECONDS):
                self._due, step = time, 0
        if self._due is not None:
            # After an overlap the audio runs late, and the next gap is shorter by that much.
            self._due += max(step, 0) + frame.samples / frame.sample_rate
        return round(step * frame.sample_rate) if step > SHORTEST_SECONDS else 0


def silence(channels: int, samples: int, sample_rate: int) -> list[np.ndarray]:
    """In views of one second, so that a long gap takes no more memory than a short one."""
    second = np.zeros((channels, sample_rate), np.float32)
    return [second[:, : samples - start] for start in range(0, samples, sample_rate)]
