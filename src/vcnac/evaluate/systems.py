"""What evaluation needs from a codec, and how VCNAC, Opus and a folder of decoded files provide it."""

import hashlib
import tempfile
from abc import ABC, abstractmethod
from dataclasses import asdict, dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import av
import numpy as np

import vcnac
from vcnac.audio import find_audio
from vcnac.dsp import rates
from vcnac.evaluate import libopus
from vcnac.evaluate.signals import MAX_DELAY_SECONDS, Original, Signal
from vcnac.files import decode_file, encode_file, read_codes
from vcnac.layouts import Group, Kind, Layout, groups_of, layout_named, mix_matrix

PADDING_SECONDS = 0.25


@dataclass(frozen=True)
class Coded:
    signal: Signal
    bits: float | None
    tokens: list[np.ndarray] = field(default_factory=list)  # For each codebook.


class System(ABC):
    is_timed = True
    codebook_sizes: tuple[int, ...] = ()

    @abstractmethod
    def identity(self, source: Original) -> str:
        """Everything but the source's audio that decides the result. Work is reused while it is unchanged."""

    @abstractmethod
    def code(self, source: Original) -> Coded:
        """Encode, then decode. The result may be up to MAX_DELAY_SECONDS early or late."""


class Vcnac(System):
    """By way of a real .vcn file."""

    def __init__(
        self, bitrate: float | None, model: str | None, device: str | None, vbr: bool = False
    ) -> None:
        self._rate = rates.Rate(bitrate, vbr=vbr)
        self._codec = vcnac.load(model, device=device)
        if vbr:  # A model without a variable rate fails here, before any work.
            self._codec.encoder(rates.SAMPLE_RATE, "mono", vbr=True)
        self.codebook_sizes = tuple(self._codec.model.config.codebook_sizes[: self._rate.codebooks_for(1)])

    def identity(self, source: Original) -> str:
        return f"vcnac {self._codec.model_id} {self._rate} {_code_digest()}"

    def code(self, source: Original) -> Coded:
        with tempfile.TemporaryDirectory() as folder:
            coded, decoded = Path(folder, "clip.vcn"), Path(folder, "clip.wav")
            encode_file(self._codec, source.wav, coded, keep_tags=False, **asdict(self._rate))
            decode_file(self._codec, coded, decoded)
            tokens, books = read_codes(coded).tokens.numpy(), range(len(self.codebook_sizes))
            rows = [row[row != rates.PAD] for book in books for row in [tokens[..., book : book + 1, :]]]
            return Coded(Signal.read(decoded), 8 * coded.stat().st_size, rows)


@cache
def _code_digest() -> str:
    """The same weights score differently once someone edits the codec."""
    package, unrelated = Path(vcnac.__file__).parent, ("cli", "evaluate", "tokens", "train")
    modules = [path for path in package.rglob("*.py") if path.relative_to(package).parts[0] not in unrelated]
    return hashlib.sha256(b"".join(map(Path.read_bytes, sorted(modules)))).hexdigest()


class Opus(System):
    """At a variable rate it runs as FFmpeg runs it; at a constant one, with frames as long as ours."""

    def __init__(self, bitrate: float | None, variable: bool) -> None:
        if bitrate is None or not 6 <= bitrate <= 1536:
            raise ValueError("Opus needs a bitrate from 6 to 1536 kbit/s, as in opus:12")
        self._bitrate = bitrate
        self._options: dict[str, Any] = (
            {} if variable else {"variable": False, "frame_ms": 40, "surround_masking": True}
        )

    def identity(self, source: Original) -> str:
        return f"opus {av.__version__} {self._bitrate} {self._options}"

    def code(self, source: Original) -> Coded:
        clip = source.signal
        # Given 16 kHz speech at 48 kHz, libopus would spend bits on the empty band.
        rate = next((rate for rate in libopus.INPUT_RATES if rate >= clip.sample_rate), libopus.OUTPUT_RATE)
        audio, groups = clip.at(rate), _opus_groups(clip.layout)
        each = self._bitrate / sum(group.coded.channels for group in groups)
        parts, bits = [], 0
        for group in groups:
            bitrate = each * group.coded.channels
            packets = libopus.encode(group.gains_in @ audio, rate, group.coded, bitrate, **self._options)
            parts.append(group.gains_out @ libopus.decode(packets))
            bits += 8 * sum(map(len, packets.payloads))
        return Coded(clip.with_audio(np.sum(parts, axis=0), libopus.OUTPUT_RATE), bits)


def _opus_groups(layout: Layout) -> tuple[Group, ...]:
    """Speakers ride as they do in VCNAC. Ambisonics gets a stream a channel, as in mapping family 2."""
    if layout.name in libopus.LAYOUTS:
        same = mix_matrix(layout, layout)
        return (Group(layout, same, same),)
    return groups_of(layout if layout.kind == Kind.SPEAKERS else layout_named(Kind.DISCRETE, layout.channels))


class Folder(System):
    """Files that some other program has decoded."""

    is_timed = False

    def __init__(self, bitrate: float | None, folder: str | None) -> None:
        if not folder or not (files := find_audio(folder)):
            raise ValueError("there is no folder of audio files there; name one as in folder@decoded/")
        self._bitrate = bitrate
        self._files: dict[Path, list[Path]] = {}
        for path in files:
            self._files.setdefault(path.relative_to(folder).with_suffix(""), []).append(path)

    def identity(self, source: Original) -> str:
        with self._partner(source).open("rb") as file:
            return f"folder {self._bitrate} {hashlib.file_digest(file, 'sha256').hexdigest()}"

    def code(self, source: Original) -> Coded:
        limit = source.limit and source.limit + MAX_DELAY_SECONDS
        wanted, found = source.signal, Signal.read(self._partner(source), limit)
        if found.layout.channels != wanted.layout.channels:
            raise ValueError(f"the decoded file is {found.layout.name} and its source {wanted.layout.name}")
        if abs(found.seconds - wanted.seconds) > PADDING_SECONDS:
            raise ValueError(
                f"the decoded file lasts {found.seconds:.2f} s and its source {wanted.seconds:.2f} s"
            )
        bits = 1000 * self._bitrate * wanted.seconds if self._bitrate else None
        return Coded(Signal(found.audio, found.sample_rate, wanted.layout, found.warnings), bits)

    def _partner(self, source: Original) -> Path:
        paths = self._files.get(Path(source.name).with_suffix(""), [])
        if len(paths) != 1:
            raise ValueError(f"the folder has {len(paths) or 'no'} files of this name")
        return paths[0]
