"""The public codec."""

from collections.abc import Sequence
from pathlib import Path
from typing import overload

import numpy as np
import torch
from torch import Tensor

from vcnac import layouts
from vcnac.codes import Codes
from vcnac.dsp import rates
from vcnac.layouts import Layout, layout_named
from vcnac.model.base import Model
from vcnac.model.shipped import described, earlier_path, model_path, shipped_name, shipped_path
from vcnac.model.weights import load_model
from vcnac.runtime.clips import decode_clips, encode_clips
from vcnac.runtime.devices import usable_device
from vcnac.runtime.padded import (
    Lengths,
    PaddedAudio,
    PaddedTokens,
    checked_output,
    decode_padded,
    encode_padded,
)
from vcnac.runtime.threads import survive_forks
from vcnac.streaming import DEFAULT_GATHER, StreamDecoder, StreamEncoder

type Audio = Tensor | np.ndarray


@torch.inference_mode(False)  # Weights that were made in that mode could never pass on a gradient.
def load(model: str | Path | None = None, device: str | torch.device | None = None) -> "Codec":
    """The default model, a shipped one by name, or the one in a weights file or a training run's folder.

    Without a `device`, it runs on a CUDA GPU if there is one.
    """
    survive_forks()
    path = model_path(model)
    network, model_id = load_model(path)
    return Codec(network.to(usable_device(device)), model_id, path.absolute())


class Codec:
    """Audio to tokens and back. Channels are in WAV order: 5.1 is FL FR FC LFE BL BR. Full scale is 1."""

    def __init__(self, model: Model, model_id: str, path: Path | None = None) -> None:
        self.model, self._path = model, path
        self.model_id = model_id
        """Names the weights. Tokens mean something only to the model that made them."""
        self._others: dict[tuple[str, torch.device], Codec] = {}

    def for_model(self, model_id: str) -> "Codec":
        """The codec for that model's tokens: this one, a shipped one, or an earlier one of its run."""
        if model_id == self.model_id:
            return self
        name, device = shipped_name(model_id), self.model.device
        path = shipped_path(name) if name else self._path and earlier_path(self._path, model_id)
        if path is None:
            raise ValueError(
                f"the tokens were made with model {model_id}, but this is model {described(self.model_id)}; "
                "they need the weights that made them"
            )
        if (model_id, device) not in self._others:
            self._others[model_id, device] = load(path, device)
        return self._others[model_id, device]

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
        vbr: bool = ...,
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
        vbr: bool = ...,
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
        vbr: bool = False,
    ) -> Codes | list[Codes]:
        """Codes for audio [samples] or [channels, samples], or for each clip in a list.

        The rate is `bitrate` in kbit/s in all, or `codebooks` for each of the layout's groups; by default 26
        codebooks, 7.85 kbit/s. With `vbr`, that is each clip's average. Without a `layout`, 1, 2 and 6
        channels are mono, stereo and 5.1. More `effort` is slower and a little better.
        """
        rate = rates.Rate(bitrate, codebooks, vbr)
        rates.check_effort(effort)
        sample_rate = rates.check_sample_rate(sample_rate)
        clips = audio if isinstance(audio, Sequence) else [audio]
        coded = encode_clips(self.model, self.model_id, clips, sample_rate, layout, rate, effort)
        return coded if isinstance(audio, Sequence) else coded[0]

    @overload
    def decode(self, codes: Codes, *, layout: str | Layout | None = ...) -> Tensor: ...

    @overload
    def decode(self, codes: Sequence[Codes], *, layout: str | Layout | None = ...) -> list[Tensor]: ...

    def decode(
        self, codes: Codes | Sequence[Codes], *, layout: str | Layout | None = None
    ) -> Tensor | list[Tensor]:
        """Audio [channels, samples] at the source's rate, in the source's layout or rendered to `layout`.

        Codes that name their model are decoded by that model; see `for_model`.
        """
        decoded = decode_clips(self._model_for, codes if isinstance(codes, Sequence) else [codes], layout)
        return decoded if isinstance(codes, Sequence) else decoded[0]

    def encode_batch(
        self,
        audio: Audio,
        sample_rate: int,
        lengths: Lengths = None,
        *,
        bitrate: float | None = None,
        codebooks: int | None = None,
        layout: str | Layout | None = None,
        effort: int = rates.DEFAULT_EFFORT,
    ) -> Tensor:
        """Audio [batch, channels, samples] to tokens [batch, codebooks, frames], on the model's device.

        `lengths` is each clip's own samples; the frames past them are PAD. The rest is as for `encode`.
        """
        codebooks = rates.Rate(bitrate, codebooks).codebooks_for(1)
        rates.check_codebooks(codebooks, self.model.max_codebooks)
        rates.check_effort(effort)
        batch = PaddedAudio.checked(audio, sample_rate, lengths, layout, self.model)
        return encode_padded(self.model, batch, codebooks, effort)

    def decode_batch(
        self,
        tokens: Tensor | np.ndarray,
        layout: str | Layout,
        output_layout: str | Layout | None = None,
        *,
        latent: Tensor | None = None,
    ) -> Tensor:
        """Tokens [batch, codebooks, frames] to audio [batch, channels, samples] on the model's device.

        It is at 48 kHz. A clip ends where only PAD is left, and is silent from there. A `latent`
        [batch, frames, width] takes the place of the tokens' own vectors, and gradients flow to it.
        """
        batch = PaddedTokens.checked(tokens, layout, latent, self.model)
        output = layouts.output_layout(batch.layout, output_layout)
        return checked_output(decode_padded(self.model, batch, output))

    def _model_for(self, codes: Codes) -> Model:
        return self.model if codes.model is None else self.for_model(codes.model).model

    def encoder(
        self,
        sample_rate: int,
        layout: str | Layout,
        codebooks: int | None = None,
        effort: int = rates.DEFAULT_EFFORT,
        *,
        gather: int = DEFAULT_GATHER,
        bitrate: float | None = None,
        vbr: bool = False,
    ) -> StreamEncoder:
        """An encoder for one stream that arrives in pieces.

        It runs the model once it has `gather` frames of 40 ms: fewer for less delay, more for less work.
        """
        rate = rates.Rate(bitrate, codebooks, vbr)
        return StreamEncoder(self.model, sample_rate, layout_named(layout), rate, effort, gather)

    def decoder(
        self,
        sample_rate: int,
        layout: str | Layout,
        output_layout: str | Layout | None = None,
        first_frame: int = 0,
        *,
        gather: int = DEFAULT_GATHER,
    ) -> StreamDecoder:
        """A decoder for one stream coded from `layout`, which it joins at `first_frame`.

        `gather` is as for `encoder`, and adds no delay if it is no more than the encoder's.
        """
        source = layout_named(layout)
        output = layouts.output_layout(source, output_layout)
        return StreamDecoder(self.model, sample_rate, source, output, first_frame, gather)
