"""Lets the batches of independent streams share calls of the model, each at its own place in its own time."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from vcnac.codes import widened
from vcnac.model.state import StreamingState
from vcnac.runtime import chunks
from vcnac.runtime.batches import BatchItem, CodingBatch, EncodingBatch
from vcnac.runtime.threads import Task


def run_joined(batches: Iterable[CodingBatch]) -> None:
    """Codes batches of one model, and moves each one's `state` on in place."""
    alike = defaultdict(list)
    for batch in batches:
        alike[_kind(batch)].append(batch)
    if not (joined := [_JoinedBatch(parts) for parts in alike.values()]):
        return
    model, effort = joined[0].model, max(getattr(parts[0], "effort", 1) for parts in alike.values())
    chunks.run(joined, chunks.chunk_size(model, effort), model.device)
    for each in joined:
        each.hand_back()


def _kind(batch: CodingBatch) -> Hashable:
    """What the batches in one call have in common."""
    # A decoder's state holds what its resampler looks back on.
    own = batch.effort if isinstance(batch, EncodingBatch) else batch.clips[0].audio.rate
    return type(batch), own, batch.channels, len(batch.frames), batch.model.varies_counts or batch.codebooks


class _JoinedBatch(CodingBatch):
    """Its frames count from 0. Each part fills and takes its own rows, and they are computed as a whole."""

    def __init__(self, parts: list[CodingBatch]) -> None:
        self._originals, codebooks = parts, max(part.codebooks for part in parts)
        self._parts = [replace(part, clips=[_with(codebooks, clip) for clip in part.clips]) for part in parts]
        self._sizes = [len(part.clips) for part in parts]
        clips, frames = [clip for part in self._parts for clip in part.clips], range(len(parts[0].frames))
        self._whole = replace(parts[0], clips=clips, frames=frames)
        super().__init__(parts[0].model, clips, frames, _joined_state(parts))

    def blank(self, frames: int, pinned: bool = False) -> Tensor:
        return self._whole.blank(frames, pinned)

    def fill(self, given: np.ndarray, frames: range) -> Iterator[Task]:
        for part, rows, own in self._shares(given, frames):
            yield from part.fill(rows, own)

    def compute(self, given: Tensor, frames: range, state: StreamingState) -> Tensor:
        return self._whole.compute(given, frames, state)

    def deliver(self, result: np.ndarray, frames: range) -> Iterator[Task]:
        for part, rows, own in self._shares(result, frames):
            yield from part.deliver(rows, own)

    def hand_back(self) -> None:
        """Gives the original batches their state, and the tokens that went to a wider copy."""
        # Not one row a clip: some layers keep one for each channel.
        shares = {
            name: tensor.split([size * len(tensor) // len(self.clips) for size in self._sizes])
            for name, tensor in self.state.items()
        }
        for index, (original, part) in enumerate(zip(self._originals, self._parts, strict=True)):
            original.state.clear()
            original.state.update({name: rows[index] for name, rows in shares.items()})
            for clip, wide in zip(original.clips, part.clips, strict=True):
                clip.tokens[:] = wide.tokens[: len(clip.tokens)]

    def _shares(self, rows: np.ndarray, frames: range) -> Iterator[tuple[CodingBatch, np.ndarray, range]]:
        for part, own in zip(
            self._parts, np.split(rows, np.cumsum(self._sizes[:-1], dtype=int)), strict=True
        ):
            yield part, own, part.frames[frames.start : frames.stop]


def _with(codebooks: int, clip: BatchItem) -> BatchItem:
    return replace(clip, tokens=widened(clip.tokens, codebooks))


def _joined_state(parts: list[CodingBatch]) -> dict[str, Tensor]:
    holders = {name: part for part in parts for name in part.state}

    def rows(part: CodingBatch, name: str) -> Tensor:
        if name in part.state:
            return part.state[name]
        like = holders[name].state[name]  # A stream that has just begun lacks it, which stands for zeros.
        return like.new_zeros(len(part.clips) * len(like) // len(holders[name].clips), *like.shape[1:])

    return {name: torch.cat([rows(part, name) for part in parts]) for name in holders}
