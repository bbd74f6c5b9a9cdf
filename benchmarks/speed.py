"""Times encoding plus decoding, through the API and the command line, beside libopus.

python benchmarks/speed.py [MINUTES]

Run it on an idle machine. MINUTES is the length of the file that the commands code.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import soxr

import vcnac
from vcnac.audio import AudioWriter, FileFormat, read_audio
from vcnac.evaluate.clips import Clip
from vcnac.evaluate.systems.opus import Opus
from vcnac.evaluate.systems.system import Source
from vcnac.layouts import MONO, STEREO, SURROUND, Layout
from vcnac.rates import SAMPLE_RATE
from vcnac.si_sdr import si_sdr

MUSIC, MUSIC_RATE, _ = read_audio(Path(__file__).parents[1] / "examples/music.flac")


def recording(layout: Layout, seconds: float) -> np.ndarray:
    music = soxr.resample(MUSIC.T, MUSIC_RATE, SAMPLE_RATE).T
    samples = int(seconds * SAMPLE_RATE)
    return np.stack(
        [np.resize(np.roll(music[c % 2], c // 2 * SAMPLE_RATE), samples) for c in range(layout.channels)]
    )


def speed(seconds: float, work: Callable[..., object], *arguments: object) -> str:
    """Times real time, as the median of three runs after one to warm up."""
    times = []
    for _ in range(4):
        start = time.perf_counter()
        work(*arguments)
        times.append(time.perf_counter() - start)
    return f"{seconds / np.median(times[1:]):.1f}x"


def command(*arguments: object) -> tuple[float, float]:
    """Seconds taken, and peak memory in MiB."""
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, "-m", "vcnac", *map(str, arguments), "--quiet", "--force"])
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return time.perf_counter() - start, usage.ru_maxrss / 1024


def time_commands(minutes: float) -> None:
    with tempfile.TemporaryDirectory() as folder:
        source, coded = Path(folder, "in.wav"), Path(folder, "in.vcn")
        piece = recording(STEREO, 5)
        for seconds in (5, 60 * minutes):
            # Piece by piece, since a child's peak memory starts from its parent's.
            with source.open("wb") as file, AudioWriter(file, SAMPLE_RATE, STEREO, FileFormat()) as writer:
                for _ in range(round(seconds / 5)):
                    writer.write(piece)
            (encoding, a), (decoding, b) = command("encode", source), command("decode", coded, "-o", source)
            print(f"commands, stereo, {seconds:g} s: {encoding:.1f} + {decoding:.1f} s, {max(a, b):.0f} MiB")


def main(minutes: str = "5") -> None:
    time_commands(float(minutes))
    codec, opus = vcnac.load(), Opus(16, variable=False)

    def whole(audio: np.ndarray, **options: int) -> np.ndarray:
        return codec.decode(codec.encode(audio, SAMPLE_RATE, **options)).numpy()

    def streamed(audio: np.ndarray) -> None:
        encoder, decoder = codec.encoder(SAMPLE_RATE, "stereo"), codec.decoder(SAMPLE_RATE, "stereo")
        for piece in np.split(audio, 50, 1):
            decoder.push(encoder.push(piece))

    for layout in (MONO, STEREO, SURROUND):
        for seconds in (1, 32):
            audio = recording(layout, seconds)
            source = Source("", Clip(audio, SAMPLE_RATE, layout), Path(), None)
            ours, theirs = speed(seconds, whole, audio), speed(seconds, opus.code, source)
            print(f"API, {layout.name}, {seconds} s: {ours}; libopus {theirs}")
    print(f"stream, stereo, 40 ms pieces: {speed(2, streamed, recording(STEREO, 2))}")
    audio = recording(STEREO, 16)
    for effort in (1, 2, 4, 16):
        rate = speed(16, lambda effort: whole(audio, effort=effort), effort)
        print(f"effort {effort}: {rate}, SI-SDR {si_sdr(audio, whole(audio, effort=effort)):.2f} dB")


if __name__ == "__main__":
    main(*sys.argv[1:])
