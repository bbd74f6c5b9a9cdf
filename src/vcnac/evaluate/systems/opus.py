"""libopus, in both directions. Unlike `opusenc`, it does not mix 5.1 down at low rates."""

from typing import Literal, cast

import av
import numpy as np

from vcnac.dsp.rates import SAMPLE_RATE
from vcnac.evaluate.systems.system import Coded, Source, System
from vcnac.layouts import mix_matrix, pick_matrix

_INPUT_RATES = (8_000, 12_000, 16_000, 24_000)
_OWN_LAYOUTS = ("3.0", "quad", "5.0")  # Any other beyond stereo rides in 5.1.


class Opus(System):
    def __init__(self, bitrate: float | None, variable: bool) -> None:
        if bitrate is None or not 6 <= bitrate <= 1536:
            raise ValueError("Opus needs a bitrate from 6 to 1536 kbit/s, as in opus:12")
        self._bit_rate = round(1000 * bitrate)
        self._options = {"vbr": "on" if variable else "off", "frame_duration": "40"}

    def identity(self, source: Source) -> str:
        return f"opus {av.__version__} {self._bit_rate} {self._options}"

    def code(self, source: Source) -> Coded:
        clip = source.clip
        carrier = clip.layout if clip.layout.name in _OWN_LAYOUTS else clip.layout.coded
        # Given 16 kHz speech at 48 kHz, libopus would spend bits on the empty band.
        rate = next((rate for rate in _INPUT_RATES if rate >= clip.sample_rate), SAMPLE_RATE)
        audio = mix_matrix(clip.layout, carrier) @ clip.at(rate)
        frame = av.AudioFrame.from_ndarray(audio.T.reshape(1, -1), "flt", carrier.name)
        frame.sample_rate = rate

        encoder, decoder = _libopus("w", frame), _libopus("r", frame)
        encoder.bit_rate = self._bit_rate
        # Family 1 is the surround encoder, which shares the bits among the speakers by masking.
        encoder.options = self._options | {"mapping_family": "1" if carrier.channels > 2 else "0"}
        packets = encoder.encode(frame) + encoder.encode(None)
        decoder.extradata = encoder.extradata  # It names the encoder's delay, which the decoder then drops.
        frames = [frame for packet in packets for frame in decoder.decode(av.Packet(bytes(packet)))]

        decoded = np.concatenate([frame.to_ndarray().reshape(-1, carrier.channels) for frame in frames]).T
        decoded = pick_matrix(carrier, clip.layout) @ decoded
        bits = 8 * sum(packet.size for packet in packets)
        return Coded(clip.with_audio(decoded, frames[0].sample_rate), bits)


def _libopus(mode: Literal["r", "w"], like: av.AudioFrame) -> av.AudioCodecContext:
    context = cast(av.AudioCodecContext, av.CodecContext.create("libopus", mode))
    context.sample_rate, context.layout, context.format = like.sample_rate, like.layout, like.format
    context.options = {"request_sample_fmt": "flt"}
    return context
