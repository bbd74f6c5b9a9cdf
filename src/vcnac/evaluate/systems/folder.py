"""Files that some other program has decoded."""

import hashlib
from pathlib import Path

from vcnac.audio import find_audio
from vcnac.evaluate.clips import Clip
from vcnac.evaluate.systems.system import Coded, Source, System

PADDING_SECONDS = 0.25


class Folder(System):
    is_timed = False

    def __init__(self, bitrate: float | None, folder: str | None) -> None:
        if not folder or not (files := find_audio(folder)):
            raise ValueError("there is no folder of audio files there; name one as in folder@decoded/")
        self._bitrate = bitrate
        self._files: dict[Path, list[Path]] = {}
        for path in files:
            self._files.setdefault(path.relative_to(folder).with_suffix(""), []).append(path)

    def identity(self, source: Source) -> str:
        with self._partner(source).open("rb") as file:
            return f"folder {self._bitrate} {hashlib.file_digest(file, 'sha256').hexdigest()}"

    def code(self, source: Source) -> Coded:
        wanted, found = source.clip, Clip.read(self._partner(source), source.limit)
        if found.layout.channels != wanted.layout.channels:
            raise ValueError(f"the decoded file is {found.layout.name} and its source {wanted.layout.name}")
        if abs(found.seconds - wanted.seconds) > PADDING_SECONDS:
            raise ValueError(
                f"the decoded file lasts {found.seconds:.2f} s and its source {wanted.seconds:.2f} s"
            )
        bits = 1000 * self._bitrate * wanted.seconds if self._bitrate else None
        return Coded(Clip(found.audio, found.sample_rate, wanted.layout), bits)

    def _partner(self, source: Source) -> Path:
        paths = self._files.get(Path(source.name).with_suffix(""), [])
        if len(paths) != 1:
            raise ValueError(f"the folder has {len(paths) or 'no'} files of this name")
        return paths[0]
