"""The public codec."""

from collections.abc import Sequence
from pathlib import Path
from typing import overload

import numpy as np
import torch
from torch import Tensor

from vcnac import rates
from vcnac.codes import Codes
from vcnac.devices import usable_device
from vcnac.layouts import Layout, layout_named, layout_of
from vcnac.model.base import Model
from vcnac.model.weights import SHIPPED, load_model
from vcnac.streaming import StreamDecoder, StreamEncoder, checked_audio

Audio = Tensor | np.ndarray


def load(model: str | Path | None = None, device: str | torch.device | None = None) -> "Codec":
    """The shipped model, or the one in a weights file or a training run's folder.

    Without a `device`, it runs on a CUDA GPU if there is one.
    """
    network, model_id = load_model(SHIPPED if model is None else Path(model))
    return Codec(network.to(usable_device(device)), model_id)


class Codec:
    """Audio to tokens and back. Channels are in WAV order: 5.1 is FL FR FC LFE BL BR. Full scale is 1."""

    def __init__(self, model: Model, model_id: str) -> None:
        self.model = model
        self.model_id = model_id
        """Names the weights. Tokens mean something only to the model that made them."""

    @property
    def context_frames(self) -> int:
        """A decoder that starts this many frames early catches up with one that ran from the start."""
        return self.model.context_frames

    @overload
    def encode(
        self,
        audio: Audio,
        sample_rate: int,
        *,
        bitrate: float | None = ...,
        codebooks: int | None = ...,
        layout: str | Layout | None = ...,
        effort: int = ...,
    ) -> Codes: ...

    @overload
    def encode(
        self,
        audio: Sequence[Audio],
        sample_rate: int,
        *,
        bitrate: float | None = ...,
        codebooks: int | None = ...,
        layout: str | Layout | None = ...,
        effort: int = ...,
    ) -> list[Codes]: ...

    def encode(
        self,
        audio: Audio | Sequence[Audio],
        sample_rate: int,
        *,
        bitrate: float | None = None,
        codebooks: int | None = None,
        layout: str | Layout | None = None,
        effort: int = rates.DEFAULT_EFFORT,
    ) -> Codes | list[Codes]:
        """Codes for audio [samples] or [channels, samples], or for each clip in a list.

        The rate is `bitrate` in kbit/s, or `codebooks`; by default 26 codebooks, 7.85 kbit/s. Without a
        `layout`, 1, 2 and 6 channels are mono, stereo and 5.1. More `effort` is slower and a little better.
        """
        if isinstance(audio, Sequence):
            return [
                self.encode(
                    clip, sample_rate, bitrate=bitrate, codebooks=codebooks, layout=layout, effort=effort
                )
                for clip in audio
            ]
        if bitrate is not None and codebooks is not None:
            raise ValueError("give either bitrate or codebooks, not both")
        if codebooks is None:
            codebooks = rates.DEFAULT_CODEBOOKS if bitrate is None else rates.codebooks_for(bitrate)
        samples = checked_audio(audio)
        if not samples.size:
            raise ValueError("the audio has no samples")
        layout = layout or _plain_layout(samples)
        encoder = self.encoder(sample_rate, layout, codebooks, effort)
        tokens = torch.cat([encoder.push(samples), encoder.flush()], 1)
        return Codes(tokens, layout, sample_rate, samples.shape[1])

    @overload
    def decode(self, codes: Codes, *, layout: str | Layout | None = ...) -> Tensor: ...

    @overload
    def decode(self, codes: list[Codes], *, layout: str | Layout | None = ...) -> list[Tensor]: ...

    def decode(
        self, codes: Codes | list[Codes], *, layout: str | Layout | None = None
    ) -> Tensor | list[Tensor]:
        """Audio [channels, samples] at the source's rate, in the source's layout or rendered to `layout`."""
        if isinstance(codes, list | tuple):
            return [self.decode(clip, layout=layout) for clip in codes]
        if not isinstance(codes, Codes):
            raise ValueError("decode takes Codes; for bare tokens, pass vcnac.Codes(tokens, layout)")
        decoder = self.decoder(codes.sample_rate, codes.layout, layout)
        return torch.cat([decoder.push(codes.tokens), decoder.flush()], 1)[:, : codes.samples]

    def encoder(
        self,
        sample_rate: int,
        layout: str | Layout,
        codebooks: int = rates.DEFAULT_CODEBOOKS,
        effort: int = rates.DEFAULT_EFFORT,
    ) -> StreamEncoder:
        """An encoder for one stream that arrives in pieces."""
        return StreamEncoder(self.model, sample_rate, layout_named(layout), codebooks, effort)

    def decoder(
        self,
        sample_rate: int,
        layout: str | Layout,
        output_layout: str | Layout | None = None,
        first_frame: int = 0,
    ) -> StreamDecoder:
        """A decoder for one stream coded from `layout`, which it joins at `first_frame`."""
        source, output = layout_named(layout), layout_named(output_layout or layout)
        if output != source and output.channels != output.coded.channels:
            raise ValueError(f"{source.name} decodes to mono, stereo, 5.1 or itself, not to {output.name}")
        return StreamDecoder(self.model, sample_rate, source, output, first_frame)


def _plain_layout(samples: np.ndarray) -> str:
    if len(samples) not in (1, 2, 6):
        raise ValueError(
            f"audio of shape {list(samples.shape)} is not mono, stereo or 5.1 as [channels, samples]; "
            "transpose it, or name another layout with layout="
        )
    return layout_of(len(samples)).name
