"""Codes padded batches of tensors where the model is. Only lengths and checks are read back to the host."""

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import ArrayLike
from torch import Tensor, nn

from vcnac.codes import as_integers, check_decodable
from vcnac.dsp import rates
from vcnac.dsp.rates import FRAME_SAMPLES, PAD, SAMPLE_RATE
from vcnac.dsp.samples import check_peak
from vcnac.errors import naming
from vcnac.layouts import Layout, groups_of, layout_named
from vcnac.model.base import Model
from vcnac.model.state import StreamingState
from vcnac.runtime.batches import NOT_FINITE, DecodingBatch, Route
from vcnac.runtime.chunks import chunk_size
from vcnac.runtime.clips import packs, source_layout
from vcnac.runtime.devices import exact_turn_on_gpu
from vcnac.runtime.resampling import at_model_rate
from vcnac.runtime.routes import rendering_of, routes_in
from vcnac.runtime.steering import steered
from vcnac.runtime.threads import model_workers, worker_count

type Lengths = Tensor | np.ndarray | Sequence[int] | None


@dataclass(frozen=True)
class PaddedAudio:
    samples: Tensor
    """[batch, channels, samples] on the model's device, silent past each length."""
    rate: int
    lengths: list[int]
    layout: Layout

    @classmethod
    def checked(
        cls,
        audio: Tensor | np.ndarray,
        rate: int,
        lengths: Lengths,
        layout: str | Layout | None,
        model: Model,
    ) -> "PaddedAudio":
        audio = _as_floats(audio, "audio", model.device)
        if audio.ndim != 3 or not audio.numel():
            raise ValueError(
                "a batch of audio must be [batch, channels, samples], none of them 0, "
                f"not {list(audio.shape)}; for mono clips [batch, samples], pass audio[:, None]"
            )
        layout = source_layout(audio[0], layout)
        if len(groups_of(layout)) > 1:
            raise ValueError(
                f"this takes a layout of one group, and {layout.name} has several; "
                "`encode` takes any, also in a list"
            )
        batch, _, samples = audio.shape
        held = [samples] * batch if lengths is None else _checked_lengths(lengths, batch, samples)
        audio = _ended(audio, held)
        for index, peak in enumerate(audio.amax((1, 2)).maximum(-audio.amin((1, 2))).tolist()):
            with naming(f"item {index} of the batch") if batch > 1 else nullcontext():
                check_peak(peak)
        return cls(audio, rates.check_sample_rate(rate), held, layout)

    @property
    def frames(self) -> list[int]:
        return [rates.frame_count(length, self.rate) for length in self.lengths]


def encode_padded(model: Model, audio: PaddedAudio, codebooks: int, effort: int) -> Tensor:
    """[batch, codebooks, frames], with PAD past each clip's end."""
    return map_frames(
        model, audio, lambda chunk, state: model.encode(chunk, codebooks, state, effort), effort
    )


