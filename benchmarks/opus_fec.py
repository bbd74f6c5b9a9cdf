"""The libopus inside PyAV, through ctypes: FFmpeg gives no way to ask it for FEC or concealment."""

import ctypes
from ctypes import c_char_p, c_int, c_void_p

import av._core
import numpy as np

from vcnac.dsp.rates import SAMPLE_RATE

FEC_BITRATE = 16
EXPECTED_LOSS = 25
"""In percent. At this, libopus's thresholds for FEC are lowest."""
VOIP, MAX_PACKET_BYTES = 2048, 1500
SET_BITRATE, SET_COMPLEXITY, SET_INBAND_FEC, SET_PACKET_LOSS_PERC, GET_LOOKAHEAD = (
    4002,
    4010,
    4012,
    4014,
    4027,
)

_opus = ctypes.CDLL(av._core.__file__)  # Its symbols include those of the libraries that it loads.
_opus.opus_get_version_string.restype = c_char_p
_opus.opus_encoder_ctl.argtypes = [c_void_p, c_int]  # The rest are variadic.
VERSION = _opus.opus_get_version_string().decode()


def encode(audio: np.ndarray, bitrate: float, frame_ms: int, force_fec: bool) -> tuple[list[bytes], int]:
    """Mono [samples] at 48 kHz to packets, at a variable rate, and their delay in samples.

    FEC is always allowed. Near 12 kbit/s libopus does not start it, but keeps it down to a `bitrate` of 13.1.
    So `force_fec` asks for `FEC_BITRATE` in the first frame.
    """
    encoder = ctypes.create_string_buffer(_opus.opus_encoder_get_size(1))
    _checked(_opus.opus_encoder_init(encoder, SAMPLE_RATE, 1, VOIP))
    delay, packet = c_int(), ctypes.create_string_buffer(MAX_PACKET_BYTES)
    for request, value in (
        (SET_BITRATE, round(1000 * (FEC_BITRATE if force_fec else bitrate))),
        (SET_COMPLEXITY, 10),
        (SET_INBAND_FEC, 1),
        (SET_PACKET_LOSS_PERC, EXPECTED_LOSS),
        (GET_LOOKAHEAD, ctypes.byref(delay)),
    ):
        _checked(_opus.opus_encoder_ctl(encoder, request, value))
    size, packets = SAMPLE_RATE * frame_ms // 1000, []
    for frame in np.pad(audio, (0, delay.value + -(len(audio) + delay.value) % size)).reshape(-1, size):
        length = _checked(_opus.opus_encode_float(encoder, frame.ctypes, size, packet, len(packet)))
        packets.append(packet.raw[:length])
        _checked(_opus.opus_encoder_ctl(encoder, SET_BITRATE, round(1000 * bitrate)))
    return packets, delay.value


def decode(packets: list[bytes | None], frame_ms: int) -> np.ndarray:
    """None is a lost packet, which is rebuilt from the next one's FEC if that has any, or else concealed."""
    decoder = ctypes.create_string_buffer(_opus.opus_decoder_get_size(1))
    _checked(_opus.opus_decoder_init(decoder, SAMPLE_RATE, 1))
    audio = np.empty((len(packets), SAMPLE_RATE * frame_ms // 1000), np.float32)
    for frame, own, following in zip(audio, packets, [*packets[1:], None], strict=True):
        from_fec = own is None and has_fec(following)
        data = following if from_fec else own
        _checked(_opus.opus_decode_float(decoder, data, len(data or b""), frame.ctypes, len(frame), from_fec))
    return audio.ravel()


def has_fec(packet: bytes | None) -> bool:
    return bool(packet and _checked(_opus.opus_packet_has_lbrr(packet, len(packet))))


def _checked(result: int) -> int:
    if result < 0:
        raise RuntimeError(f"libopus gave error {result}")
    return result
