"""Models of hearing, from their own packages. Audio is [channels, samples] at 48 kHz.

Each raises ValueError with the reason when it has no score to give.
"""

import sys
import warnings
from collections.abc import Callable
from contextlib import redirect_stdout
from functools import cache, wraps
from types import ModuleType

import numpy as np
import pesq as pesq_package
import pystoi
import torch
import zimtohrli as zimtohrli_package
from visqol import VisqolApi

from vcnac.dsp.rates import SAMPLE_RATE
from vcnac.evaluate.signals import is_silent, resampled

type Measure = Callable[[np.ndarray, np.ndarray], float]

SPEECH_RATE = 16_000
# Outside these lengths native code can crash: Zimtohrli on a few samples, PESQ past 50 utterances.
MIN_SECONDS, MAX_SECONDS = 0.5, 20


def _in_pieces(measure: Measure) -> Measure:
    """The mean over equal pieces of at most MAX_SECONDS, leaving out those that have no score."""

    @wraps(measure)
    def mean(reference: np.ndarray, decoded: np.ndarray) -> float:
        if reference.shape[1] < MIN_SECONDS * SAMPLE_RATE:
            raise ValueError(f"shorter than {MIN_SECONDS} s")
        count = -(-reference.shape[1] // (MAX_SECONDS * SAMPLE_RATE))
        scores, problem = [], ValueError("the reference is silent")
        for x, y in zip(np.array_split(reference, count, 1), np.array_split(decoded, count, 1), strict=True):
            try:
                if not is_silent(x):
                    scores.append(measure(x, y))
            except ValueError as error:
                problem = error
        if not scores:
            raise problem
        return float(np.mean(scores))

    return mean


@_in_pieces
def pesq(reference: np.ndarray, decoded: np.ndarray) -> float:
    """Wideband, on the first channel."""
    x, y = _speech(reference), _speech(decoded)
    if not y.any():
        raise ValueError("the decoded audio is silent")
    try:
        return pesq_package.pesq(SPEECH_RATE, x, y, "wb")
    except pesq_package.NoUtterancesError as error:
        raise ValueError("no speech found") from error


@_in_pieces
def stoi(reference: np.ndarray, decoded: np.ndarray) -> float:
    """On the first channel."""
    try:
        with warnings.catch_warnings(action="error", category=RuntimeWarning):  # It would return 1e-5.
            return pystoi.stoi(_speech(reference), _speech(decoded), SPEECH_RATE)
    except RuntimeWarning as warning:
        raise ValueError("too little speech") from warning


@_in_pieces
def visqol(reference: np.ndarray, decoded: np.ndarray) -> float:
    """In audio mode, on the mean of the channels, which is how ViSQOL reads a file."""
    x, y = reference.mean(axis=0), decoded.mean(axis=0)
    if not (x.any() and y.any()):
        raise ValueError("the channels add up to silence")
    try:
        return _visqol_model().measure_from_arrays(x, y, SAMPLE_RATE).moslqo
    except ValueError as error:
        raise ValueError("too short for ViSQOL") from error


@_in_pieces
def zimtohrli(reference: np.ndarray, decoded: np.ndarray) -> float:
    """The mean score of the channels that the reference uses. A silent one would get 5 for nothing."""
    pairs = zip(reference, decoded, strict=True)
    return float(np.mean([zimtohrli_package.mos_from_signals(x, y) for x, y in pairs if not is_silent(x)]))


@_in_pieces
@torch.inference_mode()
def distill_mos(reference: np.ndarray, decoded: np.ndarray) -> float:
    """How natural the first channel's speech sounds. The model does not hear the reference."""
    return float(_distill_mos_model()(torch.from_numpy(_speech(decoded)).float()[None]))


def _speech(audio: np.ndarray) -> np.ndarray:
    return resampled(audio[0], SAMPLE_RATE, SPEECH_RATE)


@cache
def _visqol_model() -> VisqolApi:
    model = VisqolApi()
    model.create(mode="audio")
    return model


@cache
def _distill_mos_model() -> torch.nn.Module:
    # It imports torchaudio for its command line alone. That package loads only beside the one PyTorch that it
    # was built for, so users install distillmos without its dependencies, and an empty module stands in.
    stand_in = ModuleType("torchaudio")
    sys.modules.setdefault("torchaudio", stand_in)
    try:
        import distillmos
    except ModuleNotFoundError as error:
        command = f"{sys.executable} -m pip install --no-deps distillmos xls-r-sqa"
        raise ValueError(f"it needs two more packages; run: {command}") from error
    finally:
        if sys.modules["torchaudio"] is stand_in:
            del sys.modules["torchaudio"]
    with redirect_stdout(None):  # It announces its weights.
        return distillmos.ConvTransformerSQAModel().eval()
