"""Keeps each source and each decoded copy under a digest of all that went into it, so reruns reuse them."""

import hashlib
import json
import time
from dataclasses import asdict, dataclass, field
from pathlib import Path

import numpy as np

from vcnac.audio import ReadOptions, find_audio, write_audio
from vcnac.dsp.rates import SAMPLE_RATE
from vcnac.evaluate.signals import Original, Signal, aligned
from vcnac.evaluate.systems import System
from vcnac.evaluate.text import write_text
from vcnac.storage.atomic import atomic_write

VERSION = 2  # Raise it when a metric or an adapter changes.
WORK_FOLDER = "vcnac-work"

# PyTorch and FFmpeg report trouble with one clip as any of these.
CLIP_ERRORS = (ValueError, OSError, RuntimeError, MemoryError)


@dataclass
class Record:
    """What is known about one decoded copy. It is written last, so its presence marks the work as done."""

    bits: float | None
    coding_seconds: float | None
    scores: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Decoded:
    wav: Path
    record: Record

    def parts(self, like: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """In line with the source's parts, and as long."""
        copy = Signal.read(self.wav)
        return Signal(aligned(copy.at(SAMPLE_RATE), like["all"]), SAMPLE_RATE, copy.layout).parts()

    def tokens(self) -> list[np.ndarray]:
        with np.load(self.wav.with_suffix(".npz")) as arrays:
            return list(arrays.values())

    def save(self) -> None:
        write_text(self.wav.with_suffix(".json"), json.dumps(asdict(self.record)))


class Workspace:
    def __init__(
        self, inputs: Path, out: Path, seconds: float | None = None, layout: str | None = None
    ) -> None:
        """For the audio under the folder `inputs`, or that one file, up to `seconds` of each."""
        self.out, self._work, self._seconds = out, out / WORK_FOLDER, seconds
        self._options = ReadOptions(layout=layout)
        self.warnings: list[tuple[str, str]] = []  # Each with its file's name.
        if out.exists() and not self._work.is_dir() and any(out.iterdir()):
            raise ValueError(f"{out} already holds other files; name a new or empty folder")
        inputs.stat()
        self._folder, paths = (inputs, find_audio(inputs)) if inputs.is_dir() else (inputs.parent, [inputs])
        self.names = [p.relative_to(self._folder).as_posix() for p in paths if WORK_FOLDER not in p.parts]
        if not self.names:
            raise ValueError(f"{inputs} has no audio files")

    def source(self, name: str) -> Original:
        self._work.mkdir(parents=True, exist_ok=True)
        clip = Signal.read(self._folder / name, self._seconds, self._options)
        self.warnings += [(name, warning) for warning in clip.warnings]
        wav = self.path_for(clip.digest())
        if not wav.exists():
            write_audio(wav, clip.audio, clip.sample_rate, clip.layout)
        return Original(name, clip, wav, self._seconds)

    def decoded(self, source: Original, system: System) -> Decoded:
        wav = self.path_for(source.wav.stem, system.identity(source))
        if all(wav.with_suffix(suffix).exists() for suffix in (".wav", ".npz", ".json")):
            return Decoded(wav, Record(**json.loads(wav.with_suffix(".json").read_bytes())))
        started = time.perf_counter()
        coded = system.code(source)
        decoded = Decoded(wav, Record(coded.bits, time.perf_counter() - started if system.is_timed else None))
        self.warnings += [(f"a decoded copy of {source.name}", warning) for warning in coded.signal.warnings]
        if not np.isfinite(coded.signal.audio).all():
            raise ValueError("the decoded audio has NaN or infinite samples")
        write_audio(wav, coded.signal.audio, coded.signal.sample_rate, coded.signal.layout)
        with atomic_write(wav.with_suffix(".npz")) as file:
            np.savez_compressed(file, *coded.tokens)
        decoded.save()
        return decoded

    def path_for(self, *ingredients: str) -> Path:
        digest = hashlib.sha256(json.dumps([VERSION, *ingredients]).encode()).hexdigest()
        return self._work / f"{digest[:24]}.wav"
