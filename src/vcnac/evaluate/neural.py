"""Other neural codecs. One with fewer channels than a clip runs several times, and pays for each run."""

import hashlib
import math
from abc import abstractmethod
from itertools import batched
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from vcnac.errors import needs_extra
from vcnac.evaluate.signals import Original, fitted, speaker_groups
from vcnac.evaluate.systems import Coded, System
from vcnac.runtime.devices import usable_device


class Neural(System):
    """`bitrate` is for one run of the model. Without it, the model uses all of its codebooks."""

    published: str  # The usual weights, on the Hugging Face hub.
    model: Any
    sample_rate: int
    channels = 1

    def __init__(self, bitrate: float | None, weights: str | None, device: str | None) -> None:
        self._device = usable_device(device)
        self.load(weights or self.published, bitrate)
        settings = (self.sample_rate, self.codebook_sizes, getattr(self.model, "config", None))
        digest = hashlib.sha256(repr(settings).encode())
        for tensor in self.model.state_dict().values():
            digest.update(tensor.contiguous().numpy())
        self._identity = f"{type(self).__name__} {digest.hexdigest()}"
        self.model.to(self._device).eval()

    @abstractmethod
    def load(self, weights: str, bitrate: float | None) -> None:
        """Sets `model`, `sample_rate` and `codebook_sizes`."""

    @abstractmethod
    def run(self, audio: Tensor) -> tuple[Tensor, list[Tensor], int]:
        """For audio [1, channels, samples]: the decoded audio, each codebook's tokens, and any other bits."""

    def identity(self, source: Original) -> str:
        return self._identity

    @torch.no_grad()
    def code(self, source: Original) -> Coded:
        audio = source.signal.at(self.sample_rate)
        singles = [[channel] for channel in range(len(audio))]
        groups = speaker_groups(source.signal.layout).values()
        pairs = [list(pair) for group in groups for pair in batched(group, 2)]
        decoded, runs, bits = np.zeros_like(audio), [], 0.0
        for group in pairs if self.channels == 2 and pairs else singles:
            given = torch.from_numpy(audio[group]).to(self._device).expand(1, self.channels, -1)
            output, tokens, other_bits = self.run(given)
            # A doubled channel becomes one again.
            output = output.reshape(len(group), -1, output.shape[-1]).mean(1)
            decoded[group] = fitted(output.cpu().numpy(), audio.shape[1])
            runs.append([row.flatten().cpu().numpy() for row in tokens])
            bits += other_bits + np.log2(self.codebook_sizes) @ [len(row) for row in runs[-1]]
        by_codebook = [np.concatenate(rows) for rows in zip(*runs, strict=True)]
        return Coded(source.signal.with_audio(decoded, self.sample_rate), bits, by_codebook)


class Mimi(Neural):
    published = "kyutai/mimi"

    def load(self, weights: str, bitrate: float | None) -> None:
        self.model = _pretrained("mimi", weights)
        config = self.model.config
        self.sample_rate = config.sampling_rate
        self.codebook_sizes = _codebooks(
            bitrate, config.num_quantizers, config.codebook_size, config.frame_rate
        )

    def run(self, audio: Tensor) -> tuple[Tensor, list[Tensor], int]:
        codes = self.model.encode(audio, num_quantizers=len(self.codebook_sizes)).audio_codes
        return self.model.decode(codes).audio_values, list(codes[0]), 0


class Encodec(Neural):
    published = "facebook/encodec_24khz"

    def load(self, weights: str, bitrate: float | None) -> None:
        self.model = _pretrained("encodec", weights)
        config = self.model.config
        self.sample_rate, self.channels = config.sampling_rate, config.audio_channels
        self._bandwidth = bitrate or max(config.target_bandwidths)
        if self._bandwidth not in config.target_bandwidths:
            raise ValueError(
                f"its bitrates are {', '.join(f'{rate:g}' for rate in config.target_bandwidths)}"
            )
        count = self.model.quantizer.get_num_quantizers_for_bandwidth(self._bandwidth)
        self.codebook_sizes = (config.codebook_size,) * count

    def run(self, audio: Tensor) -> tuple[Tensor, list[Tensor], int]:
        # The 48 kHz model works in chunks, each with a 32-bit gain, and pads the last chunk's tokens.
        codes, gains, padding = self.model.encode(audio, bandwidth=self._bandwidth, return_dict=False)
        decoded = self.model.decode(codes, gains, last_frame_pad_length=padding).audio_values
        tokens = torch.cat(list(codes[:, 0]), dim=1)
        return decoded, list(tokens[:, : tokens.shape[1] - padding]), 32 * sum(g is not None for g in gains)


class Dac(Neural):
    published = "descript/dac_44khz"

    def load(self, weights: str, bitrate: float | None) -> None:
        self.model = _pretrained("dac", weights)
        config = self.model.config
        self.sample_rate, self._hop = config.sampling_rate, math.prod(config.downsampling_ratios)
        frame_rate = self.sample_rate / self._hop
        self.codebook_sizes = _codebooks(bitrate, config.n_codebooks, config.codebook_size, frame_rate)

    def run(self, audio: Tensor) -> tuple[Tensor, list[Tensor], int]:
        whole_frames = F.pad(audio, (0, -audio.shape[-1] % self._hop))
        codes = self.model.encode(whole_frames, n_quantizers=len(self.codebook_sizes)).audio_codes
        return self.model.decode(audio_codes=codes).audio_values, list(codes[0]), 0


class Snac(Neural):
    published = "hubertsiuzdak/snac_44khz"

    def load(self, weights: str, bitrate: float | None) -> None:
        if bitrate:
            raise ValueError("each SNAC model has one bitrate; choose another model with snac@NAME")
        self.model = snac_class().from_pretrained(weights)
        self.sample_rate = self.model.sampling_rate
        self.codebook_sizes = (self.model.codebook_size,) * self.model.n_codebooks

    def run(self, audio: Tensor) -> tuple[Tensor, list[Tensor], int]:
        codes = self.model.encode(audio)
        return self.model.decode(codes), codes, 0


def snac_class() -> Any:
    # snac compiles one function with TorchScript, which PyTorch has dropped. It also runs as it stands.
    with needs_extra("peers"), patch.object(torch.jit, "script", lambda function: function, create=True):
        from snac import SNAC
    return SNAC


def _pretrained(model_type: str, weights: str) -> Any:
    with needs_extra("peers"):
        import transformers
        from transformers import AutoConfig

        model_class = getattr(transformers, f"{model_type.title()}Model")  # This imports its code.

    # Given another kind of model's weights, transformers would warn and start from random ones.
    if (found := AutoConfig.from_pretrained(weights, trust_remote_code=False).model_type) != model_type:
        raise ValueError(f"{weights} holds a {found} model")
    return model_class.from_pretrained(weights, dtype=torch.float32)


def _codebooks(bitrate: float | None, most: int, size: int, frame_rate: float) -> tuple[int, ...]:
    """The sizes of the codebooks whose rate is nearest to `bitrate`."""
    step = math.log2(size) * frame_rate / 1000
    count = round(bitrate / step) if bitrate else most
    if not 1 <= count <= most:
        raise ValueError(f"its bitrates run from {step:.3g} to {most * step:.3g} kbit/s a channel")
    return (size,) * count
