"""Codes whole clips, any number at once, by packing those of like length into batches."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from vcnac.codes import Codes, check_decodable
from vcnac.dsp import rates
from vcnac.dsp.samples import as_samples, check_channels, check_peak, peak_of
from vcnac.errors import naming
from vcnac.layouts import Layout, layout_named, layout_of, output_layout
from vcnac.model.base import Model
from vcnac.runtime import chunks
from vcnac.runtime.batches import BatchItem, DecodingBatch, EncodingBatch
from vcnac.runtime.rate_control import rate_control
from vcnac.runtime.resampling import Stretch
from vcnac.runtime.routes import encoding_items, rendering_of
from vcnac.runtime.threads import HostWorkers, finish

MAX_PADDING = 1 / 8
"""Of a chunk. Beyond this, another call of the model is cheaper than coding the silence."""


def encode_clips(
    model: Model,
    model_id: str,
    audio: Sequence[Tensor | ArrayLike],
    sample_rate: int,
    layout: str | Layout | None,
    rate: rates.Rate,
    effort: int,
) -> list[Codes]:
    clips, layouts, controls = [], [], []
    for index, item in enumerate(audio):
        with _naming_item(index, len(audio)):
            if getattr(item, "ndim", 0) == 3:
                raise ValueError(
                    f"audio must be [samples] or [channels, samples], not {list(np.shape(item))}; "
                    "for [batch, channels, samples], use encode_batch and decode_batch, "
                    "or give encode a list of clips"
                )
            samples = as_samples(item)
            if not samples.size:
                raise ValueError("the audio has no samples")
            layouts.append(source_layout(samples, layout))
            controls.append(rate_control(model, layouts[-1], rate))
        clips.append(Stretch(samples, sample_rate))
    _check_peaks(clips)
    items, coded = [], []
    for clip, named, control in zip(clips, layouts, controls, strict=True):
        frames = range(rates.frame_count(clip.stop, sample_rate))
        control.survey(clip, frames)
        coded.append(control.allot(clip, frames, frames.stop))
        items += [(item, len(frames)) for item in encoding_items(clip, coded[-1], named)]
    size = chunks.chunk_size(model, effort)
    batches = (EncodingBatch(model, *pack, effort=effort) for pack in _packed(items, size, model))
    chunks.run(batches, size, model.device)
    return [
        Codes(torch.from_numpy(tokens).squeeze(0), named, sample_rate, clip.stop, model_id)
        for tokens, named, clip in zip(coded, layouts, clips, strict=True)
    ]


def decode_clips(
    model_for: Callable[[Codes], Model], coded: Sequence[Codes], layout: str | Layout | None
) -> list[Tensor]:
    decoded = []
    by_model: dict[Model, list[tuple[BatchItem, int]]] = defaultdict(list)
    for index, codes in enumerate(coded):
        with _naming_item(index, len(coded)):
            if not isinstance(codes, Codes):
                raise ValueError(
                    "decode takes Codes; for bare tokens, pass vcnac.Codes(tokens, layout), "
                    "or use decode_batch"
                )
            model = model_for(codes)
            check_decodable(codes.tokens, model)
            source = layout_named(codes.layout)
            rendering = rendering_of(source, output_layout(source, layout), model.renders_layouts)
        room = rendering.blank(codes.sample_rate, 0, codes.samples)
        frames = codes.tokens.shape[-1] + DecodingBatch.closing_frames(model, codes.sample_rate)
        by_model[model] += [(item, frames) for item in rendering.items(room, codes.tokens.numpy(force=True))]
        decoded.append((rendering, room))
    for model, clips in by_model.items():
        size = chunks.chunk_size(model)
        chunks.run((DecodingBatch(model, *pack) for pack in _packed(clips, size, model)), size, model.device)
    return [torch.from_numpy(rendering.output(room)) for rendering, room in decoded]


def packs(lengths: Sequence[int], channels: int, size: int, model: Model) -> Iterator[list[int]]:
    """The clips' numbers, longest first, in sets that fit one chunk. A longer clip goes alone."""
    margins = 2 * model.margin // rates.FRAME_SAMPLES  # They take memory too, and can dwarf a short clip.
    first, *others = sorted(range(len(lengths)), key=lambda number: -lengths[number])
    pack, padding, room = [first], 0, size / channels
    for number in others:
        longest = lengths[pack[0]]
        padding += longest - lengths[number]
        if (len(pack) + 1) * (longest + margins) > room or padding > MAX_PADDING * room:
            yield pack
            pack, padding = [], 0
        pack.append(number)
    yield pack


def _packed(
    clips: Iterable[tuple[BatchItem, int]], size: int, model: Model
) -> Iterator[tuple[list[BatchItem], range]]:
    """Clips, each with the frames that it takes, as batches."""
    kinds = defaultdict(list)
    for clip, frames in clips:
        kinds[clip.route.channels, len(clip.tokens)].append((clip, frames))
    for (channels, _), alike in kinds.items():
        items, lengths = zip(*alike, strict=True)
        for pack in packs(lengths, channels, size, model):
            yield [items[number] for number in pack], range(lengths[pack[0]])


def _check_peaks(clips: list[Stretch]) -> None:
    """On every core, since one alone scans more slowly than a GPU encodes."""
    pieces = [(index, piece) for index, clip in enumerate(clips) for piece in clip.pieces()]
    peaks = [0.0] * len(pieces)

    def scan(place: int) -> None:
        peaks[place] = peak_of(pieces[place][1].samples)

    with HostWorkers() as host:
        finish(host.start(partial(scan, place) for place in range(len(pieces))))
    for (index, _), peak in zip(pieces, peaks, strict=True):
        with _naming_item(index, len(clips)):
            check_peak(peak)


def source_layout(samples: Tensor | np.ndarray, named: str | Layout | None) -> Layout:
    if named:
        layout = layout_named(named, len(samples))
        check_channels(samples, layout)
        return layout
    if len(samples) not in (1, 2, 6):
        raise ValueError(
            f"audio of shape {list(samples.shape)} is not mono, stereo or 5.1 as [channels, samples]; "
            "transpose it, or name another layout with layout="
        )
    return layout_of(len(samples))


def _naming_item(index: int, count: int) -> AbstractContextManager[None]:
    return naming(f"item {index} of the list") if count > 1 else nullcontext()
