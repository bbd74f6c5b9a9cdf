"""Audio files, whole or block by block. Audio is float32 [channels, samples] in WAV channel order."""

from pathlib import Path

import av
import numpy as np

from vcnac.atomic import atomic_write
from vcnac.layouts import Layout, layout_of

AUDIO_SUFFIXES = frozenset([".aif", ".aiff", ".flac", ".m4a", ".mp3", ".oga", ".ogg", ".opus", ".wav"])


def read_audio(path: str | Path) -> tuple[np.ndarray, int, Layout]:
    """The samples, sample rate and layout of a whole file."""
    with av.open(str(path)) as container:
        to_float = av.AudioResampler("fltp")
        frames = [out for frame in container.decode(audio=0) for out in to_float.resample(frame)]
    audio = np.concatenate([frame.to_ndarray() for frame in frames], axis=1)
    return audio, frames[0].sample_rate, layout_of(len(audio))


def write_audio(path: str | Path, audio: np.ndarray, sample_rate: int, layout: Layout) -> None:
    """Write a float WAV file."""
    with atomic_write(path) as file, av.open(file, "w", format="wav") as container:
        stream = container.add_stream("pcm_f32le", rate=sample_rate, layout=layout.name)
        frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(audio, np.float32), "fltp", layout.name)
        frame.sample_rate = sample_rate
        container.mux(stream.encode(frame) + stream.encode(None))


def find_audio(folder: str | Path) -> list[Path]:
    """Every audio file under `folder`, sorted."""
    return sorted(path for path in Path(folder).rglob("*") if path.suffix.lower() in AUDIO_SUFFIXES)
