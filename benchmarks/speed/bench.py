"""What the parts of the benchmark share: its options, its processes and the form of its tables."""

import shutil
import tempfile
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any, Self

import timing
from recordings import HAS_PYAV, Case
from rounds import Timing, interleaved, median

SPEEDS = "Times real time: both ways (encoding, decoding)."
CPU_ALLOWANCE, GPU_ALLOWANCE = 1.5, 0.3
"""Seconds after which a case is not run again."""


class Bench:
    def __init__(self, device: str, codecs: list[str], scale: float) -> None:
        self.device, self.scale, self.on_cpu = device, scale, device == "cpu"
        self.codecs = [name for name in codecs if name != "opus" or (self.on_cpu and HAS_PYAV)]
        self.memory_heading = "Peak MiB" if self.on_cpu else "Peak MiB on the GPU"
        self._workers: dict[str, ProcessPoolExecutor] = {}

    def __enter__(self) -> Self:
        self.folder = Path(tempfile.mkdtemp())
        return self

    def __exit__(self, *exception: object) -> None:
        self.dismiss()
        shutil.rmtree(self.folder)

    def measure[Result](self, worker: str, function: Callable[..., Result], *arguments: Any) -> Result:
        """Each worker is a process, with its own model and peak memory. The others sleep meanwhile."""
        if worker not in self._workers:
            self._workers[worker] = ProcessPoolExecutor(1, get_context("spawn"))
        return self._workers[worker].submit(function, *arguments).result()

    def dismiss(self) -> None:
        while self._workers:
            self._workers.popitem()[1].shutdown()

    def clip_run(self, codec: str, case: Case) -> Callable[[], Timing]:
        return partial(self.measure, codec, timing.whole_clip, codec, self.device, case)

    def medians[Key, Run: Timing](self, runs: Mapping[Key, Callable[[], Run]]) -> dict[Key, Run]:
        """A GPU's first run is always a cold one."""
        limits = (1, CPU_ALLOWANCE * self.scale) if self.on_cpu else (2, GPU_ALLOWANCE)
        return {key: median(timings) for key, timings in interleaved(runs, *limits).items()}

    def memory(self, worker: str) -> str:
        return f"{self.measure(worker, timing.peak_mebibytes, self.device):.0f}"

    def scaled(self, amount: int) -> int:
        return max(1, round(amount * self.scale))


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 9.95 else f"{value:.2g}"


def speeds(result: Timing) -> str:
    each_way = (figure(result.audio / seconds) for seconds in (result.encoding, result.decoding))
    return f"**{figure(result.speed)}** ({', '.join(each_way)})"


def print_table(caption: str, heads: list[str], rows: list[list[str]]) -> None:
    lines = [f"| {' | '.join(cells)} |" for cells in (heads, ["---"] * len(heads), *rows)]
    print("", caption, "", *lines, sep="\n", flush=True)
