"""Runs a model over a stream, a chunk of frames at a time, on every core."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import torch
from torch import Tensor

from vcnac.model.past import Past

CHUNK_STREAM_FRAMES = 270
"""Frames times channels in a chunk: enough to be fast, and few enough to stay in the cache."""
MAX_WORKERS = 8

Work = Callable[[int, int, Past], Tensor]
"""Takes a chunk's start and stop, in frames."""


class Chunks:
    def __init__(self, device: torch.device, first_frame: int = 0) -> None:
        self._past, self._on_cpu = Past(first_frame), device.type == "cpu"

    @property
    def frames_done(self) -> int:
        return self._past.first_frame

    def run(self, work: Work, frames: int, channels: int) -> list[Tensor]:
        """The result of each chunk of the stream's next `frames` frames."""
        threads = torch.get_num_threads()
        count = min(frames, -(-frames * channels // CHUNK_STREAM_FRAMES))
        workers = min(threads, MAX_WORKERS, count) if self._on_cpu else 1
        if workers > 1:
            count += -count % workers
        jobs = []
        for index in range(count):
            start, stop = frames * index // count, frames * (index + 1) // count
            jobs.append((start, stop, self._past))
            self._past = self._past.following(stop - start)

        @torch.inference_mode()
        def run_one(job: tuple[int, int, Past]) -> Tensor:
            with closing(job[2]):
                return work(*job)

        try:
            if workers <= 1:
                return [run_one(job) for job in jobs]
            # The model's operations are too small to split over cores well; whole chunks do better.
            with ThreadPoolExecutor(
                workers, initializer=_use_threads, initargs=(threads // workers,)
            ) as pool:
                return list(pool.map(run_one, jobs))
        finally:
            for _, _, past in jobs:
                past.close()
            if workers > 1:
                torch.set_num_threads(threads)


def _use_threads(threads: int) -> None:
    torch.get_num_threads()  # a thread's first call resets its count, so get that over with
    torch.set_num_threads(threads)
