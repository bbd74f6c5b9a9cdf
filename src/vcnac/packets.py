"""Frames of tokens for a network that loses, delays and reorders them. See docs/live.md."""

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from vcnac.codes import checked_tokens, concatenated
from vcnac.container import packing
from vcnac.dsp import rates
from vcnac.dsp.rates import CODEBOOK_CEILING, FRAME_RATE, PAD, counts_of, frame_bits
from vcnac.layouts import MONO

__all__ = ["JitterBuffer", "Redundancy", "cut", "pack", "unpack"]

Packet = bytes | bytearray | memoryview

MAX_FRAMES = 255
"""In one packet, counting each group's."""
MAX_GROUPS = 64
HEADER_BYTES = 2
COUNT_BITS = CODEBOOK_CEILING.bit_length()
REDUNDANT, LISTED = 0b10, 0b11
"""A header's first two bits. Any other is of the even form."""
MAX_AHEAD = 20 * FRAME_RATE
"""Frames in a jitter buffer. It bounds the memory, whatever numbers arrive."""


def pack(tokens: Tensor | ArrayLike) -> bytes:
    """Tokens, shaped as in `Codes`, to a packet. It states no time, layout or model."""
    return _written(_checked_frames(tokens))


def unpack(data: Packet) -> Tensor:
    """A packet's tokens, shaped as in `Codes`, with as many codebooks as its longest frame."""
    tokens = _read(data)
    return torch.from_numpy(tokens.reshape(rates.token_shape(*tokens.shape)))


def cut(data: Packet, codebooks: int) -> bytes:
    """The packet with at most so many tokens in each frame."""
    rates.check_codebooks(codebooks)
    return _written(_read(data)[:, :codebooks])


class Redundancy:
    """Packs one stream. Each packet starts with `codebooks` tokens of each of the `frames` before it."""

    def __init__(self, codebooks: int = 12, frames: int = 1) -> None:
        rates.check_codebooks(codebooks)
        rates.check_count("frames", frames, least=0)
        self._codebooks, self._frames = codebooks, frames
        self._earlier: list[np.ndarray] = []

    def pack(self, tokens: Tensor | ArrayLike) -> bytes:
        """The packet for the stream's next frames."""
        new = _checked_frames(tokens)
        if self._earlier and len(self._earlier[0]) != len(new):
            raise ValueError(f"this stream's frames have {len(self._earlier[0])} group(s), not {len(new)}")
        # Repeats give way to new frames where a packet cannot hold both.
        frames = concatenated([*self._earlier, new])[..., -max(new.shape[-1], MAX_FRAMES // len(new)) :]
        packet = _written(frames)
        self._earlier = [frames[:, : self._codebooks, max(0, frames.shape[-1] - self._frames) :]]
        return packet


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
                # A copy, since a view would keep all of its packet's frames in memory.
                self._frames[number] = max(self._frames.get(number, frame), frame, key=_count).clone()

    def take(self) -> Tensor | None:
        """The next frame's tokens, for `push`; or None if it has not come, for `conceal`."""
        frame = self._frames.pop(self.next_frame, None)
        self.next_frame += 1
        return None if frame is None else frame[..., None]


def _count(frame: Tensor) -> int:
    return int((frame != PAD).sum())


def _checked_number(frame: int) -> int:
    if not rates.is_whole(frame):
        raise ValueError(f"a frame's number must be a whole number, not {frame!r}")
    return int(frame)


def _checked_frames(tokens: Tensor | ArrayLike) -> np.ndarray:
    """As [groups, codebooks, frames], whatever the layout."""
    array = tokens.numpy(force=True) if isinstance(tokens, Tensor) else np.asarray(tokens)
    groups = array if array.ndim == 3 else array[None]
    if not 1 <= len(groups) <= MAX_GROUPS:
        raise ValueError(f"a packet holds 1 to {MAX_GROUPS} groups, not {len(groups)}")
    checked = np.stack([checked_tokens(group, MONO).numpy() for group in groups])
    rates.check_codebooks(checked.shape[1])
    return checked


def _written(tokens: np.ndarray) -> bytes:
    counts = counts_of(tokens).T
    _check_size(*counts.shape)
    codebooks = max(1, counts.max()) if counts.size else tokens.shape[1]
    in_order = tokens[:, :codebooks].transpose(2, 0, 1)
    return _header(counts, codebooks) + packing.to_bits(in_order, packing.token_widths(counts, codebooks))


def _header(counts: np.ndarray, codebooks: int) -> bytes:
    """The first form that can state `counts` [frames, groups]."""
    frames, groups = counts.shape
    if groups == 1 and (counts == codebooks).all():
        return int((codebooks - 1) << 5 | frames % 32).to_bytes(HEADER_BYTES)
    if groups == 1 and 2 <= frames <= 9:
        repeated, *others, last = counts[:, 0].tolist()
        if 1 <= last <= 64 and 1 <= repeated <= 32 and set(others) <= {repeated}:
            return int(REDUNDANT << 14 | (last - 1) << 8 | (repeated - 1) << 3 | frames - 2).to_bytes(
                HEADER_BYTES
            )
    header = (LISTED << 14 | (groups - 1) << 8 | frames).to_bytes(HEADER_BYTES)
    return header + packing.to_bits(counts, np.array(COUNT_BITS))


def _read(data: Packet) -> np.ndarray:
    if not isinstance(data, Packet):
        raise ValueError(f"a packet must be bytes, not {type(data).__name__}")
    data = bytes(data)
    counts, codebooks, start = _read_header(data)
    if (size := start + packing.token_bytes(counts)) != len(data):
        raise ValueError(f"the packet has {len(data)} bytes, but its header calls for {size}")
    tokens = packing.unpack(data[start:], counts, codebooks)
    spare_bits = 8 * (size - start) - int(frame_bits(counts).sum())
    if _header(counts, codebooks) != data[:start] or data[-1] % 2**spare_bits:
        raise ValueError("the packet is damaged: its header or its spare bits do not suit its tokens")
    return tokens


def _read_header(data: bytes) -> tuple[np.ndarray, int, int]:
    """The counts [frames, groups], the codebooks, and the byte at which the tokens start."""
    header, start = int.from_bytes(_first(data, HEADER_BYTES)), HEADER_BYTES
    if header >> 14 == REDUNDANT:
        counts = np.array([[(header >> 3 & 31) + 1]] * ((header & 7) + 1) + [[(header >> 8 & 63) + 1]])
    elif header >> 14 == LISTED:
        frames, groups = header & 255, (header >> 8 & 63) + 1
        _check_size(frames, groups)
        start += -(-frames * groups * COUNT_BITS // 8)
        counts = packing.from_bits(
            lambda _: _first(data, start)[HEADER_BYTES:], np.full((frames, groups), COUNT_BITS)
        )
    else:
        codebooks, frames = (header >> 5) + 1, header & 31
        frames += max(0, 8 * (len(data) - start) // frame_bits(codebooks) - frames) // 32 * 32
        _check_size(frames, 1)
        return np.full((frames, 1), codebooks), codebooks, start
    codebooks = int(counts.max(initial=1))
    rates.check_codebooks(codebooks)
    return counts, codebooks, start


def _first(data: bytes, size: int) -> bytes:
    if len(data) < size:
        raise ValueError(f"the packet has {len(data)} bytes, and ends within its header")
    return data[:size]


def _check_size(frames: int, groups: int) -> None:
    if frames * groups > MAX_FRAMES:
        raise ValueError(f"a packet holds at most {MAX_FRAMES} frames over all groups, not {frames * groups}")
