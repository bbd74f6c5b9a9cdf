"""Runs batches through the model a chunk of frames at a time, keeping every core or the GPU busy."""

from collections.abc import Iterable, Iterator
from concurrent.futures import Future
from contextlib import closing
from dataclasses import dataclass
from itertools import chain, islice
from threading import Condition

import torch
from torch import Tensor

from vcnac.model.base import Model
from vcnac.model.state import StreamingState
from vcnac.runtime.batches import CodingBatch
from vcnac.runtime.devices import exact_turn_on_gpu
from vcnac.runtime.prefetch import bounded_map
from vcnac.runtime.threads import HostWorkers, do, finish, model_workers, worker_count

# A chunk's size is counted in channel-frames: clips times channels times frames.
CPU_CHUNK = 380
"""Enough to be fast, and few enough to stay in the cache."""
GPU_CHUNK = 30_000
"""Enough that launching the kernels takes less time than running them."""

GPU_MEMORY_SHARE = 0.25
ASSUMED_GPU_BYTES = 4 * 2**30
"""For a device that does not say how much it has."""
CHANNEL_FRAME_BYTES = {"spectral": 300_000, "waveform": 8_000_000}
CANDIDATE_BYTES = 40_000
"""What each step of effort adds to a channel-frame."""


def chunk_size(model: Model, effort: int = 1) -> int:
    """The most channel-frames in one call of the model."""
    device = model.device
    if device.type == "cpu":
        return CPU_CHUNK
    is_cuda = device.type == "cuda"
    memory = torch.cuda.get_device_properties(device).total_memory if is_cuda else ASSUMED_GPU_BYTES
    each = CHANNEL_FRAME_BYTES[model.config.streams] + CANDIDATE_BYTES * effort
    return min(GPU_CHUNK, int(GPU_MEMORY_SHARE * memory) // each)


class Handover(dict[str, Tensor]):
    """The state that one chunk leaves, which the next may read while it is still being written.

    Looking a name up waits for that tensor alone, so the later chunk follows one layer behind the earlier.
    """

    def __init__(self) -> None:
        super().__init__()
        self._changed, self._closed = Condition(), False

    def __setitem__(self, name: str, tensor: Tensor) -> None:
        with self._changed:
            super().__setitem__(name, tensor)
            self._changed.notify_all()

    def __missing__(self, name: str) -> Tensor:
        with self._changed:
            self._changed.wait_for(lambda: name in self or self._closed)
        if name not in self:
            raise KeyError(name)
        return self[name]

    def close(self) -> None:
        """The chunk has ended or failed, so the next one must not wait for more."""
        with self._changed:
            self._closed = True
            self._changed.notify_all()


@dataclass(frozen=True)
class Chunk:
    batch: CodingBatch
    frames: range
    before: dict[str, Tensor]
    after: Handover

    def compute(self, given: Tensor) -> Tensor:
        with torch.inference_mode(), torch.autocast(given.device.type, enabled=False):
            return self.batch.compute(given, self.frames, StreamingState(self.before, self.after))


def run(batches: Iterable[CodingBatch], size: int, device: torch.device) -> None:
    """Codes every batch. They are drawn only when needed, so memory does not grow with their number."""
    if device.type == "cpu":
        run_side_by_side(batches, size)
    else:
        run_in_turn(batches, size, device)


def run_side_by_side(batches: Iterable[CodingBatch], size: int) -> None:
    """Each core takes whole chunks."""
    batches, workers = iter(batches), worker_count()
    leading = list(islice(batches, 2))  # Only a lone batch must be cut so that the cores get equal shares.
    chunks = _split(chain(leading, batches), size, workers if len(leading) == 1 else 1)
    first = list(islice(chunks, workers))
    if len(first) <= 1:  # One chunk or one core: threads would only cost time.
        for chunk in chain(first, chunks):
            _run_whole(chunk)
        return
    with model_workers(len(first)) as pool:
        # Chunks start in order and none is cancelled, so the one that a chunk waits for is always under way.
        for _ in bounded_map(pool, _run_whole, chain(first, chunks), 2 * workers):
            pass


def _run_whole(chunk: Chunk) -> None:
    with closing(chunk.after):
        given = chunk.batch.blank(len(chunk.frames))
        do(chunk.batch.fill(given.numpy(), chunk.frames))
        do(chunk.batch.deliver(chunk.compute(given).numpy(), chunk.frames))


def run_in_turn(batches: Iterable[CodingBatch], size: int, device: torch.device) -> None:
    """The device takes a chunk, in one copy each way, while the cores fill the next and deliver the last."""
    pinned = device.type == "cuda"
    with HostWorkers() as host:

        def staged(chunk: Chunk) -> tuple[Chunk, Tensor, list[Future[None]]]:
            given = chunk.batch.blank(len(chunk.frames), pinned)
            return chunk, given, host.start(chunk.batch.fill(given.numpy(), chunk.frames))

        stages = map(staged, _split(batches, size))
        upcoming = next(stages, None)
        delivering: list[Future[None]] = []
        while upcoming:
            (chunk, given, filling), upcoming = upcoming, next(stages, None)
            finish(filling)
            with exact_turn_on_gpu(), closing(chunk.after):
                result = chunk.compute(given.to(device, non_blocking=pinned))
                on_host = torch.empty(result.shape, dtype=result.dtype, device="cpu", pin_memory=pinned)
                # This copy waits for the device, so no buffer is reused too soon.
                result = on_host.copy_(result)
            finish(delivering)
            delivering = host.start(chunk.batch.deliver(result.numpy(), chunk.frames))
        finish(delivering)


def _split(batches: Iterable[CodingBatch], size: int, workers: int = 1) -> Iterator[Chunk]:
    """Equal chunks of each batch; beyond `workers` of them, a multiple of that. Moves its `state` on."""
    for batch in batches:
        frames = len(batch.frames)
        count = -(-frames * len(batch.clips) * batch.channels // size)
        count = min(frames, count + (-count % workers if count > workers else 0))
        for index in range(count):
            part = batch.frames[frames * index // count : frames * (index + 1) // count]
            chunk = Chunk(batch, part, batch.state, Handover())
            batch.state = chunk.after
            yield chunk
