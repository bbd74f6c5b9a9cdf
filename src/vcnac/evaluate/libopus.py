"""The libopus inside PyAV, in both directions. Unlike `opusenc`, it does not mix 5.1 down at low rates."""

from dataclasses import dataclass
from typing import Literal, cast

import av
import numpy as np

from vcnac.layouts import Layout

OUTPUT_RATE = 48_000
INPUT_RATES = (8_000, 12_000, 16_000, 24_000, 48_000)
LAYOUTS = ("mono", "stereo", "3.0", "quad", "5.1")  # Without surround masking, FFmpeg muddles 5.0's channels.


@dataclass(frozen=True)
class OpusPackets:
    layout: Layout
    header: bytes | None  # It names the encoder's delay, which the decoder then drops.
    payloads: list[bytes]


def encode(
    audio: np.ndarray,
    rate: int,
    layout: Layout,
    bitrate: float,
    *,
    variable: bool = True,
    frame_ms: int = 20,
    surround_masking: bool = False,
) -> OpusPackets:
    """For float32 audio [channels, samples], at `bitrate` kbit/s in all. The defaults are FFmpeg's.

    `surround_masking` shares the bits among the speakers by what each hides of the others. At a variable rate
    under about 100 kbit/s it can spend many times `bitrate`: it gives the centre's SILK layer more than that
    stream's whole share, and the CELT layer, left a negative rate, fills each packet to its limit.
    """
    encoder = _context("w", rate, layout)
    encoder.bit_rate = round(1000 * bitrate)
    encoder.options = {
        "vbr": "on" if variable else "off",
        "frame_duration": str(frame_ms),
        "mapping_family": "1" if surround_masking and layout.channels > 2 else "-1",
    }
    payloads: list[bytes] = []
    for start in range(0, audio.shape[1], rate):
        frame = av.AudioFrame.from_ndarray(
            audio[:, start : start + rate].T.reshape(1, -1), "flt", layout.name
        )
        frame.sample_rate = rate
        payloads += map(bytes, encoder.encode(frame))
    return OpusPackets(layout, encoder.extradata, [*payloads, *map(bytes, encoder.encode(None))])


def decode(packets: OpusPackets) -> np.ndarray:
    """[channels, samples] at OUTPUT_RATE, with the last frame's padding."""
    decoder = _context("r", OUTPUT_RATE, packets.layout)
    decoder.extradata, decoder.options = packets.header, {"request_sample_fmt": "flt"}
    frames = (frame for payload in packets.payloads for frame in decoder.decode(av.Packet(payload)))
    return np.concatenate([frame.to_ndarray().reshape(-1, packets.layout.channels) for frame in frames]).T


def _context(mode: Literal["r", "w"], rate: int, layout: Layout) -> av.AudioCodecContext:
    context = cast(av.AudioCodecContext, av.CodecContext.create("libopus", mode))
    context.sample_rate, context.layout, context.format = rate, layout.name, "flt"
    return context
