"""The frame and bit arithmetic that every model and file shares."""

from numbers import Integral, Real

SAMPLE_RATE = 48_000
FRAME_RATE = 25
FRAME_SAMPLES = SAMPLE_RATE // FRAME_RATE
MIN_SAMPLE_RATE, MAX_SAMPLE_RATE = 1_000, 768_000

FIRST_TOKEN_BITS = 14
TOKEN_BITS = 12
DEFAULT_CODEBOOKS = 26
MAX_CODEBOOKS = 80
DEFAULT_EFFORT, MAX_EFFORT = 1, 32


def token_bits(codebooks: int) -> list[int]:
    """The width of each of a frame's tokens."""
    return [FIRST_TOKEN_BITS] + [TOKEN_BITS] * (codebooks - 1)


def codebook_sizes(codebooks: int) -> list[int]:
    return [2**bits for bits in token_bits(codebooks)]


def bitrate_of(codebooks: int) -> float:
    """In kbit/s, over all channels together."""
    return sum(token_bits(codebooks)) * FRAME_RATE / 1000


def frame_count(samples: int, sample_rate: int) -> int:
    """Frames that cover this much audio; the last may be partly empty."""
    return -(-samples * FRAME_RATE // sample_rate)


def sample_count(frames: int, sample_rate: int) -> int:
    """The most samples that `frames` frames stand for."""
    return frames * sample_rate // FRAME_RATE


def codebooks_for(bitrate: float) -> int:
    """The number of codebooks whose rate is nearest to `bitrate`, in kbit/s."""
    if not isinstance(bitrate, Real) or isinstance(bitrate, bool):
        raise ValueError(f"the bitrate must be a number, not {bitrate!r}")
    stages = (bitrate * 1000 / FRAME_RATE - FIRST_TOKEN_BITS) / TOKEN_BITS
    if not -0.5 <= stages < MAX_CODEBOOKS - 0.5:
        raise ValueError(
            f"a bitrate of {bitrate:g} kbit/s is not possible; choose from {bitrate_of(1):g} to "
            f"{bitrate_of(MAX_CODEBOOKS):g} kbit/s, in steps of {TOKEN_BITS * FRAME_RATE / 1000:g}"
        )
    return 1 + round(stages)


def chosen_codebooks(bitrate: float | None, codebooks: int | None) -> int:
    """From whichever of the two is given, or else the default."""
    if bitrate is not None and codebooks is not None:
        raise ValueError("give either a bitrate or a number of codebooks, not both")
    if bitrate is not None:
        return codebooks_for(bitrate)
    return DEFAULT_CODEBOOKS if codebooks is None else codebooks


def is_whole(number: object) -> bool:
    """Python counts True as an integer, but PyTorch does not."""
    return isinstance(number, Integral) and not isinstance(number, bool)


def check_codebooks(codebooks: int, most: int = MAX_CODEBOOKS) -> None:
    if not is_whole(codebooks) or not 1 <= codebooks <= most:
        raise ValueError(
            f"codebooks must be a whole number from 1 to {most} ({bitrate_of(most):g} kbit/s), "
            f"not {codebooks!r}"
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
