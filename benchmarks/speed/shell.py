"""Times commands from a cold start, and makes their inputs."""

import os
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from recordings import Plan, recording
from rounds import Timing
from timing import mebibytes

from vcnac import container
from vcnac.dsp.rates import FRAME_RATE, SAMPLE_RATE
from vcnac.layouts import Layout

VCNAC = (sys.executable, "-m", "vcnac")
HAS_OPUS_TOOLS = bool(shutil.which("opusenc") and shutil.which("opusdec"))


@dataclass(frozen=True)
class Cost:
    seconds: float
    cores: float
    """Kept busy, on average."""
    mebibytes: float


@dataclass(frozen=True)
class RoundTrip(Timing):
    costs: tuple[Cost, Cost]

    @classmethod
    def of(cls, seconds: float, encoding: Cost, decoding: Cost) -> Self:
        return cls(seconds, encoding.seconds, decoding.seconds, (encoding, decoding))


def cost_of(*command: object) -> Cost:
    start = time.perf_counter()
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - start
    if status:
        raise SystemExit(f"failed: {' '.join(map(str, command))}")
    return Cost(seconds, (usage.ru_utime + usage.ru_stime) / seconds, mebibytes(usage))


def coding(command: str, source: Path, target: Path, device: str, *options: object) -> Cost:
    return cost_of(*VCNAC, command, source, "-o", target, "--device", device, "-qf", *options)


def round_trip(source: Path, seconds: float, device: str) -> RoundTrip:
    """Of a WAV file or a folder of them."""
    coded, decoded = source if source.is_dir() else source.with_suffix(".vcn"), source.with_stem("decoded")
    encoding = coding("encode", source, coded, device)
    return RoundTrip.of(seconds, encoding, coding("decode", coded, decoded, device))


def opus_round_trip(source: Path, seconds: float) -> RoundTrip:
    coded, decoded = source.with_suffix(".opus"), source.with_stem("decoded")
    encoding = cost_of("opusenc", "--quiet", source, coded)
    return RoundTrip.of(seconds, encoding, cost_of("opusdec", "--quiet", coded, decoded))


def write_wav(path: Path, layout: Layout, seconds: float, rate: int = SAMPLE_RATE) -> Path:
    """Piece by piece, since a child's peak memory starts from its parent's."""
    from vcnac.audio import AudioWriter, FileFormat

    piece, samples = recording(layout, min(seconds, 6), rate), round(seconds * rate)
    path.parent.mkdir(exist_ok=True)
    with path.open("wb") as file, AudioWriter(file, rate, layout, FileFormat("wav", "16")) as writer:
        for start in range(0, samples, piece.shape[1]):
            writer.write(piece[:, : samples - start])
    return path


def write_folder(folder: Path, plan: Plan) -> Path:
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
