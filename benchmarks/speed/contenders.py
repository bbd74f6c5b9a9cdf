"""The codecs that are timed. Each imports its library only when it is made, in the process that times it."""

import math
from abc import ABC, abstractmethod
from typing import Any

import numpy as np

import vcnac
from vcnac.layouts import layout_of


class Contender(ABC):
    """Takes audio in the host's memory, and gives its codes and audio back there."""

    title: str
    rate = 48_000
    """Its own. The neural peers take no other."""
    channels = 6
    """That one pass takes."""
    cpu_limit = gpu_limit = math.inf
    """Seconds of audio, over all passes, beyond which timing it would take too long."""

    @abstractmethod
    def __init__(self, device: str) -> None: ...

    @abstractmethod
    def encode(self, audio: np.ndarray, rate: int) -> Any: ...

    @abstractmethod
    def decode(self, codes: Any) -> Any: ...

    def encode_all(self, clips: list[np.ndarray]) -> list[Any]:
        return [self.encode(clip, self.rate) for clip in clips]

    def decode_all(self, coded: list[Any]) -> list[Any]:
        return [self.decode(codes) for codes in coded]

    @classmethod
    def passes(cls, channels: int) -> int:
        return math.ceil(channels / cls.channels)


class Vcnac(Contender):
    title = "VCNAC"

    def __init__(self, device: str) -> None:
        self.codec = vcnac.load(device=device)

    def encode(self, audio: Any, rate: int) -> Any:
        return self.codec.encode(audio, rate)

    def decode(self, codes: Any) -> Any:
        return self.codec.decode(codes)

    def encode_all(self, clips: list[np.ndarray]) -> list[Any]:
        return self.encode(clips, self.rate)

    def decode_all(self, coded: list[Any]) -> list[Any]:
        return self.decode(coded)


class Transformers(Contender):
    """The published architecture with random weights, which take the same time. Passes share one batch."""

    model_type: str
    config: tuple[tuple[str, Any], ...] = ()
    """Where the published config differs from the class's defaults."""
    channels = 1

    def __init__(self, device: str) -> None:
        import torch
        from transformers import AutoConfig, AutoModel

        self._torch, self._device = torch, device
        config = AutoConfig.for_model(self.model_type, sampling_rate=self.rate, **dict(self.config))
        with torch.device(device):
            self.model = AutoModel.from_config(config).eval().requires_grad_(False)

    def encode(self, audio: np.ndarray, rate: int) -> Any:
        given = self._torch.from_numpy(audio).to(self._device)
        given = given.expand(max(len(audio), self.channels), -1).unflatten(0, (-1, self.channels))
        with self._torch.inference_mode():
            tokens, *rest = self._encode(given)
        return tokens.cpu(), *rest

    def decode(self, codes: Any) -> Any:
        with self._torch.inference_mode():
            return self._decode(codes[0].to(self._device), *codes[1:]).audio_values.cpu()

    def _encode(self, audio: Any) -> tuple[Any, ...]:
        return (self.model.encode(audio).audio_codes,)

    def _decode(self, tokens: Any, *rest: Any) -> Any:
        return self.model.decode(audio_codes=tokens)


class Encodec(Transformers):
    title, model_type, channels = "EnCodec 48 kHz", "encodec", 2
    cpu_limit, gpu_limit = 20, 15
    config = (
        ("audio_channels", 2),
        ("target_bandwidths", [3.0, 6.0, 12.0, 24.0]),
        ("use_causal_conv", False),
        ("norm_type", "time_group_norm"),
        ("normalize", True),
        ("chunk_length_s", 1.0),
        ("overlap", 0.01),
    )

    def _encode(self, audio: Any) -> tuple[Any, ...]:
        return self.model.encode(audio, bandwidth=6.0, return_dict=False)

    def _decode(self, tokens: Any, *rest: Any) -> Any:
        gains, padding = rest
        return self.model.decode(tokens, gains, last_frame_pad_length=padding)


class Dac(Transformers):
    title, model_type, rate = "DAC 44 kHz", "dac", 44_100
    cpu_limit, gpu_limit = 1.5, 60


class Mimi(Transformers):
    title, model_type, rate = "Mimi", "mimi", 24_000
    cpu_limit, gpu_limit = 15, 120


class Opus(Contender):
    title = "libopus"

    def __init__(self, device: str) -> None:
        from vcnac.evaluate import libopus

        self._libopus = libopus

    def encode(self, audio: np.ndarray, rate: int) -> Any:
        return self._libopus.encode(
            audio, rate, layout_of(len(audio)), 16, frame_ms=40, surround_masking=True
        )

    def decode(self, codes: Any) -> Any:
        return self._libopus.decode(codes)


CONTENDERS: dict[str, type[Contender]] = {
    "vcnac": Vcnac,
    "encodec": Encodec,
    "dac": Dac,
    "mimi": Mimi,
    "opus": Opus,
}
