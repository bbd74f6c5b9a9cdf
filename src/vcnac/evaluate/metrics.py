"""The figures, and which of them suit each part of a clip. Audio is [channels, samples] at 48 kHz."""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from vcnac.dsp import distances
from vcnac.dsp.distances import si_sdr
from vcnac.evaluate import perceptual
from vcnac.evaluate.signals import is_silent, speaker_groups
from vcnac.layouts import Layout

STFT_WINDOWS = (2048, 512)
SPATIAL_WINDOW = 2048
SPATIAL_RANGE_DB = 40
DROPPED_DB = -40

type Score = float | str
"""A figure, or the reason that there is none."""


@dataclass(frozen=True)
class Metric:
    title: str
    meaning: str
    digits: int = 2
    higher_is_better: bool | None = None  # None where it is not a measure of quality.
    measure: perceptual.Measure | None = None  # None where the figure comes from the act of coding.

    @property
    def heading(self) -> str:
        return self.title + {True: " ↑", False: " ↓", None: ""}[self.higher_is_better]


def _channel_si_sdr(channel: int, reference: np.ndarray, decoded: np.ndarray) -> float:
    if is_silent(reference[channel]):
        raise ValueError("this channel of the reference is silent")
    return si_sdr(reference[[channel]], decoded[[channel]])


def si_snr(reference: np.ndarray, decoded: np.ndarray) -> float:
    """SI-SDR with each channel's mean removed."""
    return si_sdr(*(x - x.mean(axis=1, keepdims=True) for x in (reference, decoded)))


def mel_distance(reference: np.ndarray, decoded: np.ndarray) -> float:
    """DAC's mel loss: the mean difference in log10 magnitude, summed over seven scales."""
    return float(distances.mel_distance(_tensor(reference), _tensor(decoded)))


def stft_distance(reference: np.ndarray, decoded: np.ndarray) -> float:
    """As in DAC: the mean differences in log10 power and in magnitude, summed over two scales."""
    total = 0.0
    for window in STFT_WINDOWS:
        x, y = (stft(audio, window).abs() for audio in (reference, decoded))
        total += float(
            2 * (distances.log_magnitude(x) - distances.log_magnitude(y)).abs().mean() + (x - y).abs().mean()
        )
    return total


def ild_error(reference: np.ndarray, decoded: np.ndarray) -> float:
    """How far the level difference between a pair's channels moves, in dB."""
    x, y = (distances.log_magnitude(bins.abs()) for bins in _audible_bins(reference, decoded))
    return float(20 * ((x[0] - x[1]) - (y[0] - y[1])).abs().mean())


def ipd_error(reference: np.ndarray, decoded: np.ndarray) -> float:
    """How far the phase difference between a pair's channels turns, in radians. Chance is pi / 2."""
    x, y = (bins.angle() for bins in _audible_bins(reference, decoded))
    rotation = (x[0] - x[1]) - (y[0] - y[1])
    return float(((rotation + torch.pi) % (2 * torch.pi) - torch.pi).abs().mean())


def dropped_channels(reference: np.ndarray, decoded: np.ndarray) -> float:
    """How many of the channels that the reference uses come back as good as silent."""
    pairs = zip(reference, decoded, strict=True)
    return sum(y @ y < x @ x * 10 ** (DROPPED_DB / 10) for x, y in pairs if not is_silent(x))


def stft(audio: np.ndarray, window: int) -> Tensor:
    """Complex [channels, bins, steps]."""
    return distances.stft(_tensor(audio), window)


def _audible_bins(reference: np.ndarray, decoded: np.ndarray) -> tuple[Tensor, Tensor]:
    """Both spectra, [2, bins kept], where the reference is loud enough to have a direction."""
    x, y = stft(reference, SPATIAL_WINDOW), stft(decoded, SPATIAL_WINDOW)
    power = x.abs().square().sum(0)
    kept = power >= power.max() * 10 ** (-SPATIAL_RANGE_DB / 10)
    return x[:, kept], y[:, kept]


