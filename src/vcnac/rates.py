"""The frame and bit arithmetic that every model and file shares."""

SAMPLE_RATE = 48_000
FRAME_RATE = 25
FRAME_SAMPLES = SAMPLE_RATE // FRAME_RATE

FIRST_TOKEN_BITS = 14
TOKEN_BITS = 12
DEFAULT_CODEBOOKS = 26
MAX_CODEBOOKS = 80


def token_bits(codebooks: int) -> list[int]:
    """The width of each of a frame's tokens."""
    return [FIRST_TOKEN_BITS] + [TOKEN_BITS] * (codebooks - 1)


def bitrate_of(codebooks: int) -> float:
    """In kbit/s, over all channels together."""
    return sum(token_bits(codebooks)) * FRAME_RATE / 1000


def frame_count(samples: int, sample_rate: int) -> int:
    """Frames that cover this much audio; the last may be partly empty."""
    return -(-samples * FRAME_RATE // sample_rate)
