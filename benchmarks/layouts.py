"""Wide layouts at the default rate, against Opus at twice that. Prints the table of docs/layouts.md.

python benchmarks/layouts.py AMBIX_FOLDER STEREO_FOLDER [MODEL]
"""

import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from vcnac.audio import find_audio, write_audio
from vcnac.dsp.rates import DEFAULT_CODEBOOKS, SAMPLE_RATE, bitrate_of
from vcnac.evaluate.metrics import score
from vcnac.evaluate.signals import Original, Signal
from vcnac.evaluate.systems import Opus, System, Vcnac
from vcnac.layouts import Kind, groups_of, layout_named
from vcnac.layouts.ambisonics import plane_waves

SECONDS = 4
WINDOW = SAMPLE_RATE // 5


def cases(ambix: Path, stereo: Path) -> Iterator[tuple[str, list[Signal]]]:
    first_order, wide = layout_named("ambisonic 1"), layout_named("7.1.4")
    recordings = [Signal.read(path, SECONDS).at(SAMPLE_RATE) for path in find_audio(ambix)]
    yield "First order, recorded", [Signal(audio, SAMPLE_RATE, first_order) for audio in recordings]

    rng = np.random.default_rng(0)
    directions = rng.normal(size=(12, 3))
    directions[::3, 1] = directions[::3, 0]  # Two groups then hold the same, and may draw the same noise.
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    noise = rng.normal(0, 0.1, SAMPLE_RATE).astype(np.float32)
    for order, name in enumerate(["First", "Second", "Third"], 1):
        waves, layout = plane_waves(directions, order).astype(np.float32), layout_named(f"ambisonic {order}")
        yield (
            f"{name} order, white noise",
            [Signal(np.outer(wave, noise), SAMPLE_RATE, layout) for wave in waves.T],
        )

    pieces = [Signal.read(path, SECONDS).at(SAMPLE_RATE) for path in find_audio(stereo)[:6]]
    scene = np.concatenate([piece[:, : min(other.shape[1] for other in pieces)] for piece in pieces])
    scene[wide.speakers.index("LFE")] = 0
    scene[4:] /= 3
    yield "7.1.4, unrelated music", [Signal(scene, SAMPLE_RATE, wide)]


def degrees_off(source: np.ndarray, decoded: np.ndarray) -> float:
    """The mean angle between the intensity vectors of each window, weighted by the source's."""
    length = source.shape[1] // WINDOW * WINDOW
    wanted, found = (
        (field[0, :length] * field[1:4, :length]).reshape(3, -1, WINDOW).sum(-1)
        for field in (source, decoded)
    )
    strength = np.linalg.norm(wanted, axis=0)
    cosine = (wanted * found).sum(0) / (strength * np.linalg.norm(found, axis=0))
    return float(np.average(np.degrees(np.arccos(cosine.clip(-1, 1))), weights=strength))


def row(system: System, signals: list[Signal]) -> str:
    bitrates, scores, angles = [], [], []
    for signal in signals:
        with tempfile.TemporaryDirectory() as folder:
            write_audio(wav := Path(folder, "clip.wav"), signal.audio, SAMPLE_RATE, signal.layout)
            coded = system.code(Original(wav.name, signal, wav, None))
        bitrates.append((coded.bits or 0) / signal.seconds / 1000)
        scores.append(float(score("zimtohrli", signal.audio, coded.signal.audio, signal.layout)))
        if signal.layout.kind == Kind.AMBISONIC:
            angles.append(degrees_off(signal.audio, coded.signal.audio))
    direction = f"{np.mean(angles):.1f} ({max(angles):.1f})" if angles else ""
    return f"{np.mean(bitrates):.1f} | {np.mean(scores):.2f} | {direction}"


def main(ambix: str, stereo: str, model: str | None = None) -> None:
    print("| Audio | Codec | kbit/s | Zimtohrli | Degrees off (worst clip) |\n|---|---|---|---|---|")
    for name, signals in cases(Path(ambix), Path(stereo)):
        twice = 2 * bitrate_of(DEFAULT_CODEBOOKS) * len(groups_of(signals[0].layout))
        print(f"| {name} | VCNAC | {row(Vcnac(None, model, None), signals)} |")
        print(f"| | Opus | {row(Opus(twice, variable=True), signals)} |")


if __name__ == "__main__":
    main(*sys.argv[1:])
