"""Lets the batches of independent streams share calls of the model, each at its own place in its own time."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise

import numpy as np
import torch
from torch import Tensor

from vcnac.codes import widened
from vcnac.model.state import StreamingState
from vcnac.runtime import chunks
from vcnac.runtime.batches import CodingBatch, EncodingBatch
from vcnac.runtime.threads import Task


@dataclass
class History:
    """A stream's share of the state that its last call left. Streams that stay together never copy it."""

    state: dict[str, Tensor]
    clips: int
    """In that call."""
    own: range

    def rows(self, name: str) -> Tensor:
        each = self.state[name].shape[0] // self.clips  # Some layers keep a row for each channel.
        return self.state[name][each * self.own.start : each * self.own.stop]


type Part = tuple[CodingBatch, History]


def run_joined(parts: Iterable[Part]) -> None:
    """Codes batches of one model, and moves each one's history on in place."""
    alike = defaultdict(list)
    for batch, history in parts:
        alike[_kind(batch)].append((batch, history))
    if not (joined := [_JoinedBatch(each) for each in alike.values()]):
        return
    model, effort = joined[0].model, max(getattr(each.whole, "effort", 1) for each in joined)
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

    def __init__(self, parts: list[Part]) -> None:
        self._originals, self._histories = zip(*parts, strict=True)
        codebooks = max(batch.codebooks for batch in self._originals)
        self._batches = [_widened(batch, codebooks) for batch in self._originals]
        bounds = accumulate((len(batch.clips) for batch in self._batches), initial=0)
        self._places = [range(*each) for each in pairwise(bounds)]
        first, clips = self._batches[0], [clip for batch in self._batches for clip in batch.clips]
        self.whole = replace(first, clips=clips, frames=range(len(first.frames)))
        super().__init__(first.model, clips, self.whole.frames, _joined_state(self._histories))

    def blank(self, frames: int, pinned: bool = False) -> Tensor:
        return self.whole.blank(frames, pinned)

    def fill(self, given: np.ndarray, frames: range) -> Iterator[Task]:
        for batch, rows, own in self._shares(given, frames):
            yield from batch.fill(rows, own)

    def compute(self, given: Tensor, frames: range, state: StreamingState) -> Tensor:
        return self.whole.compute(given, frames, state)

    def deliver(self, result: np.ndarray, frames: range) -> Iterator[Task]:
        for batch, rows, own in self._shares(result, frames):
            yield from batch.deliver(rows, own)

    def hand_back(self) -> None:
        """Gives the histories their state, and the original batches the tokens that went to a wider copy."""
        for history, place in zip(self._histories, self._places, strict=True):
            history.state, history.clips, history.own = self.state, len(self.clips), place
        originals = (clip for batch in self._originals for clip in batch.clips)
        for clip, wide in zip(originals, self.clips, strict=True):
            clip.tokens[:] = wide.tokens[: len(clip.tokens)]

    def _shares(self, rows: np.ndarray, frames: range) -> Iterator[tuple[CodingBatch, np.ndarray, range]]:
        for batch, place in zip(self._batches, self._places, strict=True):
            yield batch, rows[place.start : place.stop], batch.frames[frames.start : frames.stop]


def _widened(batch: CodingBatch, codebooks: int) -> CodingBatch:
    if batch.codebooks == codebooks:
        return batch
    return replace(
        batch, clips=[replace(clip, tokens=widened(clip.tokens, codebooks)) for clip in batch.clips]
    )


def _joined_state(histories: Sequence[History]) -> dict[str, Tensor]:
    runs = [histories[0]]  # Of neighbours that were neighbours in their last call too.
    for history in histories[1:]:
        if history.state is runs[-1].state and history.own.start == runs[-1].own.stop:
            runs[-1] = replace(history, own=range(runs[-1].own.start, history.own.stop))
        else:
            runs.append(history)
    if len(runs) == 1 and len(runs[0].own) == runs[0].clips:
        return runs[0].state
    holders = {name: run for run in runs for name in run.state}

    def rows(run: History, name: str) -> Tensor:
        if name in run.state:
            return run.rows(name)
        like = holders[name].state[name]  # A stream that has just begun lacks it, which stands for zeros.
        return like.new_zeros(len(run.own) * len(like) // holders[name].clips, *like.shape[1:])

    return {name: torch.cat([rows(run, name) for run in runs]) for name in holders}
