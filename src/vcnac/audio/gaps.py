"""Fills the stretches of a track that hold no audio. Closing them up would make what follows early."""

import av
import numpy as np
from av.container import InputContainer

from vcnac.audio.extent import Findings

SHORTEST_SECONDS = 0.05
"""Anything less is rounding or jitter in the timestamps."""
ALLOWANCE_SECONDS = 600
"""How far the silence may outlast the audio so far. Without a limit, a tiny file could claim days."""
CLOCK_JUMP_SECONDS = 10
"""In MPEG streams a longer step is a new clock, as at a splice. FFmpeg's own program draws the same line."""

# In Ogg, FLAC and the like a step in time means that data was lost, which silence must not hide.
_TIMED_FORMATS = ("asf", "avi", "flv", "matroska", "mov")
_RESTARTING_FORMATS = ("mpeg", "mpegts")


class GapFiller:
    def __init__(self, container: InputContainer, stream: av.AudioStream, findings: Findings) -> None:
        kind = container.format.name.partition(",")[0]
        self._restarts, self._findings = kind in _RESTARTING_FORMATS, findings
        self._tick = stream.time_base if self._restarts or kind in _TIMED_FORMATS else None
        # Gaps are views of this, so that a long one takes no more memory than a short one.
        self._second = np.zeros((stream.codec_context.channels, stream.codec_context.sample_rate), np.float32)
        self._lead: float | None = None  # Of the timestamps over the audio. Each gap adds to it.
        self.seconds = self._audio_seconds = 0.0

    def before(self, pts: int | None, samples: int) -> list[np.ndarray]:
        """The silence that goes before a frame of this time and length. Call it with each, in order."""
        rate, audio = self._second.shape[1], self._audio_seconds
        self._audio_seconds += samples / rate
        if not self._tick or pts is None:
            return []
        lead = pts * float(self._tick) - audio
        is_jump = not -SHORTEST_SECONDS < lead - (self._lead or 0) < CLOCK_JUMP_SECONDS
        if self._lead is None or (self._restarts and is_jump):
            self._lead = lead
        # After an overlap the audio runs late, and the next gap is shorter by that much.
        step, self._lead = lead - self._lead, max(lead, self._lead)
        if step <= SHORTEST_SECONDS:
            return []
        if self.seconds + step > audio + ALLOWANCE_SECONDS:
            self._findings.note_damage(f"a gap of {step:.0f} s at {audio + self.seconds:.2f} s is too long")
            return []
        self.seconds += step
        return [self._second[:, :left] for left in range(round(step * rate), 0, -rate)]
