"""Puts the frames of packets that arrive late, twice or out of order back in line."""

from torch import Tensor

from vcnac.dsp.rates import FRAME_RATE, PAD, is_whole
from vcnac.packets.format import Packet, unpack

MAX_AHEAD = 20 * FRAME_RATE
"""Frames. It bounds the memory, whatever numbers arrive."""


class JitterBuffer:
    """Keeps the longest copy of each frame until its turn. The caller has the clock, and sets the delay."""

    def __init__(self, first_frame: int = 0) -> None:
        self.next_frame = _checked_number(first_frame)
        """The one that `take` gives next."""
        self._frames: dict[int, Tensor] = {}

    def put(self, last_frame: int, data: Packet) -> None:
        """Takes a packet, with the number of its last frame. Frames whose turn has passed are dropped."""
        last_frame = _checked_number(last_frame)
        if last_frame >= self.next_frame + MAX_AHEAD:
            raise ValueError(f"frame {last_frame} is {MAX_AHEAD} or more ahead of frame {self.next_frame}")
        frames = unpack(data).unbind(-1)
        for number, frame in enumerate(frames, last_frame + 1 - len(frames)):
            if number >= self.next_frame:
                self._frames[number] = max(self._frames.get(number, frame), frame, key=_count)

    def take(self) -> Tensor | None:
        """The next frame's tokens, for `push`; or None if it has not come, for `conceal`."""
        frame = self._frames.pop(self.next_frame, None)
        self.next_frame += 1
        return None if frame is None else frame[..., None]


def _count(frame: Tensor) -> int:
    return int((frame != PAD).sum())


def _checked_number(frame: int) -> int:
    if not is_whole(frame):
        raise ValueError(f"a frame's number must be a whole number, not {frame!r}")
    return int(frame)
