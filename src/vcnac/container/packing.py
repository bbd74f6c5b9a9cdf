"""Tokens, and how many each frame has, to and from bits, for blocks and packets. See docs/format.md."""

from collections.abc import Callable

import numpy as np

from vcnac.container.header import Header
from vcnac.dsp.rates import PAD, counts_of, frame_bits, token_bits


def pack(tokens: np.ndarray, header: Header) -> bytes:
    """Tokens of `header.shape`: frame after frame, group after group, most significant bit first."""
    tokens = tokens.reshape(header.groups, header.codebooks, -1)
    counts = counts_of(tokens).T if header.varies else _full_counts(header, tokens.shape[-1])
    tokens, widths = tokens.transpose(2, 0, 1), token_widths(counts, header.codebooks)
    if np.where(widths, tokens >> widths != 0, tokens != PAD).any():
        raise ValueError("a token lies outside its codebook")
    if not header.varies:
        return to_bits(tokens, widths)
    changes = np.diff(counts, axis=0, prepend=0) != 0
    return (
        to_bits(changes, np.array(1))
        + to_bits(counts, _count_widths(changes, header))
        + to_bits(tokens, widths)
    )


def read_counts(read: Callable[[int], bytes], header: Header, frames: int) -> np.ndarray:
    """The counts [frames, groups] that start a block, from a function that reads so many bytes."""
    if not header.varies:
        return _full_counts(header, frames)
    changes = from_bits(read, np.ones((frames, header.groups), np.int64))
    stated = from_bits(read, _count_widths(changes, header))
    last_change = np.maximum.accumulate(changes * np.arange(frames)[:, None])
    return np.take_along_axis(stated, last_change, 0)


def token_bytes(counts: np.ndarray) -> int:
    return -(-int(frame_bits(counts).sum()) // 8)


def unpack(payload: bytes, counts: np.ndarray, codebooks: int) -> np.ndarray:
    """The tokens [groups, codebooks, frames] that follow the counts, as int64."""
    widths = token_widths(counts, codebooks)
    tokens = np.where(widths, from_bits(lambda size: payload, widths), PAD)
    return np.ascontiguousarray(tokens.transpose(1, 2, 0))


def _full_counts(header: Header, frames: int) -> np.ndarray:
    return np.full((frames, header.groups), header.codebooks)


def _count_widths(changes: np.ndarray, header: Header) -> np.ndarray:
    return changes * int(header.codebooks).bit_length()


def token_widths(counts: np.ndarray, codebooks: int) -> np.ndarray:
    """The bits [frames, groups, codebooks] that each token takes."""
    return (np.arange(codebooks) < counts[..., None]) * token_bits(codebooks)


def to_bits(values: np.ndarray, widths: np.ndarray) -> bytes:
    bits = np.unpackbits(values.astype(">u2", order="C")[..., None].view(np.uint8), axis=-1)
    return np.packbits(bits[np.broadcast_to(_bits_in_use(widths), bits.shape)]).tobytes()


def from_bits(read: Callable[[int], bytes], widths: np.ndarray) -> np.ndarray:
    bits, count = np.zeros((*widths.shape, 16), np.uint8), int(widths.sum())
    bits[_bits_in_use(widths)] = np.unpackbits(np.frombuffer(read(-(-count // 8)), np.uint8), count=count)
    return np.packbits(bits, axis=-1).view(">u2")[..., 0].astype(np.int64)


def _bits_in_use(widths: np.ndarray) -> np.ndarray:
    """Which bits of each value's 16 are stored."""
    return np.arange(16) >= 16 - widths[..., None]
