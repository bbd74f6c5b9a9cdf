"""The measurements that run in a process of their own, so that each has its own peak memory."""

import os
import resource
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from itertools import accumulate
from typing import Any

import numpy as np
from contenders import CONTENDERS, Contender
from recordings import LAYOUTS, clips_of, recording

import vcnac
from vcnac.dsp.rates import FRAME_RATE, SAMPLE_RATE
from vcnac.layouts import STEREO, Layout

MOST_RUNS = 4
CPU_ALLOWANCE, GPU_ALLOWANCE = 3.0, 0.3
"""Seconds after which a case is not run again."""
MOST_PEER_CLIPS = 20


@dataclass(frozen=True)
class Timing:
    """In seconds."""

    audio: float
    encoding: float
    decoding: float

    @property
    def speed(self) -> float:
        return self.audio / (self.encoding + self.decoding)


def timed(seconds: float, encode: Callable[[], Any], decode: Callable[[Any], Any], device: str) -> Timing:
    """The median run, leaving out the first unless it is the only one. A GPU always gets a second."""
    least, allowance = (1, CPU_ALLOWANCE) if device == "cpu" else (2, GPU_ALLOWANCE)
    runs: list[tuple[float, float]] = []
    while len(runs) < least or (len(runs) < MOST_RUNS and np.sum(runs) < allowance):
        start = time.perf_counter()
        codes = encode()
        middle = time.perf_counter()
        decode(codes)
        runs.append((middle - start, time.perf_counter() - middle))
    return Timing(seconds, *np.median(runs[1:] or runs, 0))


def machine(device: str) -> str:
    import torch

    where = torch.cuda.get_device_name(device) if device.startswith("cuda") else device
    threads = torch.get_num_threads()
    return f"Device: {where}. {os.cpu_count()} cores, {threads} in use. PyTorch {torch.__version__}."


def mebibytes(usage: resource.struct_rusage) -> float:
    return usage.ru_maxrss / 2 ** (20 if sys.platform == "darwin" else 10)


def whole_clips(
    name: str, device: str, cases: list[tuple[Layout, float]], scale: float
) -> tuple[list[Timing], float]:
    """Each case's timing, and the peak MiB over all of them."""
    contender, timings = _ready(name, device), []
    for layout, seconds in cases:
        allowed = max(1, _limit(contender, device, scale) / contender.passes(layout.channels))
        timings.append(_one_clip(contender, device, layout, min(seconds, allowed)))
    return timings, _peak_mebibytes(device)


def short_clips(
    name: str, device: str, plan: list[tuple[Layout, float]], scale: float
) -> tuple[int, Timing, float]:
    """How many of the clips were timed, their timing, and the peak MiB."""
    contender = _ready(name, device)
    if (limit := _limit(contender, device, scale)) < np.inf:
        costs = accumulate(seconds * contender.passes(layout.channels) for layout, seconds in plan)
        plan = plan[: min(MOST_PEER_CLIPS, max(2, sum(cost <= limit for cost in costs)))]
    encode = partial(contender.encode_all, clips_of(plan, contender.rate))
    timing = timed(sum(seconds for _, seconds in plan), encode, contender.decode_all, device)
    return len(plan), timing, _peak_mebibytes(device)


def joined_clips(device: str, plan: list[tuple[Layout, float]]) -> tuple[Timing, float]:
    """The same audio as one long clip of each layout, and the peak MiB."""
    contender = _ready("vcnac", device)
    totals = {layout: sum(seconds for its, seconds in plan if its == layout) for layout in LAYOUTS}
    each = [_one_clip(contender, device, layout, seconds) for layout, seconds in totals.items() if seconds]
    return Timing(*np.sum([(t.audio, t.encoding, t.decoding) for t in each], 0)), _peak_mebibytes(device)


def streams(
    device: str, cases: list[tuple[int, dict[str, int]]], seconds: float
) -> list[tuple[Timing, float]]:
    """For each rate and options, on one core: the timing of 40 ms pieces, and the longest delay in ms."""
    import torch

    threads, codec = torch.get_num_threads(), vcnac.load(device=device)
    torch.set_num_threads(1)
    results = [_stream(codec, device, rate, options, seconds) for rate, options in cases]
    torch.set_num_threads(threads)
    return results


def efforts(device: str, values: list[int], seconds: float) -> list[tuple[Timing, float]]:
    """Each effort's timing and SI-SDR."""
    from vcnac.dsp.distances import si_sdr

    codec, audio, results = vcnac.load(device=device), recording(STEREO, seconds), []
    for effort in values:
        encode = partial(codec.encode, audio, SAMPLE_RATE, effort=effort)
        score = si_sdr(audio, codec.decode(encode()).numpy())
        results.append((timed(seconds, encode, codec.decode, device), score))
    return results


def _stream(
    codec: "vcnac.Codec", device: str, rate: int, options: dict[str, Any], seconds: float
) -> tuple[Timing, float]:
    audio = recording(STEREO, seconds, rate)

    def pieces(samples: int, stop: int) -> list[np.ndarray]:
        return np.split(audio[:, :stop], range(samples, stop, samples), 1)

    def encode() -> list[Any]:
        encoder = codec.encoder(rate, STEREO, **options)
        return [*map(encoder.push, pieces(rate // FRAME_RATE, audio.shape[1])), encoder.flush()]

    def decode(coded: list[Any]) -> list[Any]:
        decoder = codec.decoder(rate, STEREO, **options)
        return [*map(decoder.push, coded), decoder.flush()]

    encoder, decoder = codec.encoder(rate, STEREO, **options), codec.decoder(rate, STEREO, **options)
    behind = longest = 0
    for piece in pieces(rate // 1000, min(2 * rate, audio.shape[1])):
        behind += piece.shape[1]
        longest = max(longest, behind)
        behind -= decoder.push(encoder.push(piece)).shape[1]
    return timed(seconds, encode, decode, device), 1000 * longest / rate


def _one_clip(contender: Contender, device: str, layout: Layout, seconds: float) -> Timing:
    encode = partial(contender.encode, recording(layout, seconds, contender.rate))
    return timed(seconds, encode, contender.decode, device)


@cache
def _loaded(name: str, device: str) -> Contender:
    contender = CONTENDERS[name](device)
    contender.decode(contender.encode(recording(STEREO, 0.2, contender.rate)))
    return contender


def _ready(name: str, device: str) -> Contender:
    contender = _loaded(name, device)
    if device.startswith("cuda"):
        import torch

        torch.cuda.reset_peak_memory_stats(device)
    return contender


def _limit(contender: Contender, device: str, scale: float) -> float:
    return scale * (contender.cpu_limit if device == "cpu" else contender.gpu_limit)


def _peak_mebibytes(device: str) -> float:
    if not device.startswith("cuda"):
        return mebibytes(resource.getrusage(resource.RUSAGE_SELF))
    import torch

    return torch.cuda.max_memory_allocated(device) / 2**20
