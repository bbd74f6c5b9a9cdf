"""Decodes all or part of a .vcn file's tokens, a few seconds at a time."""

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from vcnac import container
from vcnac.dsp.blocks import excerpt, regroup
from vcnac.dsp.rates import FRAME_RATE
from vcnac.files.job import Progress, file_steps
from vcnac.layouts import Layout

if TYPE_CHECKING:
    from vcnac.codec import Codec


def decoded_blocks(
    codec: "Codec",
    reader: container.Reader,
    layout: Layout,
    rate: int,
    start: float,
    duration: float | None,
    progress: Progress,
) -> Iterator[np.ndarray]:
    """The audio from `start` seconds on, for `duration` or to its exact end."""
    # The decoder needs a run-up, and a whole second is where the grids of all sample rates meet.
    first_second = max(0, math.floor(start - codec.context_frames / FRAME_RATE))
    skip = round(start * rate) - first_second * rate
    stop = skip + max(1, round(duration * rate)) if duration else None
    total = duration
    if reader.samples is not None:
        total = min(total or math.inf, reader.samples / reader.header.sample_rate - start)
    done = 0
    for block in excerpt(_audio_from(first_second, stop, codec, reader, layout, rate), skip, stop):
        yield block
        done += block.shape[1]
        progress(done / rate, total)
    if not done:
        length = (reader.samples or 0) / reader.header.sample_rate
        raise ValueError(f"there is no audio from {start:g} s on: it lasts {length:.2f} s")


def _audio_from(
    second: int, wanted: int | None, codec: "Codec", reader: container.Reader, layout: Layout, rate: int
) -> Iterator[np.ndarray]:
    """The audio from `second` to the end. The caller will read only `wanted` samples, if that is given."""
    header, first_frame = reader.header, second * FRAME_RATE
    blocks, gather = reader.tokens(first_frame), 1
    if reader.samples is not None:  # A whole file, so waiting for more blocks costs nothing.
        step, gather = file_steps(codec)
        if wanted is not None:  # A short excerpt need not pay for a whole step.
            step, gather = min(step, wanted // rate + 2), 1
        blocks = regroup(blocks, step * FRAME_RATE)
    decoder = codec.decoder(rate, header.layout, layout, first_frame, gather=gather)
    # Any frame may prove to be the last, and partly empty, so a frame's worth is always held back.
    frame_samples = rate // FRAME_RATE + 1
    held = np.zeros((layout.channels, 0), np.float32)
    position = second * rate
    for tokens in blocks:
        audio = np.concatenate([held, decoder.push(tokens).numpy()], axis=1)
        ready, held = audio[:, :-frame_samples], audio[:, -frame_samples:]
        position += ready.shape[1]
        yield ready
    assert reader.samples is not None
    length = max(1, reader.samples * rate // header.sample_rate)
    if length > position:
        yield np.concatenate([held, decoder.flush().numpy()], axis=1)[:, : length - position]
