"""What listeners hear: each system's version of a clip, two anchors and the reference, equally loud."""

import numpy as np
import pyloudnorm
from scipy import signal

from vcnac.audio import AudioWriter, FileFormat
from vcnac.dsp.rates import SAMPLE_RATE
from vcnac.evaluate.choices import Choice
from vcnac.evaluate.listening.study import LOW_ANCHOR, MID_ANCHOR, REFERENCE, Trial
from vcnac.evaluate.systems import System
from vcnac.evaluate.workspace import Workspace
from vcnac.layouts import layout_of
from vcnac.storage.atomic import atomic_write

ANCHORS = {LOW_ANCHOR: 3500, MID_ANCHOR: 7000}
MAX_SIGNALS = 12
LOUDNESS_LUFS = -23
MIN_SECONDS = 0.5


def check_count(systems: int) -> None:
    if systems > (most := MAX_SIGNALS - len(ANCHORS) - 1):
        raise ValueError(f"a trial holds at most {most} systems beside its anchors and hidden reference")


def trials_for(name: str, workspace: Workspace, systems: dict[Choice, System]) -> list[Trial]:
    """One for mono or stereo. For 5.1, one each for the front pair, the rear pair and the downmix."""
    source = workspace.source(name)
    if source.signal.seconds < MIN_SECONDS:
        raise ValueError(f"shorter than {MIN_SECONDS} s")
    parts = source.signal.parts()
    if len(parts) == 1 and len(parts["all"]) > 2:
        raise ValueError("discrete channels have no mix to listen to")
    decoded = {str(choice): workspace.decoded(source, system) for choice, system in systems.items()}
    copies = {label: copy.parts(like=parts) for label, copy in decoded.items()}
    # The level of each stimulus depends on all the others.
    ingredients = [copy.wav.stem for copy in decoded.values()] + list(decoded)
    trials = []
    for part in ["all"] if len(parts) == 1 else ["front", "rear", "downmix"]:
        if part not in parts or len(parts[part]) > 2 or not np.isfinite(loudness(parts[part])):
            continue
        signals = {REFERENCE: parts[part]} | {label: copy[part] for label, copy in copies.items()}
        signals |= {label: low_passed(parts[part], hertz) for label, hertz in ANCHORS.items()}
        paths = {label: workspace.path_for(part, label, *ingredients) for label in signals}
        for label, audio in matched(signals).items():
            # Written alike, so that not even a file's size tells one from another.
            layout, file_format = layout_of(len(audio)), FileFormat("wav", "24")
            with (
                atomic_write(paths[label]) as file,
                AudioWriter(file, SAMPLE_RATE, layout, file_format) as writer,
            ):
                writer.write(audio)
        condition = source.signal.layout.name if part == "all" else part
        trials.append(Trial(name, condition, {label: path.name for label, path in paths.items()}))
    if not trials:
        raise ValueError("too quiet to listen to")
    return trials


def low_passed(audio: np.ndarray, hertz: float) -> np.ndarray:
    """Flat to `hertz`, 60 dB down 500 Hz higher, and with no delay."""
    count, beta = signal.kaiserord(60, 500 / (SAMPLE_RATE / 2))
    taps = signal.firwin(count | 1, hertz + 250, window=("kaiser", beta), fs=SAMPLE_RATE)
    return signal.fftconvolve(audio, taps[None], mode="same", axes=1)


def loudness(audio: np.ndarray) -> float:
    """In LUFS, by BS.1770; minus infinity below its gate."""
    return pyloudnorm.Meter(SAMPLE_RATE).integrated_loudness(audio.T)


def matched(signals: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """All at LOUDNESS_LUFS, or lower together if one would clip. One too quiet to measure stays quiet."""
    gain = 10 ** ((LOUDNESS_LUFS - loudness(signals[REFERENCE])) / 20)
    levelled = {label: gain * audio for label, audio in signals.items()}
    for audio in levelled.values():
        if np.isfinite(level := loudness(audio)):
            audio *= 10 ** ((LOUDNESS_LUFS - level) / 20)
    peak = max(1, *(np.abs(audio).max() for audio in levelled.values()))
    return {label: audio / peak for label, audio in levelled.items()}
