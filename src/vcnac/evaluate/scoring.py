"""Runs every system over every file, and measures what comes back."""

from collections.abc import Collection
from dataclasses import dataclass, field
from fnmatch import fnmatch
from pathlib import Path

import numpy as np

from vcnac.evaluate.choices import Choice
from vcnac.evaluate.metrics import MEASURED, Score, metrics_for, score
from vcnac.evaluate.signals import Original
from vcnac.evaluate.systems import System
from vcnac.evaluate.workspace import CLIP_ERRORS, Decoded, Workspace
from vcnac.layouts import Layout

type Scores = dict[str, dict[str, Score]]
"""By part, then by metric."""


@dataclass(frozen=True)
class ScoredFile:
    name: str
    layout: Layout
    sample_rate: int
    seconds: float
    wav: Path
    parts: list[str]
    scores: dict[Choice, Scores] = field(default_factory=dict)
    decoded: dict[Choice, Decoded] = field(default_factory=dict)  # Lacks the systems that failed.


@dataclass(frozen=True)
class ScoringFailure:
    name: str
    system: Choice | None  # None if the file itself is unreadable.
    reason: str

    def __str__(self) -> str:
        return ": ".join(str(piece) for piece in (self.name, self.system, self.reason) if piece)


class Evaluation:
    def __init__(
        self,
        workspace: Workspace,
        systems: dict[Choice, System],
        speech: Collection[str] = (),
        skip: Collection[str] = (),
    ) -> None:
        """`speech` holds patterns for the names of the files that are speech, and `skip` names metrics."""
        if unknown := sorted(set(skip) - set(MEASURED)):
            raise ValueError(f"there is no metric {unknown[0]!r}; the metrics are {', '.join(MEASURED)}")
        self.workspace, self.systems = workspace, systems
        self._speech, self._skip = speech, skip
        self.files: list[ScoredFile] = []
        self.failures: list[ScoringFailure] = []

    def add(self, name: str) -> None:
        """Score one of the workspace's files. Whatever goes wrong with it ends up in `failures`."""
        try:
            source = self.workspace.source(name)
        except CLIP_ERRORS as error:
            self.failures.append(ScoringFailure(name, None, str(error)))
            return
        signal, parts = source.signal, source.signal.parts()
        is_speech = any(fnmatch(name, pattern) for pattern in self._speech) if self._speech else None
        wanted = {
            part: [metric for metric in metrics_for(part, len(audio), is_speech) if metric not in self._skip]
            for part, audio in parts.items()
        }
        file = ScoredFile(name, signal.layout, signal.sample_rate, signal.seconds, source.wav, list(parts))
        for choice, system in self.systems.items():
            try:
                decoded = self.workspace.decoded(source, system)
                file.scores[choice], file.decoded[choice] = _scores(source, parts, decoded, wanted), decoded
            except CLIP_ERRORS as error:
                self.failures.append(ScoringFailure(name, choice, str(error)))
                file.scores[choice] = {part: dict.fromkeys(wanted[part], str(error)) for part in parts}
        self.files.append(file)


def _scores(
    source: Original, parts: dict[str, np.ndarray], decoded: Decoded, wanted: dict[str, list[str]]
) -> Scores:
    record, seconds = decoded.record, source.signal.seconds
    known: dict[str, Score] = {**record.scores}
    if new := [(part, name) for part in wanted for name in wanted[part] if f"{part}/{name}" not in known]:
        copies = decoded.parts(like=parts)
        for part, name in new:
            known[f"{part}/{name}"] = score(name, parts[part], copies[part], source.signal.layout)
        # A reason is not kept, since it may pass: a missing package can be installed.
        record.scores = {key: value for key, value in known.items() if not isinstance(value, str)}
        decoded.save()
    scores = {part: {name: known[f"{part}/{name}"] for name in wanted[part]} for part in wanted}
    scores["all"]["bitrate"] = record.bits / seconds / 1000 if record.bits else "no bitrate was given"
    scores["all"]["speed"] = seconds / record.coding_seconds if record.coding_seconds else "coded elsewhere"
    return scores