def map_frames(
    model: Model, audio: PaddedAudio, encode: Callable[[Tensor, StreamingState], Tensor], effort: int = 1
) -> Tensor:
    """What `encode` makes of the model's input, as [batch, values, frames], with PAD past each clip's end."""
    (route,), size = routes_in(audio.layout), chunk_size(model, effort)

    def code(rows: list[int]) -> Tensor:
        lengths = [audio.lengths[row] for row in rows]
        frames = rates.frame_count(max(lengths), audio.rate)
        given = at_model_rate(_mixed(audio.samples[rows, :, : max(lengths)], route.gains), audio.rate)
        # The filter rings past a clip's end, and the model restores an edge only next to silence.
        if audio.rate != SAMPLE_RATE:
            given = _ended(given, [-(-length * SAMPLE_RATE // audio.rate) for length in lengths])
        given = F.pad(given, (model.margin, frames * FRAME_SAMPLES + model.margin - given.shape[-1]))
        pieces = [
            encode(
                given[..., part.start * FRAME_SAMPLES : part.stop * FRAME_SAMPLES + 2 * model.margin], state
            )
            for part, state in _chunks(frames, size // (len(rows) * route.channels))
        ]
        return torch.cat(pieces, 1).mT

    width = rates.frame_count(audio.samples.shape[-1], audio.rate)
    coded = _joined(model, code, packs(audio.frames, route.channels, size, model), width)
    return _ended(coded, audio.frames, PAD)


@dataclass(frozen=True)
class PaddedTokens:
    tokens: Tensor
    """[batch, groups, codebooks, frames] on the model's device. Past each length, frames are silence."""
    lengths: list[int]
    layout: Layout
    latent: Tensor | None
    """[batch, groups, width, frames]"""

    @classmethod
    def checked(
        cls, tokens: Tensor | ArrayLike, layout: str | Layout, latent: Tensor | None, model: Model
    ) -> "PaddedTokens":
        tokens, layout = as_integers(tokens).to(model.device), layout_named(layout)
        groups = rates.token_shape(len(groups_of(layout)), 0, 0)[:-2]
        if tokens.ndim < 3 or tokens.shape[1:-2] != groups or not tokens.numel():
            raise ValueError(
                f"a batch of tokens must be [batch, {f'{groups[0]} groups, ' if groups else ''}"
                f"codebooks, frames] for {layout.name}, none of them 0, not {list(tokens.shape)}"
            )
        batch, frames = len(tokens), tokens.shape[-1]
        numbers = torch.arange(1, frames + 1, device=tokens.device)
        lengths = ((tokens != PAD).flatten(1, -2).any(1) * numbers).amax(1).tolist()
        tokens = _ended(tokens, lengths)
        check_decodable(tokens, model)
        if latent is not None:
            latent = _as_floats(latent, "a latent", model.device)
            shape = [batch, *groups, frames, model.config.width]
            if list(latent.shape) != shape:
                raise ValueError(f"the latent for these tokens must be {shape}, not {list(latent.shape)}")
            latent = _ended(latent.reshape(batch, -1, *shape[-2:]).mT, lengths)
            if not latent.isfinite().all():
                raise ValueError("the latent holds NaN or infinite values")
        return cls(tokens.reshape(batch, -1, *tokens.shape[-2:]), lengths, layout, latent)


def decode_padded(model: Model, given: PaddedTokens, output: Layout) -> Tensor:
    """[batch, channels, whole frames], silent past each clip's end."""
    rendering = rendering_of(given.layout, output, model.renders_layouts)
    learns = torch.is_grad_enabled() and given.latent is not None and given.latent.requires_grad
    model = _frozen(model) if learns else model
    closing, size = DecodingBatch.closing_frames(model, SAMPLE_RATE), chunk_size(model)

    def code(group: int, route: Route, rows: list[int]) -> Tensor:
        frames = max(given.lengths[row] for row in rows)

        def closed(x: Tensor) -> Tensor:
            return F.pad(x[rows, group, :, :frames], (0, closing)).mT

        tokens, latent = closed(given.tokens), None if given.latent is None else closed(given.latent)
        counts = rates.counts_of(tokens.mT) if model.varies_counts else None
        # Gradients do not pass from one chunk to the next.
        step = frames + closing if learns else size // (len(rows) * route.channels)
        pieces = [
            model.decode(
                tokens[:, part].clamp(min=0),
                route.channels,
                state,
                None if counts is None else counts[:, part],
                None if latent is None else latent[:, part],
            )
            for part, state in _chunks(frames + closing, step)
        ]
        return _mixed(torch.cat(pieces, -1).narrow(-1, model.latency, frames * FRAME_SAMPLES), route.gains)

    spans, samples = [length + closing for length in given.lengths], given.tokens.shape[-1] * FRAME_SAMPLES
    groups = [
        _joined(
            model, partial(code, group, route), packs(spans, route.channels, size, model), samples, learns
        )
        for group, route in enumerate(rendering.routes)
    ]
    audio = torch.cat(groups, 1)
    audio = _mixed(steered(audio, SAMPLE_RATE) if rendering.steers else audio, rendering.gains)
    return _ended(audio, [length * FRAME_SAMPLES for length in given.lengths])


def checked_output(audio: Tensor) -> Tensor:
    if not audio.detach().sum().isfinite():
        raise ValueError(NOT_FINITE)
    return audio


def _joined(
    model: Model,
    code: Callable[[list[int]], Tensor],
    packed: Iterator[list[int]],
    length: int,
    learns: bool = False,
) -> Tensor:
    """Codes each pack of rows, and puts the results back in order, padded to `length`."""
    device, groups = model.device, list(packed)

    def exactly(rows: list[int]) -> Tensor:
        with torch.inference_mode(not learns), torch.autocast(device.type, enabled=False):
            result = code(rows)
            return F.pad(result, (0, length - result.shape[-1]))

    workers = min(worker_count(), len(groups))
    if device.type == "cpu" and workers > 1:
        with model_workers(workers) as pool:
            results = list(pool.map(exactly, groups))
    else:
        with nullcontext() if device.type == "cpu" else exact_turn_on_gpu():
            results = list(map(exactly, groups))
    return torch.cat(results)[np.argsort(np.concatenate(groups)).tolist()]


def _chunks(frames: int, step: int) -> Iterator[tuple[slice, StreamingState]]:
    state, step = StreamingState(), max(step, 1)
    for start in range(0, frames, step):
        state = StreamingState(state.after)
        yield slice(start, min(start + step, frames)), state


def _ended(x: Tensor, lengths: list[int], fill: int = 0) -> Tensor:
    """[batch, ..., time], with `fill` past each length."""
    if min(lengths) == x.shape[-1]:
        return x
    ends = torch.tensor(lengths, device=x.device).view(-1, *[1] * (x.ndim - 1))
    return x.where(torch.arange(x.shape[-1], device=x.device) < ends, fill)


def _mixed(audio: Tensor, gains: np.ndarray | None) -> Tensor:
    """Not a matrix product, which the caller's autocast or TF32 setting would round."""
    if gains is None:
        return audio
    columns = torch.tensor(gains, dtype=audio.dtype, device=audio.device).split(1, 1)
    terms = map(torch.mul, columns, audio.split(1, 1))
    return sum(terms, next(terms))


def _checked_lengths(lengths: Lengths, batch: int, samples: int) -> list[int]:
    held = np.asarray(lengths.cpu() if isinstance(lengths, Tensor) else lengths)
    if held.shape != (batch,) or held.dtype.kind not in "iu" or not 1 <= held.min() <= held.max() <= samples:
        raise ValueError(f"lengths must be {batch} whole numbers of samples, each from 1 to {samples}")
    return held.tolist()


def _as_floats(values: Tensor | np.ndarray, name: str, device: torch.device) -> Tensor:
    if not isinstance(values, Tensor | np.ndarray):
        raise ValueError(f"{name} must be one tensor or array, not a {type(values).__name__}")
    if not (values.is_floating_point() if isinstance(values, Tensor) else values.dtype.kind == "f"):
        raise ValueError(f"{name} must be floating point, not {values.dtype}")
    tensor = values if isinstance(values, Tensor) else torch.from_numpy(values.astype(np.float32))
    return tensor.to(device, torch.float32)


def _frozen(model: Model) -> Model:
    """New modules around the same memory, so that a caller's backward pass leaves the weights alone."""
    shared: dict[int, Tensor] = {id(buffer): buffer for buffer in model.buffers()}
    shared |= {
        id(weight): nn.Parameter(weight.detach(), requires_grad=False) for weight in model.parameters()
    }
    return copy.deepcopy(model, shared)
