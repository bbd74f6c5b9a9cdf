"""Times commands from a cold start, and makes their inputs."""

import os
import subprocess
import sys
import time
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from recordings import recording
from timing import mebibytes

from vcnac import container
from vcnac.dsp.rates import FRAME_RATE, SAMPLE_RATE
from vcnac.layouts import Layout

VCNAC = (sys.executable, "-m", "vcnac")


@dataclass(frozen=True)
class Cost:
    seconds: float
    cores: float
    """Kept busy, on average."""
    mebibytes: float


def cost_of(*command: object, runs: int = 1) -> Cost:
    """The median run."""
    costs = []
    for _ in range(runs):
        start = time.perf_counter()
        with subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL) as process:
            _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        if status:
            raise SystemExit(f"failed: {' '.join(map(str, command))}")
        costs.append(Cost(seconds, (usage.ru_utime + usage.ru_stime) / seconds, mebibytes(usage)))
    return sorted(costs, key=lambda cost: cost.seconds)[runs // 2]


def coding(command: str, source: Path, target: Path, device: str, *options: object, runs: int = 1) -> Cost:
    return cost_of(*VCNAC, command, source, "-o", target, "--device", device, "-qf", *options, runs=runs)


def round_trip(source: Path, device: str, runs: int = 1) -> tuple[Cost, Cost]:
    """Of a WAV file or a folder of them, which the decoded audio replaces."""
    coded = source if source.is_dir() else source.with_suffix(".vcn")
    encoding = coding("encode", source, coded, device, runs=runs)
    return encoding, coding("decode", coded, source, device, runs=runs)


def opus_round_trip(source: Path) -> tuple[Cost, Cost]:
    ffmpeg, coded = ("ffmpeg", "-nostdin", "-y", "-loglevel", "error"), source.with_suffix(".opus")
    return (
        cost_of(*ffmpeg, "-i", source, "-c:a", "libopus", "-b:a", "16k", "-frame_duration", 40, coded),
        cost_of(*ffmpeg, "-c:a", "libopus", "-i", coded, "-c:a", "pcm_f32le", "-rf64", "auto", source),
    )


def write_wav(path: Path, layout: Layout, seconds: float) -> Path:
    """Piece by piece, since a child's peak memory starts from its parent's."""
    from vcnac.audio import AudioWriter, FileFormat

    piece, samples = recording(layout, min(seconds, 6)), round(seconds * SAMPLE_RATE)
    path.parent.mkdir(exist_ok=True)
    with path.open("wb") as file, AudioWriter(file, SAMPLE_RATE, layout, FileFormat("wav", "16")) as writer:
        for start in range(0, samples, piece.shape[1]):
            writer.write(piece[:, : samples - start])
    return path


def write_folder(folder: Path, plan: Iterable[tuple[Layout, float]]) -> Path:
    for index, (layout, seconds) in enumerate(plan):
        write_wav(folder / f"{index}.wav", layout, seconds)
    return folder


def write_repeated(source: Path, target: Path, seconds: int) -> Path:
    """A long .vcn file, without the wait for encoding it."""
    with source.open("rb") as short, target.open("wb") as long:
        reader = container.Reader(short)
        second = np.concatenate(list(reader.tokens()), 1)[:, :FRAME_RATE]
        writer = container.Writer(long, reader.header)
        for _ in range(seconds):
            writer.write(second)
        writer.finish(seconds * reader.header.sample_rate)
    return target