def _tensor(audio: np.ndarray) -> Tensor:
    return torch.as_tensor(audio, dtype=torch.float32)


METRICS = {
    "bitrate": Metric("kbit/s", "The rate that was spent, over all channels, whatever was asked for."),
    "si_sdr": Metric("SI-SDR dB", "How well the waveform is kept, whatever its level.", 1, True, si_sdr),
    "si_sdr_left": Metric("Left SI-SDR dB", "SI-SDR of a pair's left.", 1, True, partial(_channel_si_sdr, 0)),
    "si_sdr_right": Metric("Right SI-SDR dB", "SI-SDR of its right.", 1, True, partial(_channel_si_sdr, -1)),
    "si_snr": Metric("SI-SNR dB", "SI-SDR without each channel's mean.", 1, True, si_snr),
    "mel": Metric("Mel", "The distance between log mel spectrograms.", 2, False, mel_distance),
    "stft": Metric("STFT", "The distance between spectrograms.", 2, False, stft_distance),
    "pesq": Metric("PESQ", "Speech quality below 8 kHz, from 1 to 4.64.", 2, True, perceptual.pesq),
    "stoi": Metric("STOI", "How intelligible speech is, up to 1.", 3, True, perceptual.stoi),
    "distill_mos": Metric(
        "Distill-MOS", "How natural speech sounds by itself, from 1 to 5.", 2, True, perceptual.distill_mos
    ),
    "visqol": Metric(
        "ViSQOL", "Likeness to the source by ear, from 1 to about 4.75.", 2, True, perceptual.visqol
    ),
    "zimtohrli": Metric(
        "Zimtohrli",
        "Likeness to the source by ear, from 1 to 5. It depends strongly on the level of the audio.",
        2,
        True,
        perceptual.zimtohrli,
    ),
    "ild": Metric("ILD dB", "The error in the level difference between left and right.", 2, False, ild_error),
    "ipd": Metric("IPD rad", "The error in their phase difference; chance is 1.57.", 2, False, ipd_error),
    "dropped": Metric(
        "Dropped channels", "Channels of a file that come back silent.", 1, None, dropped_channels
    ),
    "speed": Metric("x real time", "The speed of encoding plus decoding; a rough guide.", 1),
}
MEASURED = [name for name, metric in METRICS.items() if metric.measure]
_WITHOUT_LFE = ("visqol", "zimtohrli", "dropped")


def metrics_for(part: str, channels: int, is_speech: bool | None) -> list[str]:
    """Where it is not known whether a clip is speech, mono and a centre channel are taken to be."""
    names = ["si_sdr", "si_snr", "mel", "stft"]
    if part == "LFE":
        return names
    if part == "all" and channels > 1:
        names += ["dropped"]
    if part in ("front", "rear"):  # With the centre and the LFE, that scores every channel.
        names += ["si_sdr_left", "si_sdr_right"]
    may_be_speech = part == "centre" or (part == "all" and channels <= 2)
    if may_be_speech and (channels == 1 if is_speech is None else is_speech):
        names += ["pesq", "stoi", "distill_mos"]
    return [*names, "visqol", "zimtohrli", *(["ild", "ipd"] if channels == 2 else [])]


def score(name: str, reference: np.ndarray, decoded: np.ndarray, layout: Layout) -> Score:
    """For one part, [channels, samples] at 48 kHz, of a clip in `layout`."""
    if name in _WITHOUT_LFE and len(reference) > 2:
        lfe = speaker_groups(layout).get("LFE", [])
        reference, decoded = np.delete(reference, lfe, axis=0), np.delete(decoded, lfe, axis=0)
    if is_silent(reference):
        return "the reference is silent"
    if name == "ipd" and not reference.any(axis=1).all():
        return "one channel of the reference is empty"
    measure = METRICS[name].measure
    assert measure
    try:
        value = float(measure(reference, decoded))
    except ValueError as error:
        return str(error)
    return value if math.isfinite(value) else "the result is not a number"
