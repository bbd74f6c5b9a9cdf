"""The frame and bit arithmetic that every model and file shares."""

import math
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

from vcnac.layouts.names import MAX_CHANNELS

SAMPLE_RATE = 48_000
FRAME_RATE = 25
FRAME_SAMPLES = SAMPLE_RATE // FRAME_RATE
MIN_SAMPLE_RATE, MAX_SAMPLE_RATE = 1_000, 768_000

# The room that `Codes`, files and stores give a token. A model's own settings say how much of it is used.
FIRST_TOKEN_BITS = 14
TOKEN_BITS = 12
DEFAULT_CODEBOOKS = 26
CODEBOOK_CEILING = 1024
"""No model may have more. Each has its own limit, and no sound depends on this one."""
DEFAULT_EFFORT, MAX_EFFORT = 1, 32
PAD = -100
"""Stands where there is no token. PyTorch's `cross_entropy` ignores this target."""


def token_shape(groups: int, codebooks: int, frames: int) -> tuple[int, ...]:
    """A layout of one group has no axis for them."""
    return (codebooks, frames) if groups == 1 else (groups, codebooks, frames)


def counts_of(tokens: Any) -> Any:
    """How many tokens [..., frames] each frame of an array or tensor [..., codebooks, frames] has."""
    return (tokens != PAD).sum(-2)


def frame_bits(counts: Any) -> Any:
    """What a frame of so many tokens takes, for one count or an array or tensor of them."""
    return counts * TOKEN_BITS + (counts > 0) * (FIRST_TOKEN_BITS - TOKEN_BITS)


def token_bits(codebooks: int) -> list[int]:
    """The width of each of a frame's tokens."""
    return [FIRST_TOKEN_BITS] + [TOKEN_BITS] * (codebooks - 1)


def codebook_sizes(codebooks: int) -> list[int]:
    return [2**bits for bits in token_bits(codebooks)]


def tokens_in(bits: float, groups: int = 1) -> float:
    """How many tokens a frame of so many bits holds, over all its groups."""
    return (bits - groups * (FIRST_TOKEN_BITS - TOKEN_BITS)) / TOKEN_BITS


def bitrate_of(codebooks: int) -> float:
    """Of one group, in kbit/s."""
    return float(frame_bits(codebooks) * FRAME_RATE / 1000)


def frame_count(samples: int, sample_rate: int) -> int:
    """Frames that cover this much audio; the last may be partly empty."""
    return -(-samples * FRAME_RATE // sample_rate)


def sample_count(frames: int, sample_rate: int) -> int:
    """The most samples that `frames` frames stand for."""
    return frames * sample_rate // FRAME_RATE


def codebooks_for(bitrate: float, groups: int = 1) -> int:
    """The number of codebooks for each group whose rate in all is nearest to `bitrate`, in kbit/s."""
    if not isinstance(bitrate, Real) or isinstance(bitrate, bool):
        raise ValueError(f"the bitrate must be a number, not {bitrate!r}")
    stages = tokens_in(bitrate * 1000 / FRAME_RATE / groups) - 1
    if not -0.5 <= stages < math.inf:
        for_groups = f" for {groups} groups" if groups > 1 else ""
        raise ValueError(
            f"a bitrate of {bitrate:g} kbit/s is not possible{for_groups}; "
            f"the rates start at {groups * bitrate_of(1):g} kbit/s "
            f"and rise in steps of {TOKEN_BITS * FRAME_RATE / 1000:g}"
        )
    return 1 + round(stages)


@dataclass(frozen=True)
class Rate:
    """As it was asked for: a `bitrate` in kbit/s over all groups, or `codebooks` for each, or neither."""

    bitrate: float | None = None
    codebooks: int | None = None
    vbr: bool = False

    def __post_init__(self) -> None:
        if self.bitrate is not None and self.codebooks is not None:
            raise ValueError("give either a bitrate or a number of codebooks, not both")
        if self.codebooks is not None:
            check_codebooks(self.codebooks)
        else:  # The layout is not known yet, and as many groups as channels may share the bitrate.
            check_codebooks(-(-self.codebooks_for(1) // MAX_CHANNELS))

    def codebooks_for(self, groups: int) -> int:
        """For each group, on average."""
        if self.bitrate is not None:
            return codebooks_for(self.bitrate, groups)
        return int(self.codebooks or DEFAULT_CODEBOOKS)

    def bits_for(self, groups: int) -> float:
        """In a frame of all the groups, on average."""
        return (self.bitrate or groups * bitrate_of(self.codebooks_for(groups))) * 1000 / FRAME_RATE


def is_whole(number: object) -> bool:
    """Python counts True as an integer, but PyTorch does not."""
    return isinstance(number, Integral) and not isinstance(number, bool)


def check_count(name: str, count: int, least: int = 1) -> None:
    if not is_whole(count) or count < least:
        raise ValueError(f"{name} must be a whole number, {least} or more, not {count!r}")


def check_codebooks(codebooks: int, most: int | None = None) -> None:
    """`most` is the limit of a model or a format, once that is known."""
    check_count("codebooks", codebooks)
    if most is None and codebooks > CODEBOOK_CEILING:
        raise ValueError(
            f"no model has {codebooks} codebooks, or over {bitrate_of(CODEBOOK_CEILING):g} kbit/s"
        )
    if most is not None and codebooks > most:
        raise ValueError(
            f"there can be 1 to {most} codebooks ({bitrate_of(1):g} to {bitrate_of(most):g} kbit/s), "
            f"not {codebooks}"
        )


def check_effort(effort: int) -> None:
    if not is_whole(effort) or not 1 <= effort <= MAX_EFFORT:
        raise ValueError(f"effort must be a whole number from 1 to {MAX_EFFORT}, not {effort!r}")


def check_sample_rate(rate: int) -> int:
    """Returns it as a Python integer: a NumPy one would overflow in the frame arithmetic."""
    if not is_whole(rate) or not MIN_SAMPLE_RATE <= rate <= MAX_SAMPLE_RATE:
        raise ValueError(
            f"the sample rate must be a whole number from {MIN_SAMPLE_RATE} to {MAX_SAMPLE_RATE} Hz, "
            f"not {rate!r}"
        )
    return int(rate)
